"""A job's tasks as the engine sees them: each pod's cost, its GPUs and where it may go."""

import re
from collections.abc import Container, Mapping, Sequence

from gpuyard.api import job as api
from gpuyard.engine.model import PORT, Task
from gpuyard.intake import fractions, selection
from gpuyard.intake.cost import pod_limits, pod_requests
from gpuyard.intake.lenient import Json, mapping, shared

_GPU = re.compile(r"[^/]+/(v?gpu|(v?gpu\.|mig-).+)|gpu\.intel\.com/(i915|xe)")
_DEFAULT_GRACE = 30


def gpu_resources(requests: Sequence[tuple[str, int]], offered: Container[str]) -> list[str]:
    """The requests that are GPUs: those that a flavor offers, then those that are by their name."""
    extended = [name for name, _ in requests if "/" in name and not name.startswith(PORT)]
    return [name for name in extended if name in offered] + [
        name for name in extended if name not in offered and _GPU.fullmatch(name)
    ]


def read_tasks(
    tasks: Sequence[api.Task], pod_specs: Mapping[str, Json], offered: Container[str]
) -> tuple[Task, ...]:
    return shared(tuple(_task(task, pod_specs[task.name], offered) for task in tasks))


def written_rules(tasks: Sequence[api.Task]) -> int:
    return selection.count_rules(mapping(task.template, "spec") for task in tasks)


def longest_grace(pod_specs: Mapping[str, Json]) -> float:
    stated = [spec.get("terminationGracePeriodSeconds") for spec in pod_specs.values()]
    return max(
        (n if isinstance(n, int) and n >= 0 else _DEFAULT_GRACE for n in stated), default=_DEFAULT_GRACE
    )


def _task(task: api.Task, pod_spec: Json, offered: Container[str]) -> Task:
    requests = pod_requests(pod_spec)
    return Task(
        name=task.name,
        requests=requests,
        resource=next(iter(gpu_resources(requests, offered)), ""),
        replicas=task.replicas,
        min_replicas=task.min_replicas or task.replicas,
        flavors=tuple(dict.fromkeys(task.flavors)),
        affinity=selection.node_affinity(pod_spec),
        tolerations=shared(selection.tolerations(pod_spec.get("tolerations"))),
        limits=pod_limits(pod_spec),
        reservation=task.reservation or "",
        part=fractions.part_in(task.gpu_fraction) if task.gpu_fraction else 0,
        gpu_memory=fractions.memory_in(task.gpu_memory),
    )
