"""`gpuyard detach`: the step of an uninstall between removing the operator and removing the CRDs."""

import asyncio
from typing import Annotated

import typer

from gpuyard.cli import CommandError
from gpuyard.cli.connection import Context, Kubeconfig
from gpuyard.cli.output import printable
from gpuyard.detach import Detachment, require_no_operator
from gpuyard.kube import connect

_LOOK_EVERY = 1


def detach(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would happen.")] = False,
    wait: Annotated[
        bool, typer.Option("--wait", help="Stay and ungate the later pods of running Jobs, until they end.")
    ] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Free running pods from their GpuJobs, and release the Jobs and pods that wait, in all namespaces."""
    asyncio.run(_detach(kubeconfig, context, dry_run, wait and not dry_run))


async def _detach(kubeconfig: str | None, context: str | None, dry_run: bool, wait: bool) -> None:
    def say(line: str) -> None:
        typer.echo(printable(line) + (" (dry run)" if dry_run else ""))

    async with connect(kubeconfig, context) as kube:
        if not dry_run:
            await require_no_operator(kube)
        work = Detachment(kube, say, dry_run=dry_run)
        await work.orphan()
        gating = await work.release()
        if work.failed:
            raise CommandError("some objects could not be changed; keep the CRDs, and run this again")
        say("The CRDs can now be deleted.")
        if gating and not wait:
            say(f"Jobs whose later pods will be gated: {gating}. `gpuyard detach --wait` sees them out.")
        while gating and wait:
            await asyncio.sleep(_LOOK_EVERY)
            gating = await work.release()
        if work.failed:
            raise CommandError("some pods could not be ungated; run this again")
