"""The names and size limits that manifests, pods and scripts rely on."""

GROUP = "gpuyard.io"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
CATEGORY = "gpuyard"

FLAVOR_KIND, FLAVOR_PLURAL = "ResourceFlavor", "resourceflavors"
TEAM_KIND, TEAM_PLURAL = "VirtualCluster", "virtualclusters"
JOB_KIND, JOB_PLURAL = "GpuJob", "gpujobs"
RESERVATION_KIND, RESERVATION_PLURAL = "Reservation", "reservations"

JOB_LABEL = f"{GROUP}/job"
TASK_LABEL = f"{GROUP}/task"
REPLICA_LABEL = f"{GROUP}/replica"
ATTEMPT_LABEL = f"{GROUP}/attempt"
RUN_LABEL = f"{GROUP}/run"
ARRAY_LABEL = f"{GROUP}/array"
INDEX_LABEL = f"{GROUP}/index"
LOG_LABEL = f"{GROUP}/log-of"
"""In place of the job's label, on a pod that was stopped and is kept for its log."""
TRIAL_LABEL = f"{GROUP}/trial"
"""The label and the scheduling gate of a pod that is created only to see whether it can be."""

RETRY_ANNOTATION = f"{GROUP}/retry"
ROUND_ANNOTATION = f"{GROUP}/array-retry"
"""On an index's job: the retry token of its array when it was last told to run."""
KEEP_ALIVE_ANNOTATION = f"{GROUP}/keep-alive"
"""On a job: `<seconds>/<anything>`. The job is deleted when that has not changed for so long."""
GONE_BY_ANNOTATION = f"{GROUP}/stopped-by"
"""On a pod that is being stopped and kept: when its grace period ends."""
USER_ANNOTATION = f"{GROUP}/user"
DEVICES_ANNOTATION = f"{GROUP}/devices"
"""On a node: its inventory."""
ASSIGNED_ANNOTATION = f"{GROUP}/assigned"
"""On a pod: the exact devices that it was given, as `<resource>=<uuid>,<uuid>`."""
FRACTION_ANNOTATION = f"{GROUP}/fraction"
"""On a pod: the part that it was given of its one device."""
MAIN_ANNOTATION = f"{GROUP}/main-containers"
"""On a pod: the containers that decide whether it has succeeded or failed."""
STOPPED_ANNOTATION = f"{GROUP}/helpers-stopped"
"""On an adopted pod that gpuyard marked as succeeded, since its main containers had."""
ADDRESS_LABEL = f"{GROUP}/addressed-by"
"""On a pod: the UID of the job whose Service gives it a name."""

TEAM_LABEL = f"{GROUP}/virtual-cluster"
"""On a Job or a pod: the team in whose queue it is."""
GANG_LABEL = f"{GROUP}/gang"
GANG_SIZE_ANNOTATION = f"{GROUP}/gang-size"
ADMISSION_GATE = f"{GROUP}/admission"
SEAT_ANNOTATION = f"{GROUP}/seat"
"""On a pod that gpuyard ungated: `<UID of the GpuJob>/<run>/<task>/<replica>`."""
ADMISSION_ANNOTATION = f"{GROUP}/admitted"
"""On a Job or the like that gpuyard unsuspended: `<UID of the GpuJob>/<run>`."""
RETRIES_ANNOTATION = f"{GROUP}/retries"
"""On such a Job: its own backoffLimit, and how many of its failed pods don't count against that."""
OF_JOB_ANNOTATION = f"{GROUP}/queued-with-job"
"""On their pods, which therefore don't queue by themselves: `true`, or `<kind>/<name>/<UID>/<task>`."""
KINDS_CONFIG_MAP = "gpuyard-kinds"
PROTECTION = {
    "karpenter.sh/do-not-disrupt": "true",
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
}
"""Annotations that keep node autoscalers from evicting a pod."""
PLACEHOLDER_CLASS = "gpuyard-placeholder"
PLACEHOLDER_LABEL = f"{GROUP}/placeholder"
"""On what asks an autoscaler for nodes: the flavor."""

IDENTITY_POLICY = "gpuyard-identity"
WORKSPACE_PATH = "/workspace"

SYSTEM_NAMESPACE = "gpuyard-system"
LEASE_SECONDS = 15
LEASE = "gpuyard"
ADDRESS_ANNOTATION = f"{GROUP}/address"
"""On the Lease: the leader's `host:port`."""
POD_ANNOTATION = f"{GROUP}/pod"
"""On the Lease: the leader's pod, if it runs in one."""

JOB_ENV = "GPUYARD_JOB"
TASK_ENV = "GPUYARD_TASK"
REPLICA_ENV = "GPUYARD_REPLICA"
ATTEMPT_ENV = "GPUYARD_ATTEMPT"
INDEX_ENV = "GPUYARD_INDEX"
DEADLINE_ENV = "GPUYARD_DEADLINE"
SERVICE_ENV = "GPUYARD_SERVICE"
FRACTION_ENV = "GPUYARD_GPU_FRACTION"
GPU_MEMORY_ENV = "GPUYARD_GPU_MEMORY"
VISIBLE_DEVICES_ENV = "NVIDIA_VISIBLE_DEVICES"

MAX_TASKS = 32
MAX_PODS = 5000
"""Of one job, over all its tasks."""
MAX_INDEXES = 50_000
MAX_INDEX = 999_999_999
MAX_DEPENDENCIES = 256
MAX_NAME = 63
"""Of a job, team, flavor or reservation, so that it fits in a label."""
MAX_TASK_NAME = 50
"""Leaves room for the replica in a host name."""
MAX_RULES = 1024
"""Tolerations, and terms and expressions of selectors, over all the templates of one job."""
MAX_PRIORITY = 1000
MAX_EXACT_GPUS = 2048
"""Of one job, whose status names each."""
MAX_CLAIMED_GPUS = 32
"""Of one pod under DRA: all that a ResourceClaim can hold."""
