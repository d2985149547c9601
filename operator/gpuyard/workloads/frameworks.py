"""The variables by which the pods of a PyTorch or TensorFlow job find each other.

torchrun takes each option `--x-y` from `PET_X_Y`. TensorFlow's cluster resolver reads `TF_CONFIG`.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass

_MASTER_PORT, _RENDEZVOUS_PORT, _TENSORFLOW_PORT = 29500, 29400, 2222
_ELASTIC_RESTARTS = 100
_HOST_PATIENCE = 900
"""Seconds that an elastic pod waits for the first one, which may still be pulling its image. It is what a job
of fixed size waits; the c10d rendezvous would give up after 60."""
_SHUTDOWN_PATIENCE = 600
"""torchrun would kill its workers 30 s after SIGTERM, in mid-checkpoint, whatever the pod's grace period."""


@dataclass(frozen=True, slots=True)
class Role:
    """A task, as a framework sees it."""

    name: str
    replicas: int
    minimum: int


@dataclass(frozen=True, slots=True)
class Member:
    """One pod among its peers."""

    roles: Sequence[Role]
    task: str
    replica: int
    gpus: int
    address: Callable[[str, int], str]
    """A task and a replica's host name."""
    gathering: str
    """The same for all pods of one attempt, and for no others."""


def framework_env(framework: str | None, member: Member) -> dict[str, str]:
    if framework == "PyTorch":
        return _pytorch(member)
    if framework == "TensorFlow":
        return _tensorflow(member)
    return {}


def _pytorch(member: Member) -> dict[str, str]:
    """Ranks follow the order of the tasks, except that one named `master` comes first."""
    roles = sorted(member.roles, key=lambda role: role.name != "master")
    position = [role.name for role in roles].index(member.task)
    rank = sum(role.replicas for role in roles[:position]) + member.replica
    fewest, most = sum(role.minimum for role in roles), sum(role.replicas for role in roles)
    master = member.address(roles[0].name, 0)
    env = {
        "MASTER_ADDR": master,
        "MASTER_PORT": str(_MASTER_PORT),
        "PET_NPROC_PER_NODE": str(max(member.gpus, 1)),
        "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(_SHUTDOWN_PATIENCE),
    }
    if fewest == most:
        return env | {
            "PET_NNODES": str(most),
            "PET_NODE_RANK": str(rank),
            "PET_MASTER_ADDR": master,
            "PET_MASTER_PORT": str(_MASTER_PORT),
        }
    # Ranks are dealt out at each rendezvous. When a replica is evicted, its peers fail and must meet again.
    return env | {
        "PET_NNODES": f"{fewest}:{most}",
        "PET_RDZV_BACKEND": "c10d",
        "PET_RDZV_ENDPOINT": f"{master}:{_RENDEZVOUS_PORT}",
        "PET_RDZV_ID": member.gathering,
        "PET_RDZV_CONF": f"is_host={int(rank == 0)},read_timeout={_HOST_PATIENCE}",
        "PET_MAX_RESTARTS": str(_ELASTIC_RESTARTS),
        # The shared store's address is handed out only in the first round, so a later replica never gets it.
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    }


def _tensorflow(member: Member) -> dict[str, str]:
    """The task's name is its type. An evaluator is no part of the cluster, so nobody waits for it."""
    cluster = {
        role.name: [f"{member.address(role.name, n)}:{_TENSORFLOW_PORT}" for n in range(role.replicas)]
        for role in member.roles
        if role.name != "evaluator"
    }
    config = {"cluster": cluster, "task": {"type": member.task, "index": member.replica}}
    return {"TF_CONFIG": json.dumps(config, separators=(",", ":"))}
