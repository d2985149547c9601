"""`gpuyard sandbox up` and `down` as a user runs them, and that no process is ever left behind."""

import os
import re
import signal
import subprocess
import sys
import time

import pytest

from gpuyard.sandbox.binaries import PROGRAMS, find_binaries

COMMAND = [sys.executable, "-m", "gpuyard", "sandbox"]


def gpuyard_sandbox(*args):
    return subprocess.run([*COMMAND, *args], capture_output=True, text=True, timeout=200)


def processes(home):
    table = subprocess.check_output(["ps", "-A", "-ww", "-o", "args"], text=True)
    return [line for line in table.splitlines() if str(home / "cache") in line]


def eventually(predicate):
    deadline = time.monotonic() + 60
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.fixture
def home(tmp_path, monkeypatch):
    (tmp_path / "assets").mkdir()
    for name, path in find_binaries().items():
        (tmp_path / "assets" / name).symlink_to(path)
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path / "assets"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "mine"))
    yield tmp_path
    gpuyard_sandbox("down")


def test_kubebuilder_assets_are_used_in_place_of_a_download(home):
    assert find_binaries() == {name: home / "assets" / name for name in PROGRAMS}
    assert not (home / "cache").exists()


def test_up_leaves_a_usable_cluster_and_down_removes_it(home):
    up = gpuyard_sandbox("up", "--nodes", "2", "--gpus", "3")
    assert up.returncode == 0, up.stderr
    script = f"""{up.stdout}
        export KUBECACHEDIR={home}/kubectl
        kubectl get nodes -o jsonpath='{{.items[*].status.allocatable.nvidia\\.com/gpu}}'
        kubectl get gpujobs -n gpuyard-system"""
    assert subprocess.check_output(["sh", "-ec", script], text=True) == "3 3"
    as_operator = re.search("gpuyard run (--kubeconfig .*)", up.stdout)[1]
    script = f"""{up.stdout}
        export KUBECACHEDIR={home}/kubectl
        kubectl {as_operator} auth can-i create pods
        kubectl {as_operator} auth can-i get secrets"""
    assert subprocess.run(["sh", "-c", script], capture_output=True, text=True).stdout == "yes\nno\n"
    again = gpuyard_sandbox("up")
    assert (again.returncode, "already running" in again.stderr) == (1, True)
    assert len(processes(home)) == 5
    assert "Stopped" in gpuyard_sandbox("down").stdout
    assert processes(home) == []
    assert "not running" in gpuyard_sandbox("down").stdout
    assert not (home / "mine").exists()


def test_a_program_that_fails_is_reported_and_the_others_are_stopped(home):
    broken = home / "assets" / "kube-apiserver"
    broken.unlink()
    broken.write_text("#!/bin/sh\necho unknown flag; exit 3\n")
    broken.chmod(0o755)
    up = gpuyard_sandbox("up")
    assert up.returncode == 1
    assert up.stderr.splitlines()[-1].startswith("error: kube-apiserver exited with code 3: unknown flag")
    assert processes(home) == []


@pytest.mark.parametrize("how", ["ctrl-c", "supervisor killed"])
def test_an_interrupted_start_leaves_no_process(home, how):
    def default_sigint():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it

    with subprocess.Popen([*COMMAND, "up"], preexec_fn=default_sigint) as up:
        eventually(lambda: len(processes(home)) >= 2)
        if how == "ctrl-c":
            up.send_signal(signal.SIGINT)
        else:
            os.kill(int((home / "cache/gpuyard/sandboxes/default/pid").read_text()), signal.SIGKILL)
    assert up.returncode != 0
    eventually(lambda: processes(home) == [])


def test_a_name_that_is_a_path_is_refused(home):
    assert "error: --name '../x' must be" in gpuyard_sandbox("down", "--name", "../x").stderr
