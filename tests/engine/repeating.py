"""Histories in which jobs are queued again at their time limits, and failed ones are retried."""

from gpuyard.engine.record import Phase
from tests.engine.machine import Everything, Personal, Timed, rule


class Repeating:
    def vary(self, rng, owner, tasks, fields):
        super().vary(rng, owner, tasks, fields)
        fields["requeues"] = rng.random() < 0.4 and (fields["time_limit"] or 0) > 20

    @rule()
    def retry(self, rng):
        w = self.w
        if name := self.pick(rng, [name for name in w.specs if w[name].phase is Phase.FAILED]):
            before = w[name]
            w.edit(name, retry_token=str(rng.random()))
            assert w[name].finished_at in (None, w.now) and not w[name].failures
            assert set(before.attempts[-8:]) <= set(w[name].attempts)  # it may be moved at once


REPEATING = [type(kind.__name__, (Repeating, kind), {}) for kind in (Timed, Personal, Everything)]
