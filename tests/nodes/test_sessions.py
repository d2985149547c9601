"""Terminals, and the logs of attempts that were stopped, on real kubelets."""

import fcntl
import os
import pty
import re
import select
import signal
import struct
import subprocess
import sys
import termios
from contextlib import contextmanager

import pytest

from tests.nodes.fixture import BUSYBOX
from tests.nodes.jobs import container, task

TALKS = "seq 1 2000; trap 'sleep 1; echo last words $GPUYARD_ATTEMPT; exit 0' TERM; sleep infinity & wait"


@pytest.fixture(scope="module", autouse=True)
def installed(cluster, yard):
    cluster.install(image=False)
    yard.set_up(a=24, guests=0)


@pytest.fixture(autouse=True)
def cleared(cluster):
    yield
    cluster.kubectl("delete", "gpujobs", "--all")
    cluster.wait(lambda: not cluster.list("Pod", "default"), timeout=90)


def start(cluster, *args, **options):
    with cluster.network():
        return subprocess.Popen(
            [sys.executable, "-m", "gpuyard", "--kubeconfig", cluster.kubeconfig, *args], **options
        )


class Terminal:
    def __init__(self, cluster, end, process):
        self._cluster, self.end, self.process, self.text = cluster, end, process, ""

    def type(self, text):
        os.write(self.end, text.encode())

    def shows(self, pattern):
        def shown():
            while select.select([self.end], [], [], 0)[0]:
                self.text += os.read(self.end, 4096).decode(errors="replace")
            found = re.search(pattern, self.text)
            assert found, self.text
            self.text = self.text[found.end() :]
            return found

        return self._cluster.wait(shown, timeout=90)


@contextmanager
def terminal(cluster, *args):
    ours, theirs = pty.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 30, 100, 0, 0))
    process = start(cluster, *args, stdin=theirs, stdout=theirs, stderr=theirs)
    try:
        yield Terminal(cluster, ours, process)
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)


def shell(cluster, *flags):
    return terminal(cluster, "shell", "-g", "1", "-i", BUSYBOX, "-p", "a", *flags)


def test_a_shell_says_why_it_waits_gives_a_terminal_and_frees_its_gpu(cluster, yard):
    yard.run("full", task(container(gpus=8), replicas=3))
    with shell(cluster) as one:
        before = termios.tcgetattr(one.end)
        one.shows("team a uses 24 of its quota")
        cluster.delete("GpuJob", "full")
        one.shows("# ")
        one.type("echo gpu=$NVIDIA_VISIBLE_DEVICES; stty size\n")
        one.shows(r"gpu=\w\S*\s+30 100")
        fcntl.ioctl(one.end, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
        one.process.send_signal(signal.SIGWINCH)
        one.type("until stty size | grep 120; do sleep 0.1; done\n")
        one.shows("40 120")
        one.type("head -c 100000000 /dev/zero > /dev/shm/batch && echo room$?; sleep 1000\n")
        one.shows("room0")
        one.type("\x03")
        one.shows("# ")
        one.type("exit 7\n")
        assert one.process.wait(60) == 7 and termios.tcgetattr(one.end) == before
        assert not cluster.list("GpuJob")


@pytest.mark.parametrize("how", [signal.SIGHUP, signal.SIGKILL, signal.SIGSTOP])
def test_a_shell_that_loses_its_terminal_frees_its_gpu(cluster, how):
    with shell(cluster, "--linger", "8s") as one:
        one.shows("# ")
        renewed = lambda: cluster.list("GpuJob")[0]["metadata"]["annotations"]["gpuyard.io/keep-alive"]  # noqa: E731
        cluster.wait(lambda: how is not signal.SIGSTOP or int(renewed().partition("/")[2]) > 4)
        one.process.send_signal(how)
        cluster.wait(lambda: not cluster.list("GpuJob") and not cluster.list("Pod", "default"), timeout=60)


def test_exec_runs_a_command_in_a_replica_with_its_input_and_exit_code(cluster, yard):
    yard.run("pair", task(replicas=2))
    script = "echo $GPUYARD_REPLICA; wc -c; echo oh >&2; exit 3"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = start(cluster, "exec", "pair", "-r", "1", "--", "sh", "-c", script, **pipes)
    assert (
        process.communicate(b"\xff" * 1_000_000, 60) == (b"1\n1000000\n", b"oh\n") and process.returncode == 3
    )
    assert "pyhton" in cluster.gpuyard("exec", "pair", "--", "pyhton", fails=True)


def test_the_log_outlasts_an_eviction_a_time_limit_and_a_peers_failure(cluster, yard):
    fails = "until [ -e /tmp/fail ]; do sleep 0.2; done; echo out of memory; exit 1"
    peers = task(container(TALKS, gpus=1), name="master"), task(container(fails, gpus=1))
    yard.run("guest", task(container(TALKS, gpus=8)), team="guests")
    yard.run("timed", task(container(TALKS, gpus=1)), timeLimit="1h")
    yard.run("peers", *peers)
    for name in ("guest", "timed", "peers"):
        cluster.wait(lambda name=name: "2000" in cluster.gpuyard("logs", name))
    cluster.patch("GpuJob", "timed", {"spec": {"timeLimit": "1s"}})
    cluster.gpuyard("exec", "peers", "--task", "worker", "--", "touch", "/tmp/fail")
    yard.until("timed", phase="Failed", reason="TimeLimit")
    yard.until("peers", phase="Failed", reason="PodFailed")
    yard.run("owner", task(container(gpus=8), replicas=3))

    whole = "".join(f"{n}\n" for n in range(1, 2001)) + "last words 1\n"
    assert [cluster.gpuyard("logs", name) for name in ("guest", "timed", "peers")] == [whole] * 3
    assert cluster.gpuyard("logs", "peers", "--task", "worker") == "out of memory\n"
    cluster.delete("GpuJob", "owner")
    yard.until("guest", phase="Running", attempt=2)
    assert cluster.gpuyard("logs", "guest", "--attempt", "1") == whole
    stranger = cluster.sandbox.user_kubeconfig("stranger")
    assert "forbidden" in cluster.gpuyard("logs", "guest", "--attempt", "1", kubeconfig=stranger, fails=True)


def test_a_huge_or_binary_line_does_no_harm(cluster, yard):
    noisy = "head -c 3000000 /dev/zero | tr '\\0' '\\377'; printf '\\0\\n'; " + TALKS
    yard.run("noisy", task(container(noisy, gpus=1)))
    cluster.wait(lambda: cluster.gpuyard("logs", "noisy", "--tail", "1") == "2000\n")
    cluster.gpuyard("suspend", "noisy")
    cluster.wait(lambda: cluster.list("Pod", labels="gpuyard.io/log-of=noisy"), timeout=60)
    kept, _ = start(cluster, "logs", "noisy", stdout=subprocess.PIPE).communicate(timeout=60)
    assert kept.startswith(b"\xff" * 3_000_000 + b"\0\n1\n") and kept.endswith(b"last words 1\n")
