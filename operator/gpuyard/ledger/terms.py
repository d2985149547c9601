"""The names in the ledger's questions and answers. Quick to import."""

ACTIONS = ("Allocate", "Release", "Evict", "Move", "Promote", "Demote")
GROUPS = ("team", "person", "flavor")
MORE_GROUPS = ("department", "namespace", "job")
LABEL = "label:"
FIGURES = ("gpu_hours", "in_quota", "borrowed", "reserved_idle", "lost_to_eviction", "idle", "cost")
HISTORY = (
    *("time", "action", "team", "person", "job", "job_uid", "run", "node", "flavor", "gpus", "devices"),
    *("entitlement", "reservation", "priority", "reason", "for_job", "message", "estimated"),
)


class BadQuestion(Exception):
    """A parameter makes no sense. The text begins with its name."""
