"""`gpuyard list`, `delete`, `logs` and `why`: they need rights only in the job's namespace."""

import sys
import time
from typing import TYPE_CHECKING, Annotated

import typer

from gpuyard.cli import CommandError
from gpuyard.cli.connection import Context, JobName, JobNames, Kubeconfig, Namespace, engine_settings, talk
from gpuyard.cli.output import Format, OutputOption, print_json, print_rows, printable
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
    """List jobs, oldest first."""
    from gpuyard.kube import resources
    from gpuyard.preview import live
    from gpuyard.views.jobs import job_row

    async def show(kube: "Client", where: str) -> None:
        people = {user, await live.who_am_i(kube) if mine else None} - {None}
        rows = map(job_row, await live.listed(kube, resources.GPU_JOBS, None if everywhere else where))
        wanted = (row for row in rows if team in (None, row["team"]) and people <= {row["user"]})
        print_rows(
            sorted(wanted, key=lambda row: row["created"]),
            [*(["namespace"] if everywhere else []), *_COLUMNS, *_WIDE],
            output,
            empty="No jobs." if everywhere else f"No jobs in the namespace {where}.",
            wide=() if wide else _WIDE,
        )

    talk(kubeconfig, context, namespace, show)


def delete(
    jobs: JobNames, kubeconfig: Kubeconfig = None, context: Context = None, namespace: Namespace = None
) -> None:
    """Delete jobs. Their pods get their grace period."""
    from gpuyard.kube import resources
    from gpuyard.preview.live import no_such_job
    from gpuyard.views.jobs import adopted_from

    async def remove(kube: "Client", where: str) -> None:
        problems = []
        for name in dict.fromkeys(jobs):
            job = await kube.find(resources.GPU_JOBS, name, where)
            if job is None:
                problems.append(str(no_such_job(name, where)))
            elif owner := adopted_from(job):
                problems.append(
                    f"{name} stands for another workload; run `kubectl delete -n {where} {owner}`, "
                    f"or `kubectl delete -n {where} gpujob {name}` to only evict it"
                )
            else:
                await kube.delete(resources.GPU_JOBS, name, where, uid=job["metadata"]["uid"])
                typer.echo(f"{where}/{name} deleted")
        if problems:
            raise CommandError("; ".join(problems))

    talk(kubeconfig, context, namespace, remove)


def logs(
    job: JobName,
    task: Annotated[str | None, typer.Option(help="Otherwise master, or the first.")] = None,
    replica: Annotated[
        int | None, typer.Option("--replica", "-r", min=0, help="Otherwise the first.")
    ] = None,
    attempt: Annotated[int | None, typer.Option(min=1, help="Otherwise the newest.")] = None,
    container: Annotated[
        str | None, typer.Option("--container", "-c", help="Otherwise the one with GPUs.")
    ] = None,
    previous: Annotated[bool, typer.Option("--previous", help="Its last run that ended.")] = False,
    every: Annotated[bool, typer.Option("--all", help="Every pod that matches, each line prefixed.")] = False,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for the pod, and stream.")] = False,
    tail: Annotated[int | None, typer.Option(min=0, help="Only the last so many lines.")] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
) -> None:
    """Print the log of one of a job's pods."""
    from gpuyard.views.logs import Choice, Printer, find_pods

    def write(line: bytes) -> None:
        sys.stdout.buffer.write(line)
        if follow:
            sys.stdout.buffer.flush()

    def tell(remark: str) -> None:
        typer.echo(printable(remark), err=True)

    def waiting(state: str) -> None:
        tell(f"Waiting for the pod. {state}")

    async def show(kube: "Client", where: str) -> None:
        choice = Choice(task, replica, attempt, container, every, previous)
        pods = await find_pods(kube, job, where, choice, waiting if follow else None)
        params = {"follow": "true" if follow else None, "tailLines": tail}
        await Printer(kube, choice, params, write, tell).print(pods)

    talk(kubeconfig, context, namespace, show)


def why(
    job: JobName,
    output: FormOption = Form.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
) -> None:
    """Say why a job waits or who stopped it, and when it will start."""
    from gpuyard.views.why import answer, sentences

    told = talk(
        kubeconfig, context, namespace, lambda kube, where: answer(kube, job, where, engine_settings())
    )
    if output is Form.JSON:
        print_json(told)
        return
    last = ""
    for label, text in sentences(told, time.time()):
        typer.echo(f"{'' if label == last else label + ':':<10}{printable(text)}")
        last = label
