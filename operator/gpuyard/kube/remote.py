"""A command in a running container, over the API server's WebSocket. A frame's first byte is its channel."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass

import aiohttp

from gpuyard.kube import resources
from gpuyard.kube.client import Client, Object, Params
from gpuyard.kube.errors import KubeError

_STDIN, _STDOUT, _STDERR, _STATUS, _RESIZE, _CLOSE = (bytes([n]) for n in (0, 1, 2, 3, 4, 255))
_PING_SECONDS = 30


@dataclass(frozen=True)
class Streams:
    typed: AsyncIterator[bytes | tuple[int, int]]
    """The input and, among it, each new size of the terminal as columns and rows."""
    out: Callable[[bytes], object]
    err: Callable[[bytes], object]
    terminal: bool


async def execute(kube: Client, pod: Object, container: str, command: Sequence[str], streams: Streams) -> int:
    """Returns its exit code."""
    path = resources.PODS.path(pod["metadata"]["name"], pod["metadata"]["namespace"], "exec")
    flags = dict.fromkeys(("stdin", "stdout", "tty" if streams.terminal else "stderr"), "true")
    params: Params = {"container": container, "command": list(command), **flags}
    ping = _PING_SECONDS if streams.terminal else None
    async with kube.websocket(path, params, "v5.channel.k8s.io", ping) as channels:
        sending = asyncio.create_task(_send(streams.typed, channels))
        try:
            async for frame in channels:
                if frame.type is not aiohttp.WSMsgType.BINARY:
                    break
                channel, data = frame.data[:1], frame.data[1:]
                if channel == _STATUS and data:
                    return _exit_code(json.loads(data))
                (streams.err if channel == _STDERR else streams.out)(data)
        finally:
            sending.cancel()
            await asyncio.gather(sending, return_exceptions=True)
    raise KubeError(f"the connection to {pod['metadata']['name']} was lost")


async def _send(
    typed: AsyncIterator[bytes | tuple[int, int]], channels: aiohttp.ClientWebSocketResponse
) -> None:
    async for one in typed:
        if isinstance(one, bytes):
            await channels.send_bytes(_STDIN + one)
        else:
            await channels.send_bytes(_RESIZE + json.dumps({"Width": one[0], "Height": one[1]}).encode())
    await channels.send_bytes(_CLOSE + _STDIN)


def _exit_code(status: Object) -> int:
    for cause in status.get("details", {}).get("causes", ()):
        if cause.get("reason") == "ExitCode":
            return int(cause["message"])
    if status.get("status") != "Success":
        raise KubeError(status.get("message", "the command could not be run"))
    return 0
