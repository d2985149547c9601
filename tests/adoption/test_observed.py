"""What `--observe-only` charges to teams, without a cluster."""

from gpuyard.adoption.kinds import Workloads
from gpuyard.adoption.observed import Observed
from gpuyard.engine.model import Settings
from gpuyard.engine.record import Entitlement
from gpuyard.engine.scheduler import Scheduler
from gpuyard.intake.catalog import Catalog
from gpuyard.intake.pods import read_pod
from tests.adoption.test_workloads import stored
from tests.engine.builders import node
from tests.scenarios.adopting import marks
from tests.scenarios.stage import flavor, team
from tests.support.cluster import pod


def test_of_two_pods_made_in_one_second_the_first_keeps_the_quota():
    settings = Settings(observe_only=True)
    workloads, catalog, state = Workloads(), Catalog(settings), Scheduler(settings)
    observed = Observed(workloads, catalog, state)
    state.set_node(node("n", 8))
    state.set_flavor(catalog.set_flavor(flavor(nodeLabels={"model": "k80"})))
    state.set_team(catalog.set_team(team("a", 4)))
    for version, (name, gpus) in enumerate([("older", 4), ("newer", 2)], start=1):
        obj = stored(pod(name, gpus, node="n", labels=marks(virtual_cluster="a")), phase="Running")
        obj["metadata"] |= {"namespace": "default", "resourceVersion": str(version)}
        workloads.set_pod(f"default/{name}", obj)
        state.set_pod(read_pod(obj))
    state.settle(0)
    assert observed.account(()) == []
    state.settle(0)
    by_gpus = {state.spec(uid).tasks[0].gpus: state.record(uid).entitlement for uid in state.jobs}
    assert by_gpus == {4: Entitlement.IN_QUOTA, 2: Entitlement.BORROWED}
