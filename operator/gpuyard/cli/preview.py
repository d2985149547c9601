"""`gpuyard check` and `plan`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuyard.cli import CommandError
from gpuyard.cli.connection import Context, Kubeconfig, Namespace, engine_settings, talk
from gpuyard.cli.output import print_json, printable
from gpuyard.cli.sections import Form, FormOption, MarkdownOption, Section, print_view

if TYPE_CHECKING:
    from gpuyard.kube import Client, Object

_PATHS = typer.Argument(metavar="PATH...", help="Files or directories; /dev/stdin for a pipe.")
_PLAN = (
    Section("objects", "Objects", "change kind name", "Nothing differs from the cluster."),
    Section("tree", "Departments and teams", "team department was_in? weight promised"),
    Section("jobs", "Jobs", "effect job team user? gpus entitlement from to why?", "No job is affected."),
    Section("broken", "Promises that could no longer be kept", "kind name problem", "None."),
    Section("already", "Promises that are already broken", "kind name problem"),
)


def check(
    paths: Annotated[list[Path], _PATHS],
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="Of jobs that state none; otherwise any will do.")
    ] = None,
    output: FormOption = Form.TEXT,
) -> None:
    """Validate manifests, with no cluster. Exits with 1 if there is an error."""
    from gpuyard.preview.check import check as examine

    reading = examine(paths, namespace)
    counts = {
        "checked": len(reading.sound) + len(reading.flawed),
        "skipped": len(reading.skipped),
        "errors": sum(finding.severity == "error" for finding in reading.findings),
    }
    if output is Form.JSON:
        print_json(counts | {"findings": [asdict(finding) for finding in reading.findings]})
    else:
        for finding in reading.findings:
            typer.echo(printable(str(finding)))
        typer.echo("objects checked: {checked}, of other kinds: {skipped}, errors: {errors}".format(**counts))
    raise typer.Exit(1 if counts["errors"] else 0)


def plan(
    paths: Annotated[list[Path] | None, _PATHS] = None,
    delete: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND/NAME", help="Also delete this, such as vc/team-a; repeat it."),
    ] = None,
    prune: Annotated[
        bool, typer.Option("--prune", help="Also delete the flavors, teams and reservations that PATH lacks.")
    ] = False,
    strict: Annotated[
        bool,
        typer.Option(
            "--strict", help="Exit with 3 if a job is evicted, moved or blocked, or a promise breaks."
        ),
    ] = False,
    portability: Annotated[str | None, typer.Option(metavar="0..1", help="As the operator runs.")] = None,
    reshuffle_weight: Annotated[
        str | None, typer.Option(metavar="gpus|jobs", help="As the operator runs.")
    ] = None,
    markdown: MarkdownOption = False,
    output: FormOption = Form.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
) -> None:
    """Show what applying manifests would do to the live cluster. Nothing is written."""
    from gpuyard.kube import resources
    from gpuyard.preview import live
    from gpuyard.preview.forms import read_all
    from gpuyard.preview.plan import HARMFUL, predict
    from gpuyard.preview.proposal import BadProposal, edits

    if not paths and (prune or not delete):
        raise CommandError("give a PATH with manifests" + ("" if prune else ", or --delete KIND/NAME"))
    settings = engine_settings(portability=portability, reshuffle_weight=reshuffle_weight)

    async def foresee(kube: "Client", where: str) -> "Object":
        reading = read_all(paths or (), where)
        if reading.findings:
            more = len(reading.findings) - 1
            first = str(min(reading.findings)).replace(": error: ", ": ", 1)
            raise CommandError(first + (f" (and {more} more; see `gpuyard check`)" if more else ""))
        found = await live.read(kube, live.SCHEDULED_ON, [resources.LIMIT_RANGES])
        await live.read_devices(kube, found)
        await live.read_ties(kube, found)
        if kinds := sorted({one.kind for one in reading.skipped}):
            found.notes.append(f"manifests of other kinds are left out: {', '.join(kinds)}")
        try:
            return predict(found, edits(found, reading.sound, delete or (), prune, where), settings)
        except BadProposal as error:
            raise CommandError(str(error)) from None

    view = talk(kubeconfig, context, namespace, foresee)
    broken, already = ([one for one in view["promises"] if one["new"] is new] for new in (True, False))
    print_view(
        view if output is Form.JSON else view | {"broken": broken, "already": already},
        _PLAN,
        output,
        markdown,
    )
    if strict and (broken or any(job["effect"] in HARMFUL for job in view["jobs"])):
        raise typer.Exit(3)
