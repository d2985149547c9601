"""`gpuyard list`, `logs` and `why`: they need rights only in the job's namespace."""

import sys
import time
from typing import TYPE_CHECKING, Annotated

import typer

from gpuyard.cli.connection import (
    ArrayIndex,
    ContainerName,
    Context,
    JobName,
    Kubeconfig,
    Namespace,
    Replica,
    Task,
    engine_settings,
    talk,
)
from gpuyard.cli.output import Format, OutputOption, note, print_json, print_rows, printable
from gpuyard.cli.sections import Form, FormOption

if TYPE_CHECKING:
    from gpuyard.kube import Client

_COLUMNS = ("name", "team", "user", "phase", "entitlement", "gpus", "priority", "reason", "age")
_WIDE = ("attempt", "nodes", "message")


def list_jobs(
    everywhere: Annotated[bool, typer.Option("--all-namespaces", "-A", help="In every namespace.")] = False,
    team: Annotated[str | None, typer.Option("--team", "-p", help="Only this team's.")] = None,
    user: Annotated[str | None, typer.Option(help="Only this person's.")] = None,
    mine: Annotated[bool, typer.Option("--mine", help="Only your own.")] = False,
    wide: Annotated[bool, typer.Option("--wide", help="Add the attempt, nodes and message.")] = False,
    output: OutputOption = Format.TABLE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
) -> None:
    """List jobs, oldest first. An array is one line."""
    from gpuyard.intake.arrays import index_of
    from gpuyard.intake.rows import job_row
    from gpuyard.kube import resources
    from gpuyard.preview import live

    async def show(kube: "Client", where: str) -> None:
        people = {user, await live.who_am_i(kube) if mine else None} - {None}
        jobs = await live.listed(kube, resources.GPU_JOBS, None if everywhere else where)
        rows = [job_row(job) for job in jobs if not index_of(job)]
        counts = ["indexes"] if any(row["indexes"] for row in rows) else []
        wanted = (row for row in rows if team in (None, row["team"]) and people <= {row["user"]})
        print_rows(
            sorted(wanted, key=lambda row: row["created"]),
            [*(["namespace"] if everywhere else []), *_COLUMNS, *counts, *_WIDE],
            output,
            empty="No jobs." if everywhere else f"No jobs in the namespace {where}.",
            wide=() if wide else _WIDE,
        )

    talk(kubeconfig, context, namespace, show)


def logs(
    job: JobName,
    index: ArrayIndex = None,
    task: Task = None,
    replica: Replica = None,
    attempt: Annotated[int | None, typer.Option(min=1, help="Otherwise the newest.")] = None,
    container: ContainerName = None,
    previous: Annotated[bool, typer.Option("--previous", help="Its last run that ended.")] = False,
    every: Annotated[bool, typer.Option("--all", help="Every pod that matches, each line prefixed.")] = False,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for the pod, and stream.")] = False,
    tail: Annotated[int | None, typer.Option(min=0, help="Only the last so many lines.")] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
) -> None:
    """Print the log of one of a job's pods."""
    from gpuyard.views import lookup
    from gpuyard.views.logs import Choice, Printer, find_pods

    def write(line: bytes) -> None:
        sys.stdout.buffer.write(line)
        if follow:
            sys.stdout.buffer.flush()

    def waiting(state: str) -> None:
        note(f"Waiting for the pod. {state}")

    async def show(kube: "Client", where: str) -> None:
        choice = Choice(task, replica, attempt, container, every, previous)
        found = await lookup.with_pods(kube, job, where, index, "Running" if follow else "Failed")
        if (name := found["metadata"]["name"]) != job and index is None:
            note(f"this is the log of {name}")
        pods = await find_pods(kube, name, where, choice, waiting if follow else None)
        params = {"follow": "true" if follow else None, "tailLines": tail}
        await Printer(kube, choice, params, write, note).print(pods)

    talk(kubeconfig, context, namespace, show)


def why(
    job: JobName,
    index: ArrayIndex = None,
    output: FormOption = Form.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
) -> None:
    """Say why a job waits or who stopped it, and when it will start."""
    from gpuyard.views.why import answer, sentences

    told = talk(
        kubeconfig, context, namespace, lambda kube, where: answer(kube, job, where, engine_settings(), index)
    )
    if output is Form.JSON:
        print_json(told)
        return
    last = ""
    for label, text in sentences(told, time.time()):
        typer.echo(f"{'' if label == last else label + ':':<10}{printable(text)}")
        last = label
