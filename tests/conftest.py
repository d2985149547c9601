"""A real control plane for each pytest process, started by the first test that asks for it."""

import pytest

from gpuyard.sandbox import Sandbox
from tests.support.cluster import Cluster
from tests.support.rights import missing_rights
from tests.support.sweep import Sweep


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("sandbox"), audit=True) as running:
        yield running


@pytest.fixture(scope="session")
def sweep(sandbox):
    return Sweep(sandbox)


@pytest.fixture
def cluster(sandbox, sweep):
    """The full install's roles and policies, but no nodes and no operator. What a test does is undone."""
    handle = Cluster(sandbox)
    yield handle
    handle.stop_operators()
    if "kube-apiserver" not in sandbox.processes:
        sandbox.start_api_server()
    sweep.run()
    refused = missing_rights(sandbox, handle.writes("gpuyard"))
    assert not refused, "the operator needs these in manifests/operator/rights.yaml"
