"""Which flavor gets a node's GPUs, and what a moment without them changes."""

from gpuyard.controller.reading.hardware import Hardware
from gpuyard.engine.model import Settings
from gpuyard.engine.scheduler import Scheduler
from gpuyard.intake.catalog import Catalog
from gpuyard.sandbox import gpu_node
from gpuyard.sandbox.devices import Cards, device_classes
from tests.controller.yard import manifest


def dra_node(**options):
    """A node of 8 cards with `nvidia.com/gpu: "0"`, which a Count flavor and a DRA flavor both match."""
    state, catalog = Scheduler(), Catalog(Settings())
    for name, assignment in (("count", "Count"), ("dra", "DRA")):
        state.set_flavor(
            catalog.set_flavor(manifest("ResourceFlavor", name, {"devices": {"assignment": assignment}}))
        )
    hardware = Hardware(state, catalog, lambda: None, **options)
    feeds = {feed.resource.kind: feed for feed in (hardware.nodes, *hardware.dra_feeds)}
    published = Cards("n", 8).resource_slice(1)
    for obj in (gpu_node("n", 0, resources={"nvidia.com/gpu": 0}), *device_classes(), published):
        obj["metadata"]["resourceVersion"] = "1"
        feeds[obj["kind"]].observe(obj)
    return state, lambda: feeds["ResourceSlice"].forget(published)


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
