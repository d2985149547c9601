"""From a GpuJob's placement to its pods. Those of other controllers are the matter of `adoption`."""

from collections.abc import Iterable, Mapping

from gpuyard.engine.model import Node, Task
from gpuyard.engine.record import Record
from gpuyard.intake.catalog import Catalog
from gpuyard.kube import Object
from gpuyard.workloads.gpujob import GpuJobWorkload
from gpuyard.workloads.refusal import Refused

__all__ = ["GpuJobWorkload", "Refused", "workload_of"]


def workload_of(
    job: Object,
    catalog: Catalog,
    tasks: Iterable[Task] = (),
    record: Record | None = None,
    nodes: Mapping[str, Node] | None = None,
) -> GpuJobWorkload:
    deadline = (
        record.runs[0].since + record.time_limit if record and record.runs and record.time_limit else None
    )
    templates, person = catalog.templates(job), catalog.person(job)
    return GpuJobWorkload(
        job, templates, catalog.flavor_tolerations, catalog.flavors, person, tasks, deadline, nodes
    )
