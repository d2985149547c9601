"""The flags that choose a cluster, as kubectl's do, and a conversation with it."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from gpuyard.cli import CommandError

if TYPE_CHECKING:
    from gpuyard.engine.model import Settings
    from gpuyard.kube import Client

T = TypeVar("T")
_PANEL = "Cluster"
_PATIENCE = 20


def _usable(value: str | list[str] | None) -> str | list[str] | None:
    for name in [value] if isinstance(value, str) else value or ():
        if name in ("", ".", "..") or "/" in name:
            raise CommandError(f"{name!r} is not a name; give a job's namespace with -n")
    return value


def _job_names(ctx: typer.Context, incomplete: str) -> list[str]:
    from gpuyard.kube import KubeError, resources

    async def jobs(kube: "Client", namespace: str) -> list[str]:
        found = await kube.list(resources.GPU_JOBS, namespace, metadata_only=True)
        return [job["metadata"]["name"] for job in found if job["metadata"]["name"].startswith(incomplete)]

    given = ctx.params
    try:
        return talk(given.get("kubeconfig"), given.get("context"), given.get("namespace"), jobs, patience=3)
    except (KubeError, OSError):
        return []


Kubeconfig = Annotated[
    str | None,
    typer.Option(metavar="PATH", help="Otherwise $KUBECONFIG or ~/.kube/config.", rich_help_panel=_PANEL),
]
Context = Annotated[
    str | None, typer.Option(metavar="NAME", help="Otherwise the current context.", rich_help_panel=_PANEL)
]
Namespace = Annotated[
    str | None,
    typer.Option(
        "--namespace",
        "-n",
        metavar="NAME",
        help="Otherwise the context's.",
        callback=_usable,
        rich_help_panel=_PANEL,
    ),
]
OnlyNamespace = Annotated[
    str | None,
    typer.Option(
        "--namespace",
        "-n",
        metavar="NAME",
        help="Count only its jobs.",
        callback=_usable,
        rich_help_panel=_PANEL,
    ),
]
JobName = Annotated[str, typer.Argument(metavar="JOB", autocompletion=_job_names, callback=_usable)]
JobNames = Annotated[list[str], typer.Argument(metavar="JOB...", autocompletion=_job_names, callback=_usable)]
SomeJobs = Annotated[
    list[str] | None, typer.Argument(metavar="[JOB...]", autocompletion=_job_names, callback=_usable)
]
Task = Annotated[str | None, typer.Option(help="Otherwise master, or the first.")]
Replica = Annotated[int | None, typer.Option("--replica", "-r", min=0, help="Otherwise the first.")]
ContainerName = Annotated[str | None, typer.Option("--container", "-c", help="Otherwise the one with GPUs.")]
ArrayIndex = Annotated[int | None, typer.Option("--index", min=0, help="Of an array.")]


def duration(flag: str, text: str | None) -> float | None:
    from gpuyard.api.units import seconds

    try:
        return None if text is None else seconds(text)
    except ValueError as error:
        raise CommandError(f"{flag} {text!r} {error}") from None


def talk(
    kubeconfig: str | None,
    context: str | None,
    namespace: str | None,
    work: "Callable[[Client, str], Awaitable[T]]",
    patience: float = _PATIENCE,
) -> T:
    """Runs `work` with a client and the namespace in force."""
    import asyncio

    from gpuyard.kube import connect

    async def session() -> T:
        async with connect(kubeconfig, context, timeout=patience, user_agent="gpuyard-cli") as kube:
            return await work(kube, namespace or kube.config.namespace)

    return asyncio.run(session())


def engine_settings(**flags: object) -> "Settings":
    """The operator's, as far as these flags and the GPUYARD_* variables tell them."""
    from pydantic import ValidationError

    from gpuyard.settings import OperatorSettings

    try:
        return OperatorSettings(**{k: v for k, v in flags.items() if v is not None}).engine()  # type: ignore[arg-type]
    except ValidationError as error:
        problem = error.errors()[0]
        raise CommandError(f"{problem['loc'][0]} is {problem['input']!r}: {problem['msg']}") from None
