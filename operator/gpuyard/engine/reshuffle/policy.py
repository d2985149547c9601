"""What tells one way of making room from another. `room.make_room` does the rest for all of them."""

from collections.abc import Sequence

from gpuyard.engine.cluster.jobs import Unit
from gpuyard.engine.cluster.state import Asked, State
from gpuyard.engine.cluster.wakeups import Wait
from gpuyard.engine.placing.request import PodSet

Waiting = list[tuple[list[Unit], list[PodSet]]]
"""Groups of equal waiting units, each with the flavors that it would use."""


class Policy(Asked):
    reservation = ""
    """The name of the reservation that room is made for, if it is not for a unit."""
    forced = False
    """No disruption budget stands in its way."""
    to_borrowers = ""
    """What victims who were borrowing already are told, if not `why`."""

    def __init__(self, state: State, unit: Unit, in_quota: bool) -> None:
        super().__init__(unit, unit.job.team, in_quota)
        self.state, self.unit = state, unit
        self.waiting: Waiting = []
        """What the solver is asked to start. If `propose` leaves this empty, greedy's plan stands."""
        self.running: list[Unit] = []
        """What the solver was told that it may stop or move."""
        self.outdated_by: list[Wait] = []
        """For each time in a row that the solver was asked, what would outdate its answer."""

    def may_stop(self, other: Unit, chosen: Sequence[Unit] = ()) -> bool:
        """Whether that unit may be stopped, as well as those."""
        return False

    def may_move(self, other: Unit) -> bool:
        return False

    def budgets(self) -> dict[str, int]:
        """How much the solver may take in all, by the names of `question._uses`."""
        return {}

    def propose(self) -> bool:
        """Leave greedy's plan in the what-if, if there is one."""
        raise NotImplementedError

    def accepts(self, started: list[Unit]) -> bool:
        """Whether the what-if, in which those start, is good enough. The solver's plan is asked this too."""
        return True

    def why(self, winner: Unit) -> str:
        """What the victims are told."""
        raise NotImplementedError
