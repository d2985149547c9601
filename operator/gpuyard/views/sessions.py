"""Working inside a job: a shell on GPUs of its own, a command in a running pod, and a pod's ports."""

import asyncio
import itertools
import signal
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, suppress

from gpuyard.api import names
from gpuyard.intake.lenient import mapping, mappings
from gpuyard.kube import ApiError, Client, KubeError, Object, resources
from gpuyard.kube.remote import Streams, execute
from gpuyard.kube.tunnel import PodPort, Tunnel
from gpuyard.views import containers, logs, lookup, submission

IDLE = ("sh", "-c", "trap exit TERM; sleep 2147483647 & wait")
"""The command of a shell's container. The shell itself runs beside it."""
_SHELL = ("sh", "-c", 'export TERM="${TERM:-xterm}"; command -v bash >/dev/null && exec bash; exec sh')
_LOOK_EVERY = 2.0
Tell = Callable[[str], None]
Terminal = Callable[[], AbstractContextManager[Streams]]


async def running_pod(
    kube: Client, name: str, namespace: str, index: int | None, choice: logs.Choice
) -> Object:
    job = await lookup.with_pods(kube, name, namespace, index, "Running")
    for pod in logs.chosen(job, await logs.pods_of(kube, job, kept=False), choice):
        if mapping(pod, "status").get("phase") == "Running":
            return pod
    status = mapping(job, "status")
    raise KubeError(f"{name} has no such pod running ({status.get('phase')}: {status.get('message')})")


async def run(
    kube: Client, pod: Object, container: str | None, command: Sequence[str], terminal: Terminal
) -> int:
    with terminal() as streams:
        return await execute(kube, pod, containers.wanted(pod, container), command or _SHELL, streams)


async def shell(
    kube: Client,
    order: submission.Order,
    namespace: str,
    linger: int,
    command: Sequence[str],
    terminal: Terminal,
    tell: Tell,
) -> int:
    """Deletes its job when it ends. If it can't, the operator does once it has been silent for `linger`."""
    job, warning = await submission.completed(kube, order, namespace)
    job["metadata"]["annotations"] = {names.KEEP_ALIVE_ANNOTATION: f"{linger}/0"}
    await submission.create(kube, job)
    own, name = asyncio.current_task(), order.name
    for ending in (signal.SIGHUP, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(ending, lambda: own and own.cancel())
    renewing = asyncio.create_task(_renew(kube, name, namespace, linger))
    try:
        for text in filter(None, (warning, f"{namespace}/{name} submitted; Ctrl-C gives up")):
            tell(text)
        await submission.started(kube, name, namespace, tell, messages=True)
        code = await run(
            kube, await running_pod(kube, name, namespace, None, logs.Choice()), None, command, terminal
        )
        status = mapping(await kube.find(resources.GPU_JOBS, name, namespace), "status")
        for ended in mappings(status.get("attempts"))[-1:]:
            tell(f"the shell was ended: {ended.get('message', ended['reason'])}")
        return code
    except asyncio.CancelledError:
        return 130
    finally:
        renewing.cancel()
        await kube.delete(resources.GPU_JOBS, name, namespace)


async def _renew(kube: Client, name: str, namespace: str, seconds: int) -> None:
    for count in itertools.count(1):
        await asyncio.sleep(seconds / 4)
        change = {"metadata": {"annotations": {names.KEEP_ALIVE_ANNOTATION: f"{seconds}/{count}"}}}
        with suppress(KubeError, TimeoutError):
            async with asyncio.timeout(seconds / 2):
                await kube.patch(resources.GPU_JOBS, name, change, namespace)


async def forward(kube: Client, pod: Object, ports: list[tuple[int, int]], tell: Tell, warn: Tell) -> None:
    """`ports` are pairs of a local one and the pod's; with none, its own. Returns when the pod has ended."""
    name, listed = pod["metadata"]["name"], mappings(pod["spec"].get("containers"))
    declared = (one for own in listed for one in mappings(own.get("ports")) if one["protocol"] == "TCP")
    if not (ports := ports or [(one["containerPort"], one["containerPort"]) for one in declared]):
        raise KubeError(f"{name} declares no port; name one after the job, such as 8888")
    async with AsyncExitStack() as stack:
        tunnels = []
        for local, remote in ports:
            tunnels.append(tunnel := Tunnel(kube))
            tunnel.target = PodPort(pod["metadata"]["namespace"], name, remote)
            await tunnel.try_the_way(tunnel.target)
            await stack.enter_async_context(tunnel.open(local, to_all=True))
            tell(f"{tunnel.url} is port {remote} of {name}")
        while await _still_runs(kube, pod):
            await asyncio.sleep(_LOOK_EVERY)
            for tunnel in (tunnel for tunnel in tunnels if tunnel.trouble):
                warn(str(tunnel.trouble))
                tunnel.trouble = None


async def _still_runs(kube: Client, pod: Object) -> bool:
    try:
        now = await kube.find(resources.PODS, pod["metadata"]["name"], pod["metadata"]["namespace"])
    except ApiError as error:
        if not error.transient:
            raise
        return True
    return mapping(now, "status").get("phase") == "Running"
