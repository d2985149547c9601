"""Tokens by which the operator proves itself to another of gpuyard's pods.

They travel over plain HTTP, to an address that a stranger's pod may have taken over. So they are never the
operator's own token: each is for one audience, and the API server takes none of them.
"""

import asyncio
import time

from gpuyard.api import names
from gpuyard.kube import Client, resources

_ACCOUNT = resources.SERVICE_ACCOUNTS.path("gpuyard", names.SYSTEM_NAMESPACE, "token")
_LASTS = 600
"""The least that Kubernetes grants."""


def audience_at(address: str) -> str:
    """Of the replica at this HOST:PORT alone, so that whoever else gets the pass can't use it."""
    return f"gpuyard@{address}"


class Passes:
    """Keeps one pass, so use one of these for each peer."""

    def __init__(self, kube: Client) -> None:
        self._kube = kube
        self._turn = asyncio.Lock()
        self._audience = self._token = ""
        self._good_until = 0.0

    async def authorization(self, audience: str) -> str:
        """The value of that header, for a Gate that has this audience. Raises KubeError."""
        async with self._turn:
            if audience != self._audience or time.monotonic() >= self._good_until:
                wanted = {"spec": {"audiences": [audience], "expirationSeconds": _LASTS}}
                self._token = (await self._kube.request("POST", _ACCOUNT, wanted))["status"]["token"]
                self._audience, self._good_until = audience, time.monotonic() + _LASTS / 2
            return f"Bearer {self._token}"
