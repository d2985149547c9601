"""`gpuyard wait`, `retry`, `suspend`, `resume` and `delete`."""

from typing import TYPE_CHECKING, Annotated

import typer

from gpuyard.cli import CommandError
from gpuyard.cli.connection import Context, JobNames, Kubeconfig, Namespace, SomeJobs, duration, talk
from gpuyard.cli.output import printable

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from gpuyard.kube import Client
    from gpuyard.views.steering import Step


def _tell(text: str) -> None:
    typer.echo(printable(text))


def _for_each(jobs: list[str], step: "Step") -> "Callable[[Client, str], Awaitable[None]]":
    from gpuyard.views.steering import each

    return lambda kube, where: each(kube, where, jobs, step, _tell)


def wait(
    jobs: JobNames,
    timeout: Annotated[str | None, typer.Option(help="Give up after so long, such as 2h.")] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
) -> None:
    """Wait until jobs have ended. It exits with 0 only if all succeeded."""
    import asyncio

    from gpuyard.views.steering import unsuccessful

    async def watch(kube: "Client", where: str) -> list[str]:
        try:
            return await asyncio.wait_for(unsuccessful(kube, where, jobs, _tell), patience)
        except TimeoutError:
            raise CommandError(f"not all of them have ended after {timeout}") from None

    patience = duration("--timeout", timeout)
    if bad := talk(kubeconfig, context, namespace, watch):
        raise CommandError(f"{', '.join(bad)} did not succeed")


def retry(
    jobs: JobNames, kubeconfig: Kubeconfig = None, context: Context = None, namespace: Namespace = None
) -> None:
    """Run a failed job again, or an array's failed indexes. It also ends a backoff or a deactivation."""
    from gpuyard.views import steering

    talk(kubeconfig, context, namespace, _for_each(jobs, steering.retry))


def suspend(
    jobs: JobNames, kubeconfig: Kubeconfig = None, context: Context = None, namespace: Namespace = None
) -> None:
    """Stop jobs, and keep them out of the queue. Their pods get their grace period."""
    from gpuyard.views import steering

    talk(kubeconfig, context, namespace, _for_each(jobs, steering.suspend))


def resume(
    jobs: JobNames, kubeconfig: Kubeconfig = None, context: Context = None, namespace: Namespace = None
) -> None:
    """Put suspended jobs back in the queue."""
    from gpuyard.views import steering

    talk(kubeconfig, context, namespace, _for_each(jobs, steering.resume))


def delete(
    jobs: SomeJobs = None,
    mine: Annotated[bool, typer.Option("--mine", help="Your own.")] = False,
    selector: Annotated[str | None, typer.Option("--selector", "-l", help="Those with these labels.")] = None,
    finished: Annotated[
        bool, typer.Option("--finished", help="Those that have succeeded or failed.")
    ] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Namespace = None,
) -> None:
    """Delete jobs: those named, or those that meet all the flags. Their pods get their grace period."""
    from gpuyard.views import steering

    if selector is not None and not selector.strip():
        raise CommandError("-l is empty, and would match every job")
    if bool(jobs) == bool(mine or selector or finished):
        raise CommandError("name the jobs to delete, or else choose them with --mine, -l or --finished")

    async def remove(kube: "Client", where: str) -> None:
        if not (
            chosen := jobs or await steering.matching(kube, where, selector, mine=mine, finished=finished)
        ):
            _tell(f"No such jobs in the namespace {where}.")
        await steering.each(kube, where, chosen, steering.delete, _tell)

    talk(kubeconfig, context, namespace, remove)
