"""The same as `engine`, with up to 50,000 pods of other schedulers and a volume for every job."""

from collections.abc import Iterator
from typing import Any

from benchmarks.engine import Load, measure
from benchmarks.figures import Figure, Options
from benchmarks.synthetic import ZONES
from gpuyard.engine.matching import NAME
from gpuyard.engine.model import Pod, PodPhase, Requirement, Tie, Ties, Volume

OTHER_PODS, ON_A_NODE = 50_000, 100


def run(options: Options) -> Iterator[Figure]:
    return measure(options, Crowded)


class Crowded(Load):
    def furnish(self, nodes: int) -> None:
        """One in ten keeps away from its nine fellow replicas."""
        for number in range(min(OTHER_PODS, ON_A_NODE * nodes)):
            app = f"app-{number // 10}"
            ties = Ties((app,), (Tie(app, NAME),)) if number % 100 < 10 else None
            where, requests = f"n{number % nodes}", (("pods", 1),)
            pod = Pod(f"other/{number}", where, requests, phase=PodPhase.RUNNING, ready=True, ties=ties)
            self.cluster.state.set_pod(pod)

    def work(self) -> tuple[None, dict[str, Any]]:
        zone = Requirement("zone", "In", (f"z{self.cluster.random.randrange(ZONES)}",))
        return None, {
            "ties": Ties(volumes=(Volume(f"the claim of job {self.cluster.submitted}", ((zone,),)),))
        }
