"""Parts of a GPU, from what users and statuses say to the engine's thousandths."""

from collections.abc import Iterator
from decimal import Decimal, InvalidOperation

from gpuyard.api import job as api
from gpuyard.api.units import millis
from gpuyard.engine.model import CARD, Task

MIB = 2**20
"""Drivers give out a card's memory in these."""


def part_in(fraction: object) -> int:
    """0 for anything that is no part of one GPU."""
    try:
        part = Decimal(str(fraction)) * CARD
        return int(part) if 1 <= part <= CARD else 0
    except InvalidOperation:
        return 0


def memory_in(quantity: object) -> int:
    """In bytes, rounded up to what a driver gives out."""
    return 0 if quantity is None else -(-millis(quantity) // (1000 * MIB)) * MIB


def memory_of(part: int, card: int) -> int:
    """The bytes that a part has of a card with so many. Those of parts that fit on a card fit too."""
    return card * part // CARD // MIB * MIB


def faults(written: api.Task, task: Task) -> Iterator[str]:
    """As `field: problem`."""
    field = "gpuFraction" if written.gpu_memory is None else "gpuMemory"
    if written.gpu_memory is not None and millis(written.gpu_memory) < 1000 * MIB:
        yield f"gpuMemory: {written.gpu_memory} is less than 1Mi; give a unit, as in 10Gi"
    if (task.part or task.gpu_memory) and task.gpus != 1:
        yield f"{field}: this is a part of one GPU, so the template must ask for exactly one, not {task.gpus}"
