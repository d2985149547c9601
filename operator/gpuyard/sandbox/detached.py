"""A sandbox that outlives the command that started it.

A supervisor process owns the Sandbox, and holds a lock on a file with its process id for as long as it
lives. `down` signals that id only while the lock is held, so it cannot hit a process that reused it.
"""

import fcntl
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO
from urllib.request import ProxyHandler, build_opener

from gpuyard.kube import KubeError
from gpuyard.sandbox.binaries import cache_directory, find_binaries
from gpuyard.sandbox.control_plane import Sandbox
from gpuyard.sandbox.nodes import gpu_node
from gpuyard.sandbox.processes import SandboxError, free_ports


@dataclass(frozen=True, slots=True)
class Wish:
    name: str
    nodes: int
    gpus: int
    product: str
    operator: bool
    audit: bool


@dataclass(frozen=True, slots=True)
class Started:
    directory: str
    operator_url: str | None


def up(wish: Wish) -> Started:
    """Returns once the sandbox is ready. If it fails or is interrupted, nothing is left running."""
    home = _home(wish.name)
    find_binaries()  # here, where the user sees the progress
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    command = [sys.executable, "-m", __name__, json.dumps(asdict(wish))]
    with (home / "supervisor.log").open("a") as log:
        supervisor = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log, start_new_session=True
        )
    assert supervisor.stdout
    try:
        with supervisor.stdout:
            reply = json.loads(supervisor.stdout.readline() or "{}")
        if "directory" not in reply:
            raise SandboxError(reply.get("error", f"the sandbox did not start; see {log.name}"))
    except BaseException:
        supervisor.terminate()
        supervisor.wait()
        raise
    return Started(**reply)


def down(name: str) -> bool:
    """Stop it and remove its data. False if it was not running."""
    home = _home(name)
    if not (home / "pid").exists():
        return False
    with (home / "pid").open() as pid:
        running, signalled, deadline = False, False, time.monotonic() + 30
        while not _try_lock(pid):
            running = True
            if not signalled and (number := pid.read()):
                os.kill(int(number), signal.SIGTERM)
                signalled = True
            if time.monotonic() > deadline:
                raise SandboxError(f"sandbox {name} did not stop in 30 s; its process id is in {pid.name}")
            time.sleep(0.05)
        shutil.rmtree(home / "cluster", ignore_errors=True)
    return running


def _home(name: str) -> Path:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}", name):
        raise SandboxError(f"--name {name!r} must be up to 63 letters, digits, - and _")
    return cache_directory() / "sandboxes" / name


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _supervise(wish: Wish) -> None:
    home = _home(wish.name)
    with (home / "pid").open("a") as pid:
        if not _try_lock(pid):
            raise SandboxError(
                f"sandbox {wish.name} is already running in {home / 'cluster'}; "
                f"stop it with `gpuyard sandbox down --name {wish.name}`, or choose another --name"
            )
        pid.truncate(0)
        print(os.getpid(), file=pid, flush=True)
        shutil.rmtree(home / "cluster", ignore_errors=True)
        with Sandbox(home / "cluster", audit=wish.audit) as sandbox:
            (sandbox.directory / "bin").mkdir()
            (sandbox.directory / "bin" / "kubectl").symlink_to(sandbox.binaries["kubectl"])
            sandbox.operator_kubeconfig().rename(sandbox.directory / "operator.kubeconfig")
            sandbox.add_nodes(
                gpu_node(f"node-{n + 1}", wish.gpus, product=wish.product) for n in range(wish.nodes)
            )
            url = _start_operator(sandbox) if wish.operator else None
            print(json.dumps(asdict(Started(str(sandbox.directory), url))), flush=True)
            while True:
                signal.pause()


def _start_operator(sandbox: Sandbox) -> str:
    address = f"127.0.0.1:{free_ports(1)[0]}"
    sandbox.start_operator("--listen", address)

    def ready() -> bool:
        sandbox.processes.check()
        try:
            with build_opener(ProxyHandler({})).open(f"http://{address}/readyz", timeout=5):
                return True
        except OSError:
            return False

    sandbox.wait(f"the operator, whose log is {sandbox.processes.log('operator')}", ready)
    return f"http://{address}"


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        _supervise(Wish(**json.loads(sys.argv[1])))
    except (KubeError, OSError) as error:
        print(json.dumps({"error": str(error)}), flush=True)
