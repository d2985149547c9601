"""What the dashboard may read of the replica that schedules."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

from gpuyard.engine.explain.views import View
from gpuyard.intake.lenient import Json


@dataclass(frozen=True, slots=True)
class Sight:
    state: View
    jobs: Callable[[], Iterable[Json]]
    """Every GpuJob as it is stored. The engine knows neither arrays nor jobs that have finished."""
    teams: Callable[[], Iterable[Json]]
    """Every VirtualCluster."""
    load: Callable[[str], Awaitable[list[Json] | str]]
    """How busy a node's GPUs are, or why that is not known."""
