"""HTTP to a port on a pod's loopback, through the API server's port-forwarding.

The kubernetes library's `portforward` wants the client's key in a file and drops impersonation, so this
speaks its protocol over aiohttp's WebSockets: a frame's first byte is its channel, and each channel's first
frame only repeats the port.
"""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator
from dataclasses import dataclass

import aiohttp

from gpuyard.kube import resources
from gpuyard.kube.client import Client
from gpuyard.kube.errors import KubeError

_DATA = b"\0"
_LOOPBACK = "127.0.0.1"


@dataclass(frozen=True, slots=True)
class PodPort:
    namespace: str
    pod: str
    port: int


class Tunnel:
    """Connections that `connector()` makes to `url` come out at the `target` of that moment."""

    def __init__(self, kube: Client) -> None:
        self._kube = kube
        self._own: set[tuple[str, int]] = set()
        self._carrying: set[asyncio.Task[None]] = set()
        self._to_all = False
        self.target: PodPort | None = None
        self.url = ""
        self.trouble: KubeError | None = None
        """Why the newest connection was dropped, which its user sees only as a disconnection."""

    @contextlib.asynccontextmanager
    async def open(self, port: int = 0, *, to_all: bool = False) -> AsyncIterator[None]:
        """With `to_all`, any program on this machine may connect."""
        self._to_all = to_all
        server = await asyncio.start_server(self._accept, _LOOPBACK, port)
        self.url = f"http://{_LOOPBACK}:{server.sockets[0].getsockname()[1]}"
        try:
            yield
        finally:
            server.close()
            for task in self._carrying:
                task.cancel()
            await asyncio.gather(*self._carrying, return_exceptions=True)

    def connector(self) -> aiohttp.TCPConnector:
        def own_socket(_: object) -> socket.socket:
            made = socket.socket()
            made.bind((_LOOPBACK, 0))
            self._own.add(made.getsockname())
            return made

        return aiohttp.TCPConnector(socket_factory=own_socket, limit=6)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer = writer.get_extra_info("peername")
        stranger = peer not in self._own  # the machine's other users don't get this one's rights
        if (stranger and not self._to_all) or not self.target:
            writer.close()
            return
        self._own.discard(peer)
        task = asyncio.create_task(self._carry(self.target, reader, writer))
        self._carrying.add(task)
        task.add_done_callback(self._carrying.remove)

    def _channels(
        self, to: PodPort
    ) -> contextlib.AbstractAsyncContextManager[aiohttp.ClientWebSocketResponse]:
        path = resources.PODS.path(to.pod, to.namespace, "portforward")
        return self._kube.websocket(path, {"ports": to.port}, "v4.channel.k8s.io")

    async def try_the_way(self, to: PodPort) -> None:
        """Raises what the API server would answer to a connection."""
        async with self._channels(to):
            pass

    async def _carry(self, to: PodPort, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.trouble = None
        try:
            async with self._channels(to) as channels:
                sending = asyncio.create_task(_send(reader, channels))
                try:
                    await _receive(channels, writer)
                finally:
                    sending.cancel()
        except KubeError as error:
            self.trouble = error
        except (aiohttp.ClientError, OSError):
            pass
        finally:
            writer.close()


async def _send(reader: asyncio.StreamReader, channels: aiohttp.ClientWebSocketResponse) -> None:
    with contextlib.suppress(aiohttp.ClientError, OSError):
        while data := await reader.read(2**16):
            await channels.send_bytes(_DATA + data)
    await channels.close()


async def _receive(channels: aiohttp.ClientWebSocketResponse, writer: asyncio.StreamWriter) -> None:
    begun: set[bytes] = set()
    async for frame in channels:
        if frame.type is not aiohttp.WSMsgType.BINARY:
            return
        channel, data = frame.data[:1], frame.data[1:]
        if channel not in begun:
            begun.add(channel)
        elif channel == _DATA:
            writer.write(data)
            await writer.drain()
        else:
            raise KubeError(data.decode(errors="replace"))
