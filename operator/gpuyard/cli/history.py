"""`gpuyard history`: the ledger's log of who got and gave up which GPUs."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from gpuyard.cli import CommandError, asking
from gpuyard.cli.connection import talk
from gpuyard.cli.output import Format, OutputOption, note, print_rows
from gpuyard.ledger.location import NotAllowed
from gpuyard.ledger.terms import ACTIONS, HISTORY

if TYPE_CHECKING:
    from gpuyard.kube import Client, Object

_ATTEMPTS = ("attempt", "start", "end", "nodes", "reason", "by", "message")
_WIDE = ("job_uid", "run", "flavor", "message", "estimated")
_IF_ANY = ("devices", "reservation", "for_job")


def history(
    job: Annotated[str | None, typer.Argument(help="Only this job: NAME or NAMESPACE/NAME.")] = None,
    since: asking.Since = None,
    until: asking.Until = None,
    team: asking.Team = None,
    person: asking.Person = None,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", metavar="NAME", help="Only this namespace.")
    ] = None,
    flavor: asking.Flavor = None,
    node: Annotated[str | None, typer.Option(metavar="NAME", help="Only this node.")] = None,
    device: Annotated[str | None, typer.Option(metavar="UUID", help="Only this GPU.")] = None,
    action: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help=f"Only these, of {', '.join(ACTIONS)}.")
    ] = None,
    limit: Annotated[int, typer.Option(help="How many of the newest rows.")] = 200,
    output: OutputOption = Format.TABLE,
    database_url: asking.DatabaseUrl = None,
    operator_url: asking.OperatorUrl = None,
    kubeconfig: asking.Kubeconfig = None,
    context: asking.Context = None,
) -> None:
    """Every allocation, release, eviction, move, promotion and demotion, with a row for each node."""
    params = {
        "since": asking.instant("--since", since),
        "until": asking.instant("--until", until),
        "action": ",".join(action) if action else None,
        "job": job,
        "team": team,
        "person": person,
        "namespace": namespace,
        "flavor": flavor,
        "node": node,
        "device": device,
        "limit": limit,
    }
    try:
        reply = asking.ask("history", params, database_url, operator_url, kubeconfig, context)
    except CommandError as error:
        if not (job and isinstance(error.__cause__, NotAllowed)) or operator_url:
            raise
        where, _, name = job.rpartition("/")
        note(
            "These are the job's last attempts, from its status. The ledger needs the Role gpuyard-observer."
        )
        attempts = talk(str(kubeconfig or "") or None, context, where or namespace, partial(_attempts, name))
        print_rows(attempts, _ATTEMPTS, output, empty="It has not been admitted yet.")
        return
    rows = reply["rows"]
    guessed = [row for row in rows if row["estimated"]] if output is Format.TABLE else []
    for row in guessed:
        row["action"] += "*"
    asking.show(reply, HISTORY, output, [*_WIDE, *(c for c in _IF_ANY if not any(row[c] for row in rows))])
    if guessed:
        note("* worked out from the job's status after a gap")
    if reply["more"]:
        note(f"These are the newest {limit} rows; raise --limit or give --until for earlier ones.")


async def _attempts(name: str, kube: "Client", namespace: str) -> list["Object"]:
    from gpuyard.intake.rows import job_row
    from gpuyard.views import lookup

    job = await lookup.find(kube, name, namespace, "Running")
    rows, now = list(job.get("status", {}).get("attempts", ())), job_row(job)
    if now["entitlement"]:
        rows.append(now | {"start": job["status"]["placement"][0]["since"]})
    return [{column: row.get(column) for column in _ATTEMPTS} for row in rows]
