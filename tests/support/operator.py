"""`gpuyard run` as a real process against the test control plane.

Import both fixtures into a conftest.py: `from tests.support.operator import operator, operator_process`.
For flags, call `operator.use("--node-lost-timeout", "2s")` or parametrize `operator` indirectly with them.

A start takes seconds, so a module's tests share one process while their flags are equal. It is still
there during a later test of that module that doesn't ask for it.
"""

import json
import signal
import urllib.error
import urllib.request
from contextlib import contextmanager

import pytest

from gpuyard.sandbox.processes import free_ports

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Operator:
    def __init__(self, sandbox, name="shared-operator"):
        self._name = name
        self._sandbox = sandbox
        self._log_start = 0
        self._started_with = None
        self.process = None
        self.port = free_ports(1)[0]
        self.flags = ()
        self.kubeconfig = None
        self.expect_errors = False
        """Unless a test sets this, it fails if the operator logs an error."""
        self.begin_test()  # an earlier test may have had one of this name

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def use(self, *flags, kubeconfig=None):
        """Have it running with exactly these flags; it is restarted only if they differ."""
        self.flags, self.kubeconfig = tuple(flags), kubeconfig
        if not self.running or self._started_with != (self.flags, kubeconfig):
            self.restart()

    def start(self):
        """Start it with the flags it last had, and wait until it schedules."""
        __tracebackhide__ = True
        arguments = ("--listen", f"127.0.0.1:{self.port}", *self.flags)
        self.process = self._sandbox.start_operator(*arguments, name=self._name, kubeconfig=self.kubeconfig)
        self._started_with = (self.flags, self.kubeconfig)
        self._sandbox.wait("the operator to be ready", lambda: self.get("/readyz")[0] == 200, timeout=60)

    def kill(self):
        """kill -9."""
        self._sandbox.processes.stop(self._name)

    def stop(self):
        """SIGTERM. Returns its exit code."""
        self._sandbox.processes.stop(self._name, grace=10)
        return self.process.returncode

    def restart(self):
        """kill -9, then start."""
        self.kill()
        self.start()

    @contextmanager
    def down(self):
        """Killed for the length of the block."""
        self.kill()
        yield
        self.start()

    @contextmanager
    def frozen(self):
        """Stopped for the length of the block, so that it meets all that happens in it at once."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def get(self, path):
        """The status and the text of its answer; status 0 if there is none."""
        try:
            with _DIRECT.open(f"http://127.0.0.1:{self.port}{path}", timeout=5) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read().decode()
        except OSError as error:
            return 0, str(error)

    def log(self):
        """All that it has logged during this test."""
        path = self._sandbox.processes.log(self._name)
        return path.read_bytes()[self._log_start :].decode(errors="replace") if path.exists() else ""

    def entries(self, **wanted):
        """The log's entries that have these values."""
        lines = self.log().splitlines(keepends=True)
        found = [json.loads(line) for line in lines if line.startswith("{") and line.endswith("\n")]
        return [entry for entry in found if wanted.items() <= entry.items()]

    def decisions(self, **wanted):
        """For example decisions(action="Evict", job="default/a1")."""
        return self.entries(event="decision", **wanted)

    def begin_test(self):
        self._log_start += len(self.log().encode())
        self.expect_errors = False


@pytest.fixture(scope="module")
def operator_process(sandbox):
    process = Operator(sandbox)
    yield process
    process.kill()


@pytest.fixture
def operator(request, cluster, operator_process):
    """A running operator. Its log is shown when the test fails."""
    operator_process.begin_test()
    operator_process.use(*getattr(request, "param", ()))
    yield operator_process
    print(operator_process.log())
    if not operator_process.running:
        operator_process.kill()
    errors = operator_process.entries(level="error")
    assert operator_process.expect_errors or not errors, errors[0]
