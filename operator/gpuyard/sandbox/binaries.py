"""Finds the control plane's programs, and installs them from conda-forge if they are missing."""

import asyncio
import fcntl
import os
import shutil
import sys
from pathlib import Path

from gpuyard.sandbox.processes import SandboxError

KUBERNETES = "1.34"
SERVERS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
PROGRAMS = (*SERVERS, "kubectl")
_PACKAGES = (f"kubernetes-server {KUBERNETES}.*", f"kubernetes-client {KUBERNETES}.*", "etcd >=3.4")
_INSTEAD = f". Or put {', '.join(PROGRAMS)} on PATH or in $KUBEBUILDER_ASSETS"


def cache_directory() -> Path:
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser().absolute() / "gpuyard"
    except RuntimeError:
        raise SandboxError(
            "this user has no home directory; set $XDG_CACHE_HOME to a folder for the sandbox's files"
        ) from None


def find_binaries() -> dict[str, Path]:
    """The path of each of PROGRAMS. If any is missing, all come from the cache, so their versions match."""
    places = os.pathsep.join(filter(None, map(os.environ.get, ("KUBEBUILDER_ASSETS", "PATH"))))
    found = {name: Path(path).absolute() for name in PROGRAMS if (path := shutil.which(name, path=places))}
    if len(found) == len(PROGRAMS):
        return found
    folder = conda_programs(f"kubernetes-{KUBERNETES}", _PACKAGES, "the control plane", _INSTEAD)
    installed = {name: folder / name for name in PROGRAMS}
    return installed | found if found.keys() >= set(SERVERS) else installed


def conda_programs(name: str, packages: tuple[str, ...], what: str, advice: str = "") -> Path:
    """The folder of these packages' programs. They are installed once, in the cache under `name`."""
    home = cache_directory() / name
    prefix, complete = home / "prefix", home / "prefix" / ".complete"
    if complete.exists():
        return prefix / "bin"
    home.mkdir(parents=True, exist_ok=True)
    with (home / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print(f"Waiting for another process to install {what}...", file=sys.stderr)
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            print(f"Installing {what} from conda-forge into {home}", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            try:
                asyncio.run(install(packages, prefix, home / "downloads"))
            except Exception as error:  # rattler's exceptions share no base class
                raise SandboxError(f"cannot install {what} from conda-forge: {error}{advice}") from error
            complete.touch()
            shutil.rmtree(home / "downloads", ignore_errors=True)
    return prefix / "bin"


async def install(packages: tuple[str, ...], prefix: Path, downloads: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        packages,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    megabytes = sum(record.size or 0 for record in records) // 10**6
    print(f"Downloading {len(records)} packages, {megabytes} MB", file=sys.stderr)
    await rattler.install(
        records, prefix, cache_dir=downloads / "packages", show_progress=sys.stderr.isatty()
    )
