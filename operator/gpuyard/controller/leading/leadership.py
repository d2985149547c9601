"""The client that asks, before every write, whether this replica still leads."""

from collections import Counter
from typing import Any

from gpuyard.controller.leading.lease import Lease
from gpuyard.kube import ApiError, Client, Config, KubeError, Object


class NotLeader(KubeError):
    def __init__(self) -> None:
        super().__init__("this replica is no longer the leader")


class LeaderClient(Client):
    """The only client of a term, so no write can go around the leadership."""

    def __init__(self, config: Config, lease: Lease) -> None:
        super().__init__(config)
        self._lease = lease
        self._tenure = lease.tenure
        self.pages: Counter[str] = Counter()
        """By path, how many pages of long listings have arrived."""

    @property
    def in_touch(self) -> bool:
        return self._lease.reachable and self._lease.held()

    @property
    def deposed(self) -> bool:
        return self._lease.tenure != self._tenure

    async def request(self, method: str, path: str, body: Any = None, **options: Any) -> Object:
        if method != "GET":
            return await self._write(method, path, body, **options)
        reply = await super().request(method, path, body, **options)
        if reply.get("metadata", {}).get("continue"):
            self.pages[path] += 1
        # Half of a listing is field ownership, which is better dropped page by page than kept to the end.
        for item in reply.get("items") or ():
            item["metadata"].pop("managedFields", None)
        return reply

    async def _write(self, method: str, path: str, body: Any, **options: Any) -> Object:
        await self._lease.acquire()  # a lease that lapsed with no rival is renewed, and the term goes on
        if self.deposed:
            raise NotLeader
        try:
            # It may wait for a connection, or be repeated after a 429, for longer than the lease lasts.
            async with self._lease.while_held():
                return await super().request(method, path, body, **options)
        except TimeoutError:
            raise ApiError(0, "Timeout", "the lease lapsed before the API server answered") from None
