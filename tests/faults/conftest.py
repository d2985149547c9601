"""An operator that reaches the API server through a proxy, and whose parts can be broken from outside."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.controller.proxy import Proxy
from tests.support.operator import Operator


@pytest.fixture
def proxy(cluster, tmp_path):
    with Proxy(cluster.sandbox, tmp_path) as running:
        yield running


@pytest.fixture
def sabotage(cluster, tmp_path, monkeypatch):
    """`with sabotage("hang-the-solver"):`. The folder of that name has the orders that there are."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent / "sabotage"), prepend=os.pathsep)
    monkeypatch.setenv("SABOTAGE", str(tmp_path))

    @contextmanager
    def order(name):
        (tmp_path / name).touch()
        yield
        (tmp_path / name).unlink()

    return order


@pytest.fixture
def operator(cluster, proxy, sabotage):
    """Not started yet. The test fails if it logs an error, other than that etcd was restored."""
    yield from _breakable(cluster, proxy, "breakable-operator")


@pytest.fixture
def second_replica(cluster, proxy, sabotage):
    yield from _breakable(cluster, proxy, "breakable-replica")


def _breakable(cluster, proxy, name):
    process = Operator(cluster.sandbox, name)
    process.kubeconfig = proxy.kubeconfig
    process.begin_test()
    yield process
    process.kill()
    print(*process.log().splitlines()[-25:], sep="\n")
    assert not [
        e for e in process.entries(level="error") if "etcd was restored" not in e.get("exception", "")
    ]
