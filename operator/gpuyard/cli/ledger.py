"""`gpuyard ledger`: looking after the ledger's storage."""

import asyncio
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

import typer

from gpuyard.cli import CommandError
from gpuyard.ledger.database import snapshot
from gpuyard.ledger.location import LedgerError, Location, locate
from gpuyard.ledger.store import Database

app = typer.Typer(help="Back up, merge or keep a ledger.", no_args_is_help=True, add_completion=False)

_Url = Annotated[str, typer.Option(metavar="URL", envvar="GPUYARD_DATABASE_URL", help="The ledger.")]


@app.command()
def export(database_url: _Url) -> None:
    """Write a consistent copy of a SQLite ledger to standard output, even while it is in use."""
    if sys.stdout.isatty():
        raise CommandError("this writes a SQLite file; redirect it, as in `> ledger.sqlite`")
    with _ledger(database_url) as location, tempfile.NamedTemporaryFile() as copy:
        snapshot(_file(location), Path(copy.name))
        shutil.copyfileobj(copy, sys.stdout.buffer)


@app.command()
def merge(
    file: Annotated[Path, typer.Argument(help="A SQLite ledger of the same cluster; - for standard input.")],
    database_url: _Url,
) -> None:
    """Add a file's history to the ledger, even while it is in use. Nothing counts twice."""
    with (
        _ledger(database_url) as location,
        closing(Database(location)) as database,
        tempfile.NamedTemporaryFile(suffix=".stdin") as piped,
    ):
        if str(file) == "-":
            shutil.copyfileobj(sys.stdin.buffer, piped)
            piped.flush()
            file = Path(piped.name)
        new = database.merge(file)
    typer.echo(f"merged into {location.name}" if new else f"{location.name} already covers all that time")


@app.command()
def keep(
    database_url: _Url,
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where to answer.")] = "127.0.0.1:8080",
    kubeconfig: Annotated[Path | None, typer.Option(metavar="PATH", help="Otherwise in-cluster.")] = None,
) -> None:
    """Keep a SQLite ledger for the operator. This is what the pod gpuyard-ledger-0 runs."""
    from gpuyard.controller.logs import log_as_json
    from gpuyard.kube import connect
    from gpuyard.ledger.keeper import server
    from gpuyard.settings import parse_address

    try:
        address = parse_address(listen)
    except ValueError as error:
        raise CommandError(f"--listen {error}") from None
    log_as_json()
    with _ledger(database_url) as location:
        asyncio.run(server.keep(_file(location), address, connect(kubeconfig, timeout=5)))


@contextmanager
def _ledger(url: str) -> Iterator[Location]:
    try:
        location = locate(url)
    except ValueError as error:
        raise CommandError(f"--database-url (GPUYARD_DATABASE_URL) {error}") from None
    try:
        yield location
    except LedgerError as error:
        raise CommandError(str(error)) from None


def _file(location: Location) -> Path:
    if not location.path:
        raise CommandError(f"{location.name} is no SQLite file; PostgreSQL has pg_dump, and needs no keeper")
    return location.path
