"""`gpuyard run` as a process: its settings, its health checks and its exits."""

import inspect
import json
import os
import subprocess
import sys

import pytest
import yaml

from gpuyard.cli.run import run
from gpuyard.controller.leading.leadership import LeaderClient, NotLeader
from gpuyard.kube import load_config, resources
from gpuyard.settings import OperatorSettings


def failure(kubeconfig, *flags, **env):
    command = [sys.executable, "-m", "gpuyard", "run", "--kubeconfig", str(kubeconfig), *flags]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    return line


def test_every_setting_has_a_flag():
    assert set(inspect.signature(run).parameters) == set(OperatorSettings.model_fields)


def test_a_flag_beats_its_variable_and_both_reach_the_engine(monkeypatch):
    monkeypatch.setenv("GPUYARD_PORTABILITY", "0.9")
    monkeypatch.setenv("GPUYARD_NODE_LOST_TIMEOUT", "1h30m")
    settings = OperatorSettings(portability="0.1")
    assert (settings.engine().portability, settings.engine().node_lost_timeout) == (0.1, 5400)
    assert settings.address[0] == "127.0.0.1"


@pytest.mark.parametrize(
    ("flags", "env", "named"),
    [
        (["--listen", "8080"], {}, "HOST:PORT"),
        (["--portability", "2"], {}, "--portability"),
        ([], {"GPUYARD_NODE_LOST_TIMEOUT": "5 minutes"}, "GPUYARD_NODE_LOST_TIMEOUT"),
        ([], {}, "does not exist"),
    ],
)
def test_a_bad_setting_is_one_line(tmp_path, flags, env, named):
    assert named in failure(tmp_path / "none", *flags, **env)


def test_missing_crds_are_one_line(cluster):
    cluster.delete("CustomResourceDefinition", "virtualclusters.gpuyard.io")
    cluster.wait(lambda: not cluster.find("CustomResourceDefinition", "virtualclusters.gpuyard.io"))
    line = failure(cluster.kubeconfig, "--listen", "127.0.0.1:0")
    assert "VirtualCluster" in line and "kubectl apply -f crds/" in line


def test_missing_rights_are_one_line(cluster):
    assert "cannot list" in failure(cluster.sandbox.user_kubeconfig("nobody"), "--listen", "127.0.0.1:0")


def test_a_server_with_another_certificate_is_one_line(cluster, tmp_path):
    kubeconfig = yaml.safe_load(cluster.kubeconfig.read_text())
    kubeconfig["clusters"][0]["cluster"] = {"server": cluster.sandbox.server}
    (tmp_path / "config").write_text(yaml.safe_dump(kubeconfig))
    assert "certificate" in failure(tmp_path / "config", "--listen", "127.0.0.1:0")


def test_started_while_the_api_server_is_down_it_waits_for_it(cluster):
    cluster.sandbox.stop_api_server()
    cluster.start_operator()
    cluster.wait(lambda: "waiting for the API server" in cluster.operator_log())
    cluster.sandbox.start_api_server()
    cluster.wait(lambda: '"event": "scheduling"' in cluster.operator_log(), timeout=60)


def test_without_the_leadership_it_reads_but_does_not_write(cluster):
    class Regained:
        """A lease that another replica has held since the client was made."""

        tenure = 1

        async def acquire(self):
            self.tenure = 3

    async def read_then_write():
        async with LeaderClient(load_config(cluster.kubeconfig), Regained()) as kube:
            assert await kube.list(resources.NAMESPACES)
            await kube.create(resources.CONFIG_MAPS, {"metadata": {"name": "x"}}, "default")

    with pytest.raises(NotLeader):
        cluster.sandbox.call(read_then_write())
    assert not cluster.find("ConfigMap", "x")


def test_it_answers_health_checks_logs_json_and_exits_cleanly(operator, yard):
    yard.set_up()
    yard.run("train")
    assert operator.get("/healthz") == operator.get("/readyz") == (200, "ok\n")

    assert operator.stop() == 0
    assert [json.loads(line)["event"] for line in operator.log().splitlines()][-2:] == ["decision", "stopped"]
    assert yard.pods("train")[0]["status"]["phase"] == "Running"
