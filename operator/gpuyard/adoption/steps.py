"""What the controller does for a workload of any kind, while it makes that match one stored record."""

from typing import Protocol

from gpuyard.adoption.members import Member
from gpuyard.engine.record import Reason, Record, Run, Spot
from gpuyard.intake.lenient import Json


class Steps(Protocol):
    """Each may be repeated. After an ApiError all is tried again; Refused sends the job back to the queue."""

    uid: str
    """Of the stand-in."""
    record: Record
    run: Run | None
    """The gang's, if it is admitted."""

    async def patch(self, change: Json, part: str | None = None, of: Json | None = None) -> None:
        """Patch the workload's own object, or else `of`, unless it has changed since it was read."""

    async def admit(self) -> None:
        """Call it before a controller is let loose to make the gang's pods."""

    async def delete(self, pods: list[Member]) -> None: ...

    async def fill(self, vacant: list[Spot]) -> bool:
        """Pin and ungate waiting pods, at first all or none unless they come piecemeal. False if too few."""

    def knows(self, stand_in: str) -> bool: ...

    def may_replace(self) -> bool:
        """Whether the next pod may take a vacant spot. If not, the engine is about to say where it goes."""

    def release(self, spots: list[Spot]) -> None:
        """These get no further pod."""

    def requeue(self, reason: Reason, message: str) -> None:
        """The run, if there is one, can't go on."""

    def finish(self, succeeded: bool, message: str) -> None: ...

    def tell(self, reason: str, message: str, *, warning: bool = False) -> None:
        """In an Event on the workload."""

    def tell_stop(self) -> None: ...
