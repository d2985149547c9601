"""Parts of a card, from what users write to what a driver is asked for."""

import pytest

from gpuyard.intake import dra
from gpuyard.intake.device_classes import DeviceClass
from gpuyard.intake.fractions import MIB, memory_in, memory_of, part_in
from gpuyard.sandbox.devices import Cards, device_classes


@pytest.mark.parametrize(
    ("written", "part"),
    [
        (0.29, 290),
        (0.57, 570),
        (1, 1000),
        (1 / 3, 333),
        ("0.001", 1),
        (0.0009, 0),
        (1.5, 0),
        ("NaN", 0),
        ("", 0),
    ],
)
def test_a_fraction_is_read_as_the_decimal_that_was_written(written, part):
    assert part_in(written) == part


def test_memory_is_rounded_up_to_what_a_driver_gives_out():
    assert [memory_in(size) // MIB for size in ("10Gi", "1G", MIB + 1)] == [10240, 954, 2]


@pytest.mark.parametrize("card", [15360, 23028, 46068, 81559])
def test_the_memory_of_parts_that_fill_a_card_fits_on_it(card):
    for part in range(1, 1000):
        assert memory_of(part, card * MIB) + memory_of(1000 - part, card * MIB) <= card * MIB


def divisible(published, version="v1.35.0-gke.1"):
    class_ = DeviceClass(next(c for c in device_classes() if c["metadata"]["name"] == "gpu.nvidia.com"))
    told_apart = dra.tells_cards_apart({"status": {"nodeInfo": {"kubeletVersion": version}}})
    devices = dra.offered(dra.read_slice(published).devices, class_, "nvidia.com/gpu", told_apart)
    return [device.divisible for device in devices]


@pytest.mark.parametrize(("version", "shared"), [("v1.34.13", False), ("", False), ("v1.35.0-gke.1", True)])
def test_cards_in_one_slice_are_shared_only_from_kubernetes_1_35(version, shared):
    assert divisible(Cards("n", 2, shared=True).resource_slice(), version) == [shared] * 2


@pytest.mark.parametrize(
    "capacity",
    [
        {"shares": {"value": "4"}},
        {"memory": {"value": "80Gi", "requestPolicy": {"validValues": ["40Gi", "80Gi"]}}},
        {"memory": {"value": "80Gi", "requestPolicy": {"validRange": {"min": "1Gi", "step": "1Gi"}}}},
        {"memory": {"value": "much"}},
    ],
)
def test_a_card_is_not_shared_if_its_driver_would_refuse_parts_that_fit(capacity):
    published = Cards("n", 1, shared=True).resource_slice()
    published["spec"]["devices"][0]["capacity"] |= capacity
    assert divisible(published) == [False]
