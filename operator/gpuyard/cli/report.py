"""`gpuyard report`: GPU-hours from the ledger."""

import time
from typing import Annotated

import typer

from gpuyard.cli import asking
from gpuyard.cli.output import Format, OutputOption, note
from gpuyard.ledger.terms import FIGURES, GROUPS, MORE_GROUPS

_USUAL_SECONDS = 30 * 86400


def report(
    since: asking.Since = None,
    until: asking.Until = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAMES",
            help=f"What to group by: also {', '.join(MORE_GROUPS)} and label:KEY.",
            show_default=",".join(GROUPS),
        ),
    ] = None,
    team: asking.Team = None,
    department: Annotated[str | None, typer.Option(metavar="NAME", help="Only the teams below this.")] = None,
    person: asking.Person = None,
    flavor: asking.Flavor = None,
    output: OutputOption = Format.TABLE,
    database_url: asking.DatabaseUrl = None,
    operator_url: asking.OperatorUrl = None,
    kubeconfig: asking.Kubeconfig = None,
    context: asking.Context = None,
) -> None:
    """GPU-hours by team, person and flavor: in quota, borrowed, lost to eviction and idle, and their cost.

    Without --since, of the 30 days before --until.
    """
    start, end = asking.instant("--since", since), asking.instant("--until", until)
    if start is None:
        start = max((time.time() if end is None else end) - _USUAL_SECONDS, 0)
    params = {
        "since": start,
        "until": end,
        "by": ",".join(by) if by else None,
        "team": team,
        "department": department,
        "person": person,
        "flavor": flavor,
    }
    reply = asking.ask("report", params, database_url, operator_url, kubeconfig, context)
    rows, began = reply["rows"], reply["ledger_began"]
    if output is Format.TABLE:
        note(f"GPU-hours from {reply['since']} to {reply['until']}")
        if len(rows) > 1:
            rows.append(
                {reply["by"][0]: "(total)"} | {name: sum(row[name] for row in rows) for name in FIGURES}
            )
    asking.show(reply, [*reply["by"], *FIGURES], output)
    if began and began > reply["since"]:
        note(f"The ledger began at {began}, and lacks whatever had ended by then.")
