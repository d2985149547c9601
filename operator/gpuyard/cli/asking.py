"""What `history` and `report` share: their options, reaching the ledger, and telling of its gaps."""

import re
import time
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from gpuyard.cli import CommandError
from gpuyard.cli.output import Format, note, print_json, print_rows, printable
from gpuyard.ledger.location import LedgerError, locate
from gpuyard.ledger.terms import BadQuestion

_TIMES = "2027-03, 2027-03-01, 2027-03-01T09:00+01:00, or how long ago, such as 7d"
_GAPS_SHOWN = 3
_SOURCE = "Where the ledger is (by default, ask the cluster's operator)"

Since = Annotated[str | None, typer.Option(metavar="TIME", help=f"{_TIMES}. UTC unless it has a zone.")]
Until = Annotated[
    str | None, typer.Option(metavar="TIME", help="The first instant left out; by default now.")
]
Team = Annotated[str | None, typer.Option("--team", "-p", metavar="NAME", help="Only this team.")]
Person = Annotated[
    str | None, typer.Option("--user", "--person", "-u", metavar="NAME", help="Only this person.")
]
Flavor = Annotated[str | None, typer.Option(metavar="NAME", help="Only this flavor.")]
DatabaseUrl = Annotated[
    str | None,
    typer.Option(
        metavar="URL", envvar="GPUYARD_DATABASE_URL", help="Read this database.", rich_help_panel=_SOURCE
    ),
]
OperatorUrl = Annotated[
    str | None, typer.Option(metavar="URL", help="Ask the operator at this address.", rich_help_panel=_SOURCE)
]
Kubeconfig = Annotated[
    Path | None,
    typer.Option(metavar="PATH", help="Otherwise found as kubectl does.", rich_help_panel=_SOURCE),
]
Context = Annotated[
    str | None, typer.Option(metavar="NAME", help="The kubeconfig's context.", rich_help_panel=_SOURCE)
]


def instant(flag: str, text: str | None) -> float | None:
    if text is None:
        return None
    text = text.strip()
    try:
        if re.fullmatch(r"[0-9][0-9.a-z]*[smhdw]", text):
            from gpuyard.api.units import seconds

            return max(time.time() - seconds(text), 0)
        moment = datetime.fromisoformat(text + "-01" if re.fullmatch(r"\d{4}-\d\d", text) else text.upper())
    except ValueError:
        raise CommandError(f"{flag} is {text!r}: must be like {_TIMES}") from None
    return max(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), 0)


def ask(
    question: str,
    given: Mapping[str, object],
    database_url: str | None,
    operator_url: str | None,
    kubeconfig: Path | None,
    context: str | None,
) -> dict[str, Any]:
    params = {name: str(value) for name, value in given.items() if value is not None}
    try:
        if database_url and not operator_url:
            return _read(database_url, question, params)
        import asyncio

        from gpuyard.ledger.remote import ask_leader, ask_operator

        if operator_url:
            return asyncio.run(ask_operator(operator_url, question, params))
        return asyncio.run(ask_leader(kubeconfig, context, question, params))
    except (LedgerError, BadQuestion) as error:
        raise CommandError(printable(str(error))) from error


def _read(url: str, question: str, params: Mapping[str, str]) -> dict[str, Any]:
    try:
        location = locate(url)
    except ValueError as error:
        raise CommandError(f"--database-url (GPUYARD_DATABASE_URL) {error}") from None
    from gpuyard.ledger.queries import answer

    return answer(location, question, params)


def show(
    reply: Mapping[str, Any], columns: Sequence[str], output: Format, wide: Collection[str] = ()
) -> None:
    """The rows go to standard output, and what they lack to standard error."""
    if output is Format.JSON:
        print_json(reply)
    else:
        print_rows(reply["rows"], columns, output, empty="Nothing is recorded that matches.", wide=wide)
    gaps = reply["gaps"]
    longest = sorted(gaps, key=lambda gap: -gap["seconds"])[:_GAPS_SHOWN]
    for gap in sorted(longest, key=lambda gap: gap["since"]):
        note(f"gap: {gap['since']} to {gap['until']} ({gap['seconds']:.0f} s): {gap['cause']}")
    if len(gaps) > _GAPS_SHOWN:
        note(f"gap: {len(gaps) - _GAPS_SHOWN} shorter ones too, which -o json lists")
