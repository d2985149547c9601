"""From a GpuJob's placement to its pods. Those of other controllers are the matter of `adoption`."""

from collections.abc import Iterable

from gpuyard.engine.model import Task
from gpuyard.intake.catalog import Catalog
from gpuyard.kube import Object
from gpuyard.workloads.gpujob import GpuJobWorkload
from gpuyard.workloads.refusal import Refused

__all__ = ["GpuJobWorkload", "Refused", "workload_of"]


def workload_of(job: Object, catalog: Catalog, tasks: Iterable[Task] = ()) -> GpuJobWorkload:
    return GpuJobWorkload(
        job, catalog.templates(job), catalog.flavor_tolerations, catalog.flavors, catalog.person(job), tasks
    )
