"""What one pass over a team's queue has found, so that lines which ask for no less need no try."""

from collections.abc import Hashable
from copy import copy
from math import inf
from operator import ge

from gpuyard.engine.cluster.misses import Cause, Miss
from gpuyard.engine.cluster.state import State
from gpuyard.engine.cluster.teams import EqualJobs
from gpuyard.engine.cluster.wakeups import (
    AGED,
    HARDWARE,
    LABELS,
    NODES,
    OWNED,
    PLACED,
    ROOM,
    TeamTopics,
    Wait,
)


class Refusals:
    def __init__(self, state: State, in_quota: bool) -> None:
        self._state, self._in_quota = state, in_quota
        self._found: dict[Hashable, list[tuple[Miss, EqualJobs]]] = {}

    def known(self, line: EqualJobs) -> Miss | None:
        """The refusal of a line before it in the queue that holds for this one too."""
        state = self._state
        for miss, other in self._found.get(self._key(line), ()):
            if (
                (miss.any_size or all(map(ge, line.amounts, other.amounts)))
                and (not miss.tied or line.ties == other.ties)
                and (miss.ending == -inf or line.head.end(state.now) >= miss.ending)
                and not state.wakeups.over(miss.wait)
            ):
                return copy(miss) if line.capped or other.capped else miss
        return None

    def learn(self, line: EqualJobs, miss: Miss) -> Miss:
        """If it is the refusal that the line had before, it stands anew for all the lines that share it."""
        old = line.quota_miss if self._in_quota else line.borrow_miss
        self.stand(line, miss)
        same = old and old.wait and not self._state.wakeups.over(Wait(old.wait.since, (HARDWARE,)))
        if old and same and miss.any_size and miss == old:
            old.wait, miss = miss.wait, old
        self._found.setdefault(self._key(line), []).append((miss, line))
        return miss

    def stand(self, line: EqualJobs, miss: Miss) -> Miss:
        """Name what would lift it."""
        team = line.team.topics
        of_quota = self._in_quota and not line.capped and not miss.watches and miss.by_gpus
        topics = [team.quota if of_quota and miss.cause is not Cause.BORROW_LIMIT else team.caps]
        if of_quota and not line.may_own:
            topics.clear()
        if team.above and not (of_quota and miss.cause is Cause.QUOTA and len(line.pools) == 1):
            topics += [*team.above, HARDWARE]
        if line.never or (line.may_own and not line.eligible):
            topics.append(HARDWARE)
        moves_anywhere = miss.by_moves and miss.cause is not Cause.CELLS
        if miss.watches or moves_anywhere or (line.choosy and miss.cause is Cause.BORROW_LIMIT):
            topics += [NODES, LABELS] if line.choosy else [NODES]
        elif miss.by_labels:  # Any other change to a node of its team's cells gives the team quota back.
            topics.append(LABELS)
        if line.shares and any(shape.task.gpu_memory for shape, _ in line.kind):
            topics.append(NODES)  # A card's size decides its part.
        topics += [TeamTopics.of(name).quota for name in sorted(miss.rivals)]
        if miss.by_moves:
            topics += [AGED, team.later]
        if miss.watches:
            topics.append(OWNED if self._in_quota and not line.head.job.record.unbindable else ROOM)
        may_get_moves = miss.cause is Cause.CLAIM and not line.may_borrow  # once it meets the claim no more
        if miss.minds_a_claim or ((may_get_moves or not miss.by_gpus) and miss.pool and miss.pool.small):
            # A greedy search may fare better with less room, or with other victims, and a restart tries it.
            topics += [PLACED, ROOM] if miss.by_moves else [PLACED]
        elif self._in_quota and miss.outside and not all(shape.gpus for shape, _ in line.kind):
            topics.append(PLACED)  # A teammate may bind a cell, in which its pods without GPUs have room.
        miss.wait = self._state.wakeups.wait(*topics)
        return miss

    def note(self, line: EqualJobs, miss: Miss) -> None:
        old = line.quota_miss if self._in_quota else line.borrow_miss
        if old is None or old.cause is not miss.cause or old.claim is not miss.claim:
            self._state.words.retried[line] = None
        if self._in_quota:
            line.quota_miss, topics = miss, miss.wait.topics if miss.wait else ()
            line.lacks_only_quota = miss.cause is Cause.QUOTA and topics in ((), (line.team.topics.quota,))
        else:
            line.borrow_miss = miss
            line.team.note_lack(line)

    def _key(self, line: EqualJobs) -> Hashable:
        claims = self._state.claims.values() if line.team.reserves else ()
        return line.likeness, *(claim.serves(line.head.job.spec, "") for claim in claims)
