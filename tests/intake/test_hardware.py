"""Which flavor gets a node's GPUs, and what a moment without them changes."""

from gpuyard.engine.model import Settings
from gpuyard.engine.scheduler import Scheduler
from gpuyard.intake.catalog import Catalog
from gpuyard.intake.surroundings import Surroundings
from gpuyard.sandbox import gpu_node
from gpuyard.sandbox.devices import Cards, device_classes
from tests.controller.yard import manifest


def dra_node(**options):
    """A node of 8 cards with `nvidia.com/gpu: "0"`, which a Count flavor and a DRA flavor both match."""
    state = Scheduler()
    shown = Surroundings(state, Catalog(Settings()), lambda: None, **options)
    kinds = {"count": "Count", "dra": "DRA"}
    flavors = [manifest("ResourceFlavor", name, {"devices": {"assignment": kinds[name]}}) for name in kinds]
    published = Cards("n", 8).resource_slice(1)
    for obj in (*flavors, gpu_node("n", 0, resources={"nvidia.com/gpu": 0}), *device_classes(), published):
        shown.put(obj["kind"], obj)
    return state, lambda: shown.remove("ResourceSlice", published["metadata"]["name"])


def capacity(state, flavor):
    state.cycle(0)
    return state.flavor_report(flavor).capacity


def test_a_resource_of_zero_does_not_hide_a_nodes_devices():
    state, _ = dra_node()
    assert (capacity(state, "count"), capacity(state, "dra")) == (0, 8)


def test_devices_outlast_their_slices_for_a_while():
    for seconds, left in ((60, 8), (0, 0)):
        state, withdraw = dra_node(bridged_for=seconds)
        withdraw()
        assert capacity(state, "dra") == left
