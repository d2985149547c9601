"""The kinds as whole objects, with what `kubectl get` shows of each."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, WithJsonSchema

from gpuyard.api import names
from gpuyard.api.fields import Model
from gpuyard.api.flavor import CheckedFlavorSpec, FlavorSpec, FlavorStatus
from gpuyard.api.job import FIXED_ONCE_PLACED, CheckedJobSpec
from gpuyard.api.job_status import JobStatus
from gpuyard.api.reservation import CheckedReservationSpec, ReservationStatus
from gpuyard.api.team import TeamSpec, TeamStatus


class Resource(Model):
    api_version: str
    """gpuyard.io/v1alpha1."""
    kind: str
    """The kind of object."""
    metadata: Annotated[dict[str, Any], WithJsonSchema({"type": "object"})] = Field(default_factory=dict)


class ResourceFlavor(Resource):
    """One kind of hardware."""

    spec: CheckedFlavorSpec = FlavorSpec()
    """Which nodes and resource it is. If empty, every node's nvidia.com/gpu."""
    status: FlavorStatus | None = None
    """How much of it there is, and how much is promised and used."""


class VirtualCluster(Resource):
    """One team's share of the cluster."""

    spec: TeamSpec = TeamSpec()
    """Who may submit, and what they are promised."""
    status: TeamStatus | None = None
    """What it uses, and whether its promises can be kept."""


class GpuJob(Resource):
    """Work for GPUs: pods that start together or not at all."""

    spec: CheckedJobSpec
    """The work. The operator never writes it."""
    status: JobStatus | None = None
    """What the operator has decided, and why."""


class Reservation(Resource):
    """Hardware set aside for a team, for named people or for maintenance."""

    spec: CheckedReservationSpec
    """Which hardware, for whom and when."""
    status: ReservationStatus | None = None
    """Whether it stands, and on which nodes."""


@dataclass(frozen=True)
class Column:
    name: str
    type: Literal["string", "integer", "number", "date"]
    path: str
    wide: bool = False


@dataclass(frozen=True)
class Kind:
    model: type[Resource]
    plural: str
    short_name: str
    namespaced: bool
    columns: tuple[Column, ...]
    fixed: tuple[str, ...] = ()
    """Fields of the spec that can't change under a placement."""

    @property
    def name(self) -> str:
        return self.model.__name__


_IN_PARTS = ("used", "inQuota", "borrowed")


def _counts(*fields: str) -> list[Column]:
    return [
        Column(name[0].upper() + name[1:], "number" if name in _IN_PARTS else "integer", f".status.{name}")
        for name in fields
    ]


_AGE = Column("Age", "date", ".metadata.creationTimestamp")
_READY = Column("Ready", "string", '.status.conditions[?(@.type=="Ready")].status')
_MESSAGE = Column("Message", "string", ".status.message", wide=True)

KINDS = (
    Kind(
        ResourceFlavor,
        names.FLAVOR_PLURAL,
        "gflavor",
        namespaced=False,
        columns=(
            Column("Resource", "string", ".spec.resourceName"),
            *_counts("nodes", "capacity", "healthy", "promised", "used", "short"),
            _READY,
            _AGE,
            _MESSAGE,
        ),
    ),
    Kind(
        VirtualCluster,
        names.TEAM_PLURAL,
        "vc",
        namespaced=False,
        columns=(
            *_counts("promised", "inQuota", "borrowed", "short", "running", "waiting"),
            _READY,
            _AGE,
            Column("Parent", "string", ".spec.parent", wide=True),
            _MESSAGE,
        ),
    ),
    Kind(
        GpuJob,
        names.JOB_PLURAL,
        "gj",
        namespaced=True,
        columns=(
            Column("Team", "string", ".status.virtualCluster"),
            Column("Phase", "string", ".status.phase"),
            Column("Entitlement", "string", ".status.entitlement"),
            Column("Reason", "string", ".status.reason"),
            *_counts("attempt"),
            # kubectl prints a date as an age, and one in the future as <invalid>.
            Column("Expected-Start", "string", ".status.expectedStart"),
            _AGE,
            Column("User", "string", ".spec.user", wide=True),
            Column("Priority", "integer", ".spec.priority", wide=True),
            Column("Time-Limit", "string", ".spec.timeLimit", wide=True),
            _MESSAGE,
        ),
        fixed=FIXED_ONCE_PLACED,
    ),
    Kind(
        Reservation,
        names.RESERVATION_PLURAL,
        "gresv",
        namespaced=False,
        columns=(
            Column("Team", "string", ".spec.virtualCluster"),
            Column("Flavor", "string", ".spec.flavor"),
            Column("Phase", "string", ".status.phase"),
            Column("GPUs", "integer", ".status.gpus"),
            Column("Start", "string", ".spec.start"),
            Column("End", "string", ".spec.end"),
            _AGE,
            Column("Nodes", "string", ".status.nodes", wide=True),
            Column("Reason", "string", ".spec.reason", wide=True),
            _MESSAGE,
        ),
    ),
)
