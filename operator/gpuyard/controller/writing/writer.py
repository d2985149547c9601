"""What the parts of the loop that write to the cluster have in common."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from gpuyard.controller.reading.jobs import Jobs
from gpuyard.controller.reading.pods import Pods
from gpuyard.controller.reading.tracked import Job
from gpuyard.controller.workqueue import each
from gpuyard.controller.writing.events import Events
from gpuyard.engine.scheduler import Scheduler
from gpuyard.intake.catalog import Catalog
from gpuyard.kube import Client, Object, resources


@dataclass(frozen=True, slots=True)
class Context:
    kube: Client
    state: Scheduler
    catalog: Catalog
    jobs: Jobs
    pods: Pods
    events: Events
    wake: Callable[[], None]
    """Asks for a cycle."""


class Writer:
    def __init__(self, context: Context) -> None:
        self._kube, self._events, self._wake = context.kube, context.events, context.wake
        self._state, self._catalog = context.state, context.catalog
        self._jobs, self._pods = context.jobs, context.pods

    async def _delete_job(self, job: Job) -> None:
        """Unless it has changed since it was read."""
        version = job.obj["metadata"]["resourceVersion"]
        await self._kube.delete(resources.GPU_JOBS, job.name, job.namespace, resource_version=version)

    async def _delete_pods(self, metas: Iterable[Object]) -> None:
        delete = self._kube.delete
        await each(metas, lambda pod: delete(resources.PODS, pod["name"], pod["namespace"], uid=pod["uid"]))
