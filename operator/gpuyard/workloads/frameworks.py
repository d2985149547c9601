"""The variables by which frameworks find a job's other pods, and keep to their part of a GPU.

torchrun takes each option `--x-y` from `PET_X_Y`. TensorFlow's cluster resolver reads `TF_CONFIG`.
"""

import json
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

from gpuyard.api import names
from gpuyard.engine.model import CARD, in_gpus

_MASTER_PORT, _RENDEZVOUS_PORT, _TENSORFLOW_PORT = 29500, 29400, 2222
_ELASTIC_RESTARTS = 100
_JAX_TAKES = 0.75
"""Of a whole card, by default. The rest is for CUDA's own context and libraries."""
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


def keeping_to(part: int, memory: int, stated: Container[str]) -> dict[str, str]:
    """Those that a container has not `stated` itself. JAX refuses to start with both of its two names.

    PyTorch takes only what it needs. Its own limit is left to the user, since older releases refuse the key.
    """
    env = {
        names.FRACTION_ENV: str(in_gpus(part)),
        **({names.GPU_MEMORY_ENV: str(memory)} if memory else {}),
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
        "CUPY_GPU_MEMORY_LIMIT": f"{100 * part / CARD:g}%",
    }
    if "XLA_CLIENT_MEM_FRACTION" not in stated:
        env["XLA_PYTHON_CLIENT_MEM_FRACTION"] = f"{_JAX_TAKES * part / CARD:g}"
    return {name: value for name, value in env.items() if name not in stated}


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
