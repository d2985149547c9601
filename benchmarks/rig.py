"""A sandbox with the instruments that the control-plane benchmarks share. It reads /proc, so Linux only."""

import asyncio
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import aclosing, contextmanager
from pathlib import Path

from benchmarks import gangs
from benchmarks.figures import Skipped
from gpuyard.kube import Listing, Object, resources, watch
from gpuyard.sandbox import Sandbox, gpu_node
from gpuyard.shipped import ACCOUNT

GPUS_PER_NODE = 8
OPERATOR = ACCOUNT
"""Its user in the audit log."""
_PATIENCE = 900
_KUBELETS = "sandbox-kubelet"


class Rig:
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self._bound: defaultdict[str, dict[str, float]] = defaultdict(dict)
        self._pid = 0

    def submit(self, objects: Iterable[Object]) -> float:
        """Create them, 16 at a time. Returns when the first was sent, by time.monotonic()."""
        kube = self.sandbox.kube
        requests = [kube.create(resources.BY_KIND[body["kind"]], body, "default") for body in objects]
        started = time.monotonic()
        self.sandbox.call_all(requests)
        return started

    def wait(self, what: str, condition: Callable[[], bool]) -> None:
        """Gives up at once if the operator has died, which the sandbox by itself allows."""

        def met() -> bool:
            self.sandbox.processes.check()
            return condition()

        self.sandbox.wait(what, met, _PATIENCE)

    def bound(self, group: str, pods: int) -> float:
        """Wait until that many of a group's pods are bound. Returns when the watch showed the last."""
        seen = self._bound[group]
        self.wait(f"{pods} pods of {group} to be bound", lambda: len(seen) >= pods)
        return list(seen.values())[pods - 1]

    def run_gangs(self, group: str, count: int, pods: int, *, plain: bool) -> float:
        """Seconds from the first create to the last pod bound."""
        started = self.submit(gangs.gang(f"{group}-{n}", pods, group, plain=plain) for n in range(count))
        return self.bound(group, count * pods) - started

    def settle(self, quiet: float = 2) -> None:
        """Wait until only leases were written for `quiet` seconds. The Job controller may pause for one."""
        position, since = self.sandbox.audit_position(), time.monotonic()

        def settled() -> bool:
            nonlocal position, since
            if (now := self.sandbox.audit_position()) != position:
                if any(resource != "leases" for _, resource in self._counted(position)):
                    since = time.monotonic()
                position = now
            return time.monotonic() - since >= quiet

        self.wait("the writes to end", settled)

    def writes(self, start: int) -> Counter[tuple[str, str]]:
        """Write requests by user and resource, refused ones and dry runs included.

        Left out are the simulated kubelets', and the API server's own upkeep.
        """
        return Counter({key: n for key, n in self._counted(start).items() if key[0] != _KUBELETS})

    def _counted(self, start: int) -> Counter[tuple[str, str]]:
        counts: Counter[tuple[str, str]] = Counter()
        for write in self.sandbox.writes(start):
            user, target = write["user"]["username"], write.get("objectRef", {})
            if user != "system:apiserver":
                counts[user, "/".join(filter(None, map(target.get, ("resource", "subresource"))))] += 1
        return counts

    def start_operator(self) -> None:
        self._pid = self.sandbox.start_operator().pid

    def kill_operator(self) -> None:
        self.sandbox.processes.stop("operator")

    def operator_cpu(self) -> float:
        """Seconds since it started, in all its threads."""
        fields = Path(f"/proc/{self._pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def operator_megabytes(self, *, peak: bool = False) -> float:
        """Its resident memory."""
        status = Path(f"/proc/{self._pid}/status").read_text()
        return int(status.partition("VmHWM:" if peak else "VmRSS:")[2].split()[0]) * 1024 / 1e6

    async def follow_bindings(self) -> None:
        events = watch(self.sandbox.kube, resources.PODS, fields="spec.nodeName!=", metadata_only=True)
        async with aclosing(events):
            async for event in events:
                for pod in event.items if isinstance(event, Listing) else [event.object]:
                    meta = pod["metadata"]
                    self._bound[meta["labels"][gangs.LABEL]].setdefault(meta["uid"], time.monotonic())


@contextmanager
def cluster(nodes: int, *, operator: bool = True, teams: Iterable[Object] = ()) -> Iterator[Rig]:
    """A new control plane. With the operator, it has one flavor and by default one team that owns it all."""
    if not Path("/proc/self/stat").exists():
        raise Skipped("it needs Linux")

    async def begin() -> asyncio.Task[None]:
        return asyncio.create_task(rig.follow_bindings())

    async def end(task: asyncio.Task[None]) -> None:
        task.cancel()
        await asyncio.wait([task])

    with Sandbox(audit=True) as sandbox:
        rig = Rig(sandbox)
        if operator:
            rig.start_operator()
            rig.submit([gangs.flavor(), *(teams or [gangs.team(gangs.TEAM, nodes * GPUS_PER_NODE)])])
        sandbox.add_nodes(gpu_node(f"node-{n}", GPUS_PER_NODE) for n in range(nodes))
        following = sandbox.call(begin())
        try:
            yield rig
        finally:
            sandbox.call(end(following))
