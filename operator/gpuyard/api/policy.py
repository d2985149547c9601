"""The settings that a job may state itself or inherit from its team. None has a schema default."""

from typing import Annotated, Literal

from pydantic import Field

from gpuyard.api.fields import Model, Quantity, Timeout

_Seconds = Annotated[int, Field(ge=1, le=31_536_000)]


class WaitForPodsReady(Model):
    timeout: Timeout | None = None
    """How long the gang may take to become Ready before it is evicted and requeued. Otherwise 5m. A pod's
    probes always get the time that they ask for."""
    recovery_timeout: Timeout | None = None
    """How long a gang that was Ready may be unready, and how long other containers may run on after the main
    ones have succeeded. Otherwise the same as timeout."""
    backoff_base_seconds: _Seconds | None = None
    """The delay after the first timeout, which doubles with each further one. Otherwise 60."""
    backoff_max_seconds: _Seconds | None = None
    """The longest delay. The timeout that follows it deactivates the job. Otherwise 3600."""
    backoff_limit_count: Annotated[int, Field(ge=0, le=1000)] | None = None
    """Requeues before the next timeout deactivates the job. Otherwise 5."""


class JobPolicy(Model):
    scheduling_class: Literal["Flexible", "Guaranteed", "Opportunistic"] | None = None
    """Flexible starts in quota if it can and borrows if not; Guaranteed never borrows; Opportunistic always
    does. Flexible unless the job or its team says otherwise."""
    portability: Annotated[float, Field(ge=0, le=1)] | None = None
    """How cheaply the job is moved to make room: 0 is never, 1 is for free. Unless the job or its team says
    otherwise, 0 for Guaranteed jobs and the operator's --portability for the rest."""
    time_limit: Timeout | None = None
    """How long each attempt may run, from its admission. The job then gets its grace period and fails with
    TimeLimit. Unless the job or its team says otherwise, the team's maxTimeLimit, or none."""
    wait_for_pods_ready: WaitForPodsReady | None = None
    """What happens to a gang whose pods don't all become Ready. Each field is inherited on its own."""


class PerGpu(Model):
    cpu: Quantity | None = None
    """The CPU request, for each of its GPUs, of a container that states none."""
    memory: Quantity | None = None
    """The same for memory."""


class JobDefaults(JobPolicy):
    per_gpu: PerGpu | None = None
    """What goes with a GPU, in a GpuJob's pods."""
