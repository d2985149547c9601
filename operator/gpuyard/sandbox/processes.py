"""Child processes that cannot outlive their owner, even if it is killed."""

import os
import random
import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path

from gpuyard.kube import KubeError


class SandboxError(KubeError):
    """The sandbox could not do what was asked."""


class ProcessGroup:
    """Named processes, each with a log file.

    They share a process group with a shell that waits on a pipe from this process. However this process
    ends, the pipe closes and the shell kills the group.
    """

    def __init__(self, logs: Path) -> None:
        self._logs = logs
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._commands: dict[str, tuple[Sequence[str | Path], dict[str, str]]] = {}
        self._guard: subprocess.Popen[bytes] | None = None

    def log(self, name: str) -> Path:
        return self._logs / f"{name}.log"

    def tail(self, name: str, lines: int = 15) -> str:
        return "\n".join(self.log(name).read_text(errors="replace").splitlines()[-lines:])

    def __contains__(self, name: str) -> bool:
        return name in self._running

    def start(self, name: str, command: Sequence[str | Path], **env: str) -> subprocess.Popen[bytes]:
        if name in self._running and self._running[name].poll() is None:
            raise SandboxError(f"{name} is already running")
        if self._guard is None:
            script = "read line; kill -s KILL 0"
            self._guard = subprocess.Popen(["/bin/sh", "-c", script], stdin=subprocess.PIPE, process_group=0)
        self._logs.mkdir(exist_ok=True)
        self._commands[name] = command, env
        # etcd takes settings from ETCD_* variables, and those are meant for some other etcd.
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("ETCD_")}
        with self.log(name).open("ab") as log:
            self._running[name] = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=inherited | env,
                process_group=self._guard.pid,
            )
        return self._running[name]

    def start_again(self, name: str) -> None:
        command, env = self._commands[name]
        self.start(name, command, **env)

    def command(self, name: str) -> list[str]:
        return [str(word) for word in self._commands[name][0]]

    def stop(self, name: str, grace: float = 0) -> None:
        """Kill it, after SIGTERM and `grace` seconds if given. Does nothing if it is not running."""
        process = self._running.pop(name, None)
        if process is None:
            return
        try:
            if grace:
                process.terminate()
                process.wait(grace)
        except subprocess.TimeoutExpired:
            pass
        finally:
            process.kill()
            process.wait()

    def check(self, *, ignore: Sequence[str] = ()) -> None:
        """Raise if a process has ended by itself."""
        for name, process in self._running.items():
            if name not in ignore and process.poll() is not None:
                cause = f"{self.tail(name, 1)} (log: {self.log(name)})"
                error = SandboxError(f"{name} exited with code {process.returncode}: {cause}")
                error.add_note(self.tail(name))
                raise error

    def close(self) -> None:
        if self._guard:
            self._guard.communicate()
            self._guard = None
        for name in list(self._running):
            self.stop(name)


def free_ports(count: int) -> list[int]:
    """Ports below the ephemeral range, so that no outgoing connection takes one while its server restarts."""
    ports: list[int] = []
    for port in random.SystemRandom().sample(range(10_000, 30_000), 200):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        ports.append(port)
        if len(ports) == count:
            return ports
    raise SandboxError("found no free port on 127.0.0.1")
