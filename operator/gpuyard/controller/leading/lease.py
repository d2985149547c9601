"""Leader election by a Lease.

No clock is compared with another's. A leader counts `ACTS_FOR` from before it sent its last renewal; a
standby counts the longer `LASTS` from after it saw that renewal. So a leader that is frozen or cut off
has stopped writing before anyone takes over.
"""

import asyncio
import contextlib
import os
import socket
import time
import uuid
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from math import inf
from pathlib import Path

import structlog

from gpuyard.api import names
from gpuyard.intake.lenient import time as read_time
from gpuyard.kube import ApiError, Client, Object, resources

LASTS = names.LEASE_SECONDS
ACTS_FOR = 10
_RENEW_EVERY = 2
_LOOK_EVERY = 0.5
_PROCESS = f"{names.GROUP}/process"
_log = structlog.get_logger()


class Lease:
    def __init__(self, kube: Client, namespace: str, about: dict[str, str]) -> None:
        """`about` are annotations that tell others where the leader is."""
        self._kube = kube
        self._namespace = namespace
        self._identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
        self._about = about | {_PROCESS: f"{_process_table()} {os.getpid()}"}
        self._acts_until = -inf
        self._won = asyncio.Event()
        self._lease: Object | None = None
        self._changed_at = -inf
        self._acts: set[asyncio.Timeout] = set()
        self.reachable = False
        """Whether the API server answered the last time that it was asked."""
        self.trouble = ""
        """Why it did not."""
        self.rival: dict[str, str] | None = None
        """The annotations of another replica that leads."""
        self.predecessor_seen = 0.0
        """When the last holder renewed it, by that one's clock. It serves the accounts, not the election."""
        self.tenure = 0
        """Changes whenever another replica may have led. What was learnt under an earlier one is stale."""

    def held(self) -> bool:
        return time.monotonic() < self._acts_until

    async def acquire(self) -> None:
        while not self.held():
            self._won.clear()
            await self._won.wait()

    @contextlib.asynccontextmanager
    async def while_held(self) -> AsyncIterator[None]:
        """Ends the block with TimeoutError when the lease lapses, so nothing in it is sent any later."""
        async with asyncio.timeout_at(self._acts_until) as act:
            self._acts.add(act)
            try:
                yield
            finally:
                self._acts.remove(act)

    async def run(self) -> None:
        """Contend and renew until cancelled."""
        while True:
            try:
                async with asyncio.timeout(ACTS_FOR / 2):
                    await self._contend()
            except (ApiError, TimeoutError) as error:
                self.reachable = isinstance(error, ApiError) and error.status == 409
                if not self.reachable:
                    self.trouble = f"cannot reach the Lease: {str(error) or 'timed out'}"
                    _log.warning("cannot reach the lease", error=str(error) or "timed out")
                await asyncio.sleep(_LOOK_EVERY)
            else:
                self.reachable, self.trouble = True, ""
                await asyncio.sleep(_RENEW_EVERY if self.held() else _LOOK_EVERY)

    async def release(self) -> None:
        """Let a standby take over at once. Call it after `run` has ended; no write is sent from then on."""
        self._act_until(0)
        if self.rival is None:
            with contextlib.suppress(ApiError, TimeoutError):
                async with asyncio.timeout(2):
                    while not await self._vacate():
                        pass

    async def _vacate(self) -> bool:
        """It reads the Lease anew, and may have to again: a renewal that was cut short can still land."""
        lease = await self._kube.find(resources.LEASES, names.LEASE, self._namespace)
        if lease and lease.get("spec", {}).get("holderIdentity") == self._identity:
            lease["spec"]["holderIdentity"] = ""
            try:
                await self._kube.replace(resources.LEASES, lease)
            except ApiError as error:
                if error.status != 409:
                    raise
                return False
        return True

    async def _contend(self) -> None:
        lease = await self._kube.find(resources.LEASES, names.LEASE, self._namespace)
        if lease and (self._lease is None or lease.get("spec") != self._lease.get("spec")):
            self._changed_at = time.monotonic()
        last = self._lease = lease or self._lease  # deleting the Lease does not unseat its holder
        holder = last.get("spec", {}).get("holderIdentity") if last else None
        if last and holder and holder != self._identity:
            self._act_until(0)
            self.tenure += 1
            about = last["metadata"].get("annotations", {})
            if time.monotonic() < self._changed_at + LASTS and not _has_exited(about.get(_PROCESS, "")):
                self.rival = about
                return
        await self._write(lease, renewal=holder == self._identity and (bool(lease) or self.held()))

    async def _write(self, lease: Object | None, renewal: bool) -> None:
        sent, now = time.monotonic(), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        old = lease.get("spec", {}) if lease else {}
        spec = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": LASTS,
            "acquireTime": old.get("acquireTime", now) if renewal else now,
            "renewTime": now,
            "leaseTransitions": old.get("leaseTransitions", -1) + (not (renewal and lease)),
        }
        metadata = lease["metadata"] if lease else {"name": names.LEASE, "namespace": self._namespace}
        kind = {"apiVersion": resources.LEASES.api_version, "kind": resources.LEASES.kind}
        body = kind | {"metadata": metadata | {"annotations": self._about}, "spec": spec}
        self._lease = await (self._kube.replace if lease else self._kube.create)(resources.LEASES, body)
        if not renewal:
            self.tenure += 1
            self.predecessor_seen = read_time(old.get("renewTime")) or 0
            _log.info("leading", identity=self._identity)
        self._act_until(sent + ACTS_FOR)
        self.rival = None
        self._won.set()

    def _act_until(self, instant: float) -> None:
        self._acts_until = instant
        for act in self._acts:
            if not act.expired():
                act.reschedule(instant)


def _process_table() -> str:
    """Names the set of processes that this one can see, on Linux."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{Path('/proc/self/ns/pid').stat().st_ino}"
    except OSError:
        return ""


def _has_exited(process: str) -> bool:
    """A holder on this very machine that is plainly dead need not be waited out."""
    table, _, pid = process.partition(" ")
    if not table or table != _process_table() or not pid.isdecimal():
        return False
    try:
        os.kill(int(pid), 0)
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except ProcessLookupError:
        return True
    except (OSError, OverflowError):
        return False
