"""ResourceFlavor: one kind of hardware."""

from typing import Annotated, Literal

from pydantic import Field

from gpuyard.api.fields import (
    SUBDOMAIN,
    Conditions,
    LabelKey,
    LabelValue,
    Model,
    Quantity,
    Rule,
    ShortName,
    Time,
    Timeout,
    distinct,
    matches,
)


class Toleration(Model):
    key: Annotated[str, Field(max_length=317)] = ""
    """The taint's key. Leave it out, with the operator Exists, to tolerate every taint."""
    operator: Literal["Equal", "Exists"] = "Equal"
    """Equal compares the taint's value; Exists accepts any."""
    value: LabelValue = ""
    """The taint's value."""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""
    """The taint's effect. Leave it out for all effects."""
    toleration_seconds: int | None = None
    """How long a pod stays after a NoExecute taint appears. Leave it out for ever."""


CheckedToleration = Annotated[
    Toleration,
    Rule(
        "a toleration without a key needs operator: Exists",
        "self.operator == 'Exists' || (has(self.key) && self.key != '')",
        lambda t: t.operator == "Exists" or t.key,
    ),
    Rule(
        "operator: Exists takes no value",
        "self.operator != 'Exists' || !has(self.value) || self.value == ''",
        lambda t: t.operator != "Exists" or not t.value,
    ),
    Rule(
        "tolerationSeconds needs effect: NoExecute",
        "!has(self.tolerationSeconds) || (has(self.effect) && self.effect == 'NoExecute')",
        lambda t: t.toleration_seconds is None or t.effect == "NoExecute",
    ),
]


class Level(Model):
    name: Annotated[
        ShortName,
        Rule(
            "every flavor has the level node already; list only those above it",
            "self != 'node'",
            "node".__ne__,
        ),
    ]
    """What cells and jobs call this level, such as rack."""
    node_label: LabelKey
    """The node label whose value says which one a node is in."""


ResourceName = Annotated[
    str,
    Field(max_length=317),
    matches(
        f"^{SUBDOMAIN}/[A-Za-z0-9][-A-Za-z0-9_.]*$",
        "must be an extended resource such as nvidia.com/gpu or nvidia.com/mig-2g.20gb",
    ),
]
_DEVICE_CLASS = "gpu.nvidia.com"


class Devices(Model):
    assignment: Literal["Count", "DRA", "VisibleDevices"] = "Count"
    """How a pod gets its GPUs. Count: by the extended resource, so the kubelet picks them. DRA: by a
    ResourceClaim for those that gpuyard picks. VisibleDevices: by NVIDIA_VISIBLE_DEVICES, from the node's
    annotation gpuyard.io/devices, which bypasses the kubelet's accounting."""
    device_class_name: Annotated[str, Field(max_length=253, pattern=f"^{SUBDOMAIN}$")] = _DEVICE_CLASS
    """DRA only: the DeviceClass of its devices, such as mig.nvidia.com for MIG slices."""
    max_pods_per_device: Annotated[int, Field(ge=1, le=64)] = 1
    """VisibleDevices only: how many pods may share a device. It multiplies the capacity."""
    units_per_card: Annotated[int, Field(ge=1, le=1024)] = 1
    """Count only: the slices or time shares of one card, so that a card's worth can be reserved."""
    fractions: Literal["Never", "WithinTeam", "AcrossTeams"] = "Never"
    """DRA and VisibleDevices only: whether a task may ask for a part of a card, and whose parts may be on one
    card. Nothing isolates their memory."""


CheckedDevices = Annotated[
    Devices,
    Rule(
        "deviceClassName needs assignment: DRA",
        f"!has(self.assignment) || self.assignment == 'DRA' || self.deviceClassName == '{_DEVICE_CLASS}'",
        lambda d: d.assignment == "DRA" or d.device_class_name == _DEVICE_CLASS,
    ),
    Rule(
        "maxPodsPerDevice above 1 needs assignment: VisibleDevices",
        "!has(self.assignment) || self.assignment == 'VisibleDevices' || self.maxPodsPerDevice == 1",
        lambda d: d.assignment == "VisibleDevices" or d.max_pods_per_device == 1,
    ),
    Rule(
        "unitsPerCard above 1 needs assignment: Count; otherwise each device names its card",
        "!has(self.assignment) || self.assignment == 'Count' || self.unitsPerCard == 1",
        lambda d: d.assignment == "Count" or d.units_per_card == 1,
    ),
    Rule(
        "fractions needs assignment: DRA or VisibleDevices, and can't go with maxPodsPerDevice",
        "!has(self.fractions) || self.fractions == 'Never'"
        " || (self.assignment != 'Count' && self.maxPodsPerDevice == 1)",
        lambda d: d.fractions == "Never" or (d.assignment != "Count" and d.max_pods_per_device == 1),
    ),
]


ConditionType = Annotated[
    LabelKey,
    Rule(
        "Ready is True on a healthy node; list conditions that are True on a broken one",
        "self != 'Ready'",
        "Ready".__ne__,
    ),
]


class NewNode(Model):
    gpus: Annotated[int, Field(ge=1, le=1024)]
    """Units of the flavor's resource."""
    cpu: Quantity
    """What is left for jobs, beside the kubelet's reserve and any DaemonSets."""
    memory: Quantity
    """The same."""
    resources: Annotated[dict[str, Quantity], Field(max_length=32)] = Field(default_factory=dict)
    """Anything else that jobs ask for, such as ephemeral-storage."""


_ATOMIC = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
_IMAGE = "busybox"


class Autoscale(Model):
    max_nodes: Annotated[int, Field(ge=1, le=5000)]
    """The most nodes that it may have, those that exist included."""
    node: NewNode
    """What a new node offers. It will have the flavor's labels."""
    method: Literal["Pods", "ProvisioningRequest"] = "Pods"
    """How nodes are asked for. Pods: by placeholder pods, which every autoscaler sees. ProvisioningRequest:
    by that kind, with which the Cluster Autoscaler adds all of a gang's nodes or none."""
    provisioning_class_name: Annotated[str, Field(max_length=253, pattern=f"^{SUBDOMAIN}$")] = _ATOMIC
    """ProvisioningRequest only: its class."""
    placeholder_image: Annotated[str, Field(min_length=1, max_length=512)] = _IMAGE
    """The image of the placeholders, which run `sleep`."""
    timeout: Timeout = "15m"
    """After this long without all its nodes, a job's request is withdrawn, and it backs off."""


CheckedAutoscale = Annotated[
    Autoscale,
    Rule(
        "provisioningClassName needs method: ProvisioningRequest",
        "!has(self.method) || self.method == 'ProvisioningRequest'"
        f" || self.provisioningClassName == '{_ATOMIC}'",
        lambda a: a.method == "ProvisioningRequest" or a.provisioning_class_name == _ATOMIC,
    ),
]


class FlavorSpec(Model):
    node_labels: Annotated[dict[str, LabelValue], Field(max_length=32)] = Field(default_factory=dict)
    """The labels that its nodes have; none means every node. A node's resource belongs to one flavor:
    the one with most labels, then the first by name."""
    resource_name: ResourceName = "nvidia.com/gpu"
    """The extended resource that pods ask for. One unit of it is one GPU: a card, a MIG slice or a time
    share."""
    tolerations: Annotated[list[CheckedToleration], Field(max_length=32)] = Field(default_factory=list)
    """Added to the pods placed on this flavor."""
    topology: Annotated[list[Level], Field(max_length=8), distinct("name"), distinct("nodeLabel")] = Field(
        default_factory=list
    )
    """The levels above the node, widest first."""
    devices: CheckedDevices = Devices()
    """How exactly its GPUs are assigned."""
    unhealthy_conditions: Annotated[list[ConditionType], Field(max_length=32)] = Field(default_factory=list)
    """Node condition types that mean broken when True, such as those of node-problem-detector. Such a node
    takes no new work."""
    price: Annotated[float, Field(ge=0, le=10**9)] = 1
    """Of one GPU-hour, in any unit that all flavors and budgets share."""
    autoscale: CheckedAutoscale | None = None
    """Set it if a node autoscaler adds and removes its nodes. Those that it could have then count for
    quotas, and are asked for when a job in quota can't start without them."""


CheckedFlavorSpec = Annotated[
    FlavorSpec,
    Rule(
        "autoscale needs devices.assignment: Count",
        "!has(self.autoscale) || !has(self.devices) || !has(self.devices.assignment)"
        " || self.devices.assignment == 'Count'",
        lambda spec: spec.autoscale is None or spec.devices.assignment == "Count",
    ),
]


class SuspectNode(Model):
    name: str
    """The node."""
    since: Time
    """When it became suspect."""
    until: Time
    """When that ends, unless another job fails there. A success there ends it sooner."""


class FlavorStatus(Model):
    observed_generation: int | None = None
    """The generation of the spec that this status describes."""
    nodes: int | None = None
    """Nodes that belong to it."""
    capacity: int | None = None
    """GPUs on those nodes."""
    healthy: int | None = None
    """GPUs that can take new work."""
    promised: int | None = None
    """GPUs in all teams' quotas, cells included."""
    used: float | None = None
    """GPUs in use."""
    short: int | None = None
    """Promised GPUs that the healthy hardware can't deliver in the promised shape."""
    requested_nodes: int | None = None
    """Nodes that an autoscaler has been asked for, and that jobs wait for."""
    suspect_nodes: list[SuspectNode] = Field(default_factory=list)
    """Nodes on which several jobs in a row have failed. Every job tries them last."""
    message: str = ""
    """What is wrong, with numbers."""
    conditions: Conditions = Field(default_factory=list)
    """Ready: the spec is in force. PromisesKept: the hardware covers every quota."""
