"""`gpuyard inventory` gives what the operator reads, from listings as people save them."""

import json
import subprocess
import sys

import pytest

from gpuyard.cli.inventory import Strategy, annotation
from gpuyard.engine.model import Device
from gpuyard.intake.errors import Invalid
from gpuyard.intake.inventory import read_inventory

LISTING = """GPU 0: NVIDIA A100-SXM4-80GB (UUID: GPU-aa)
  MIG 1g.10gb+me  Device  0: (UUID: MIG-a0)
  MIG 3g.40gb     Device  1: (UUID: MIG-a1)
GPU 1: NVIDIA A100-SXM4-80GB (UUID: GPU-bb)
"""


def command(data, *flags):
    line = [sys.executable, "-m", "gpuyard", "inventory", *flags]
    return subprocess.run(line, input=data, capture_output=True, check=False)


def test_a_cut_card_is_offered_as_its_slices_and_a_whole_one_as_itself():
    assert read_inventory(annotation(LISTING, Strategy.MIXED, ["1, 0"])) == (
        Device("MIG-a0", "nvidia.com/mig-1g.10gb.me", "0", "GPU-aa", "group0"),
        Device("MIG-a1", "nvidia.com/mig-3g.40gb", "0", "GPU-aa", "group0"),
        Device("GPU-bb", "nvidia.com/gpu", "1", "", "group0"),
    )


def test_the_single_strategy_calls_slices_gpus_and_needs_them_alike():
    alike = "\n".join(LISTING.replace("1g.10gb+me", "3g.40gb").splitlines()[:3])
    assert [d.resource for d in read_inventory(annotation(alike, Strategy.SINGLE, []))] == [
        "nvidia.com/gpu"
    ] * 2
    with pytest.raises(Invalid, match="of one kind"):
        annotation(LISTING, Strategy.SINGLE, [])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_pasted_windows_file_reads_like_a_clean_one(encoding):
    pasted = f"lab:~$ nvidia-smi -L\n\n{LISTING}# the end\n".replace("\n", " \r\n")
    patch = json.loads(command(pasted.encode(encoding), "-o", "patch").stdout)
    assert patch == {
        "metadata": {"annotations": {"gpuyard.io/devices": annotation(LISTING, Strategy.MIXED, [])}}
    }


@pytest.mark.parametrize(
    ("listing", "groups", "words"),
    [
        ("", [], "lists no GPU"),
        (LISTING[:-4], [], "line 4: expected"),
        (LISTING + "Unable to determine the device handle for gpu 2", [], "line 5"),
        (LISTING * 2, [], "GPU 0 is listed again"),
        (LISTING.partition("\n")[2], [], "before the line of its GPU"),
        (LISTING.replace("MIG-a1", "MIG-a0"), [], "MIG-a0 is listed 2 times"),
        (LISTING, ["0,2"], "no card '2'"),
        (LISTING, ["0,1", "1"], "in a group already"),
    ],
)
def test_a_bad_listing_is_refused_with_its_cause(listing, groups, words):
    with pytest.raises(Invalid, match=words):
        annotation(listing, Strategy.MIXED, groups)


def test_a_failure_is_one_line_and_prints_no_inventory():
    done = command(b"No devices were found\n")
    assert (done.returncode, done.stdout, done.stderr.count(b"\n")) == (1, b"", 1)


@pytest.mark.parametrize(
    "memories",
    [
        "uuid, memory.total [MiB]\nGPU-aa, [N/A]\nGPU-bb, 81920 MiB\n",
        "GPU-bb, 81920\n",
        "1;gpu-bb;81920 MiB\n",
    ],
)
def test_it_learns_each_whole_cards_memory(memories):
    devices = read_inventory(annotation(LISTING + memories, Strategy.MIXED, []))
    assert [device.memory for device in devices] == [0, 0, 80 * 2**30]


def test_the_memory_of_a_card_that_is_not_listed_is_refused():
    with pytest.raises(Invalid, match="line 5: GPU-cc has a memory"):
        annotation(LISTING + "GPU-cc, 81920 MiB", Strategy.MIXED, [])
