"""Starts, drives and stops one sandbox. Its methods block, so scripts and tests need no event loop."""

import asyncio
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self, TypeVar

from gpuyard import shipped
from gpuyard.api import names
from gpuyard.kube import ApiError, Client, Object, connect, resources
from gpuyard.sandbox import flags
from gpuyard.sandbox.binaries import find_binaries
from gpuyard.sandbox.credentials import Authority
from gpuyard.sandbox.processes import ProcessGroup, SandboxError, free_ports

T = TypeVar("T")
SYSTEM_NAMESPACE = names.SYSTEM_NAMESPACE
_ADMINS = ("system:masters",)
ACCESS_KINDS = (
    resources.NAMESPACES,
    resources.SERVICE_ACCOUNTS,
    resources.CLUSTER_ROLES,
    resources.CLUSTER_ROLE_BINDINGS,
    resources.ROLES,
    resources.ROLE_BINDINGS,
    resources.PRIORITY_CLASSES,
    resources.ADMISSION_POLICIES,
    resources.ADMISSION_POLICY_BINDINGS,
)
"""The part of an install that decides who may do what. The rest is about the operator's own pods."""


class Sandbox:
    """A control plane with gpuyard's CRDs, roles and policies, simulated kubelets, and no nodes yet.

    with Sandbox() as sandbox:
        sandbox.add_nodes([gpu_node("node-1", gpus=8)])
        print(sandbox.kubectl("get", "nodes"))

    Its files go into `directory`, which must be empty and is kept, or else into a temporary one.
    Only its owner can read it. A `bare` sandbox has only the CRDs and the namespace, for trying an install.
    """

    directory: Path
    kubeconfig: Path  # the administrator's
    kube: Client  # the administrator's; pass its coroutines to `call`
    server: str
    binaries: dict[str, Path]
    processes: ProcessGroup

    def __init__(self, directory: Path | None = None, *, audit: bool = False, bare: bool = False) -> None:
        self._given_directory = directory
        self._audit = audit
        self._bare = bare
        self._undo = ExitStack()
        self._users = 0
        self._operators: list[str] = []
        self.operator_identity: tuple[str, Sequence[str]] = (shipped.ACCOUNT, shipped.ACCOUNT_GROUPS)
        """The user and groups as which operators run. A certificate in the ServiceAccount's name has its
        rights, and unlike a token outlives the account and the day."""

    def __enter__(self) -> Self:
        try:
            self._prepare()
            self._start()
        except BaseException:
            self._undo.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine on the event loop of `kube`, and wait for its result."""
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def call_all(self, coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
        """Like `call`, for many at once."""

        async def together() -> list[T]:
            slots = asyncio.Semaphore(16)

            async def one(coroutine: Coroutine[Any, Any, T]) -> T:
                async with slots:
                    return await coroutine

            return await asyncio.gather(*map(one, coroutines))

        return self.call(together())

    def check(self) -> None:
        """Raise if a part of the control plane has died. An operator may: tests kill them."""
        self.processes.check(ignore=self._operators)

    def wait(self, what: str, condition: Callable[[], T], timeout: float = 120) -> T:
        """Poll until `condition` is true, through API errors. Fails at once if the sandbox is broken."""
        deadline, problem = time.monotonic() + timeout, ""
        while time.monotonic() < deadline:
            self.check()
            try:
                if result := condition():
                    return result
            except ApiError as error:
                problem = f": {error}"
            time.sleep(0.05)
        raise SandboxError(f"waited {timeout:g} s for {what}{problem}")

    def add_nodes(self, nodes: Iterable[Object]) -> list[Object]:
        return self.call_all(self.kube.create(resources.NODES, node) for node in nodes)

    def add_namespace(self, name: str, labels: dict[str, str] | None = None) -> None:
        """Returns once pods can be created in it."""
        self.call(self.kube.apply(resources.NAMESPACES, {"metadata": {"name": name, "labels": labels or {}}}))
        self._wait_for_service_account(name)

    def install(self) -> None:
        """Apply gpuyard's CRDs, namespace, roles and policies. Returns once they are in force."""
        from gpuyard.api.crds import definitions

        def established(name: str) -> bool:
            conditions = self.call(self.kube.get(resources.CRDS, name)).get("status", {}).get("conditions")
            return any(c["type"] == "Established" and c["status"] == "True" for c in conditions or ())

        crds = self.call_all(self.kube.apply(resources.CRDS, crd) for crd in definitions())
        self.call(self.kube.apply(resources.NAMESPACES, {"metadata": {"name": SYSTEM_NAMESPACE}}))
        self.wait("the CRDs", lambda: all(established(crd["metadata"]["name"]) for crd in crds))
        if not self._bare:
            self._install_access()

    def kubectl(self, *args: str | Path, input: str | None = None, kubeconfig: Path | None = None) -> str:
        """Its output. If it fails, raises SandboxError with its message."""
        done = subprocess.run(
            [self.binaries["kubectl"], f"--kubeconfig={kubeconfig or self.kubeconfig}", *args],
            input=input or "",
            capture_output=True,
            encoding="utf-8",
            timeout=120,
            env=os.environ | {"KUBECACHEDIR": str(self.directory / "kubectl-cache"), "KUBERC": "off"},
        )
        if done.returncode:
            raise SandboxError(f"kubectl {' '.join(map(str, args))}: {(done.stderr or done.stdout).strip()}")
        return done.stdout

    def user_kubeconfig(self, name: str, groups: Sequence[str] = (), namespace: str = "default") -> Path:
        """A kubeconfig that authenticates as this user, who has only the rights that RBAC grants."""
        return self._write_kubeconfig(self._authority.user(name, groups), namespace)

    def service_account_kubeconfig(self, name: str, namespace: str = SYSTEM_NAMESPACE) -> Path:
        """A kubeconfig with a day's token of this ServiceAccount, which is created if it is missing."""
        if not self.call(self.kube.find(resources.SERVICE_ACCOUNTS, name, namespace)):
            self.call(self.kube.create(resources.SERVICE_ACCOUNTS, {"metadata": {"name": name}}, namespace))
        path = resources.SERVICE_ACCOUNTS.path(name, namespace, "token")
        reply = self.call(self.kube.request("POST", path, {"spec": {"expirationSeconds": 86_400}}))
        return self._write_kubeconfig({"token": reply["status"]["token"]}, namespace)

    def operator_kubeconfig(self) -> Path:
        return self.user_kubeconfig(*self.operator_identity, SYSTEM_NAMESPACE)

    def start_operator(
        self, *args: str, name: str = "operator", kubeconfig: Path | None = None
    ) -> subprocess.Popen[bytes]:
        """Start `gpuyard run`, by default as `operator_identity`. See `processes` for the rest."""
        kubeconfig = kubeconfig or self.operator_kubeconfig()
        command = [sys.executable, "-m", "gpuyard", "run", "--kubeconfig", str(kubeconfig), *args]
        self._operators.append(name)
        env = {"KUBECONFIG": str(kubeconfig), "GPUYARD_LISTEN": "127.0.0.1:0"}
        # Its ledger stays with the sandbox, whatever database this shell is set up for.
        env |= {"XDG_STATE_HOME": str(self.directory / "state"), "GPUYARD_DATABASE_URL": ""}
        return self.processes.start(name, command, **env)

    def stop_api_server(self) -> None:
        self.processes.stop("kube-apiserver")

    def start_api_server(self) -> None:
        """Start it on the same port and data as before, and wait until it is ready."""

        async def ready() -> bool:
            return [line async for line in self.kube.lines("/readyz", timeout=5)] == [b"ok"]

        self._start_program("kube-apiserver", self._api_server_flags)
        self.wait("the API server", lambda: self.call(ready()))

    def writes(self, start: int = 0) -> list[Object]:
        """The audit log's record of every write request, from an earlier `audit_position()` on."""
        with self._audit_log().open("rb") as log:
            log.seek(start)
            return [json.loads(line) for line in log if line.startswith(b'{"kind"') and line.endswith(b"\n")]

    def audit_position(self) -> int:
        return self._audit_log().stat().st_size

    def _install_access(self) -> None:
        # The API server learns of them in this order, so the identity policy acts when all the rest does.
        objects = shipped.objects(*ACCESS_KINDS)
        for obj in sorted(objects, key=lambda obj: obj["metadata"]["name"] == names.IDENTITY_POLICY):
            self.call(self.kube.apply(resources.BY_KIND[obj["kind"]], obj))
        self.wait("the policies", lambda: self.call(shipped.refuses_forgery(self.kube, SYSTEM_NAMESPACE)))

    def _audit_log(self) -> Path:
        if not self._audit:
            raise SandboxError("this sandbox was started without an audit log")
        return self.directory / "audit.log"

    def _prepare(self) -> None:
        self.binaries = find_binaries()
        if self._given_directory:
            self.directory = self._given_directory.absolute()
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            if any(self.directory.iterdir()):
                raise SandboxError(f"{self.directory} is not empty")
            self.directory.chmod(0o700)  # if it was there already, others may be able to read it
        else:
            self.directory = Path(tempfile.mkdtemp(prefix="gpuyard-sandbox-"))
            self._undo.callback(shutil.rmtree, self.directory, ignore_errors=True)
        self.processes = ProcessGroup(self.directory / "logs")
        self._undo.callback(self.processes.close)

        port, etcd_port, peer_port = free_ports(3)
        self.server = f"https://127.0.0.1:{port}"
        self._etcd_flags = flags.etcd(self.directory, etcd_port, peer_port)
        self._api_server_flags = flags.api_server(self.directory, port, etcd_port)
        if self._audit:
            self._api_server_flags += flags.audit(self.directory)
        self._authority = Authority()
        self._authority.write_server_files(self.directory)
        admin = self._authority.user("admin", _ADMINS)
        self.kubeconfig = self._authority.write_kubeconfig(self.directory / "kubeconfig", self.server, admin)

    def _start(self) -> None:
        # etcd 3.4 runs on ARM only if asked twice.
        arm = {"ETCD_UNSUPPORTED_ARCH": "arm64"} if platform.machine() in ("arm64", "aarch64") else {}
        self._start_program("etcd", self._etcd_flags, **arm)
        self._connect()
        self.start_api_server()
        kubelets = self.user_kubeconfig("sandbox-kubelet", _ADMINS)
        self.processes.start("kubelets", [sys.executable, "-m", "gpuyard.sandbox.kubelets", kubelets])
        self._start_program("kube-scheduler", flags.scheduler(self.user_kubeconfig("system:kube-scheduler")))
        # The garbage collector looks for new kinds only every 30 s, so the CRDs come first.
        self.install()
        controllers = self.user_kubeconfig("system:kube-controller-manager", _ADMINS)
        self._start_program("kube-controller-manager", flags.controller_manager(controllers))
        self._wait_for_service_account("default")
        self._wait_for_service_account(SYSTEM_NAMESPACE)

    def _connect(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._undo.callback(self._loop.close)
        thread = threading.Thread(target=self._loop.run_forever, name="sandbox-client", daemon=True)
        thread.start()
        self._undo.callback(thread.join)
        self._undo.callback(self._loop.call_soon_threadsafe, self._loop.stop)
        self.kube = connect(self.kubeconfig, user_agent="gpuyard-sandbox")
        self._undo.callback(lambda: self.call(self.kube.close()))

    def _start_program(self, name: str, arguments: list[str], **env: str) -> None:
        self.processes.start(name, [self.binaries[name], *arguments], **env)

    def _wait_for_service_account(self, namespace: str) -> None:
        self.wait(
            f"the default ServiceAccount of {namespace}",
            lambda: self.call(self.kube.find(resources.SERVICE_ACCOUNTS, "default", namespace)),
        )

    def _write_kubeconfig(self, user: dict[str, str], namespace: str) -> Path:
        self._users += 1
        path = self.directory / f"user-{self._users}.kubeconfig"
        return self._authority.write_kubeconfig(path, self.server, user, namespace)
