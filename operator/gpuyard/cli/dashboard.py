"""`gpuyard dashboard`: the operator's page, on this machine and with the caller's rights."""

import asyncio
import contextlib
import signal
import threading
import webbrowser
from typing import Annotated

import typer

from gpuyard.cli import CommandError
from gpuyard.cli.connection import Context, Kubeconfig
from gpuyard.kube import connect
from gpuyard.web.listening import listening
from gpuyard.web.mirror import Mirror
from gpuyard.web.reaching import PATIENCE, Way, explained, to_leader, to_url


def dashboard(
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1. 0 takes a free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page, besides printing its address.")] = True,
    operator_url: Annotated[
        str | None, typer.Option(metavar="URL", help="The operator's port. Otherwise found by its Lease.")
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Open the dashboard with your rights, and serve it on this machine until Ctrl-C.

    Its address holds a secret, which keeps the machine's other users out.
    """

    async def run() -> None:
        if operator_url:
            async with to_url(operator_url) as way:
                return await _serve(way, port, browser)
        async with (
            connect(kubeconfig, context, timeout=PATIENCE, user_agent="gpuyard-cli") as kube,
            to_leader(kube) as way,
        ):
            await _serve(way, port, browser)

    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(run())


async def _serve(way: Way, port: int, browser: bool) -> None:
    with explained():
        first = await way.get("/")
    if first.status not in (200, 503):
        raise CommandError(f"{first.source} (HTTP {first.status}) does not answer as a gpuyard operator does")
    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):  # a shell's background job inherits an ignored SIGINT
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    mirror = Mirror(way)
    async with listening(mirror.application(), ("127.0.0.1", port), shutdown_timeout=0.1) as address:
        origin = f"http://127.0.0.1:{address[1]}"
        typer.echo(origin + mirror.home)
        typer.echo("The dashboard is at this address until you press Ctrl-C.", err=True)
        if browser:  # some browsers return only when they exit
            threading.Thread(target=webbrowser.open, args=(origin + mirror.invite(),), daemon=True).start()
        await stopped.wait()
