"""Each file of tests gets a cluster of real nodes, which its tests share. See docs/nodes.md."""

from pathlib import Path

import pytest

from tests.nodes.fixture import real_cluster
from tests.nodes.jobs import RealYard


def pytest_collection_modifyitems(items):
    """The first test of a run also fetches programs and builds the image."""
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.timeout(900))


@pytest.fixture(scope="module")
def cluster():
    """Three nodes of 8 GPUs, with the CRDs but no operator."""
    with real_cluster() as running:
        yield running


@pytest.fixture(scope="module")
def yard(cluster):
    return RealYard(cluster)
