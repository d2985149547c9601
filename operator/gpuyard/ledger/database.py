"""Opens a ledger for writing or for reading, and brings its tables up to date."""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import SQLAlchemyError

from gpuyard.ledger.location import LedgerError, Location, file_at
from gpuyard.ledger.tables import REVISION, VERSION_TABLE

_MIGRATION_LOCK = int.from_bytes(b"gpuyard")
_PATIENCE = {
    "application_name": "gpuyard",
    "connect_timeout": 5,
    "keepalives_idle": 20,
    "keepalives_interval": 5,
    "tcp_user_timeout": 40_000,
}


def open_for_writing(location: Location) -> Engine:
    if location.path:
        location.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    engine = _engine(location, writing=True)
    try:
        with engine.begin() as connection:
            if revision(connection) != REVISION:
                migrate(connection)
    except BaseException:
        engine.dispose()
        raise
    return engine


@contextmanager
def reading(location: Location) -> Iterator[Connection]:
    """One consistent view, for which the right to SELECT is enough. Raises LedgerError."""
    try:
        if location.path and not location.path.is_file():
            raise LedgerError(f"there is no ledger at {location.name}")
        with _engine(location, writing=False).connect() as connection:
            found = revision(connection)
            if not found:
                raise LedgerError(f"there is no ledger at {location.name}: no operator has written there yet")
            if found == REVISION:
                yield connection
            elif location.path:  # such as an export that was made before an upgrade
                with reading_copy(location.path) as migrated:
                    yield migrated
            else:
                raise LedgerError(
                    f"the ledger at {location.name} is of an older gpuyard; upgrade the operator"
                )
    except (SQLAlchemyError, OSError, UnicodeError) as error:
        raise location.error(error) from None


def snapshot(file: Path, copy: Path) -> None:
    """One whole file, even of a ledger that is being written. Raises LedgerError."""
    if not file.is_file():
        raise LedgerError(f"there is no ledger at {file}")
    try:
        with closing(sqlite3.connect(file)) as source, closing(sqlite3.connect(copy)) as target:
            source.backup(target)
            target.execute("PRAGMA journal_mode = DELETE")
            (health,) = target.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.Error as error:
        raise file_at(file).error(error) from None
    if health != "ok":
        raise LedgerError(f"the ledger at {file} is damaged")


@contextmanager
def reading_copy(file: Path) -> Iterator[Connection]:
    """A file of any revision, as the newest has it. The file stays as it is. Raises LedgerError."""
    with tempfile.TemporaryDirectory() as folder:
        snapshot(file, copy := Path(folder, "ledger.sqlite"))
        with _engine(file_at(copy), writing=False).connect() as connection:
            found = revision(connection)
            if not found:
                raise LedgerError(f"{file} holds no ledger")
            if found < REVISION:
                migrate(connection)
            yield connection


def revision(connection: Connection) -> str:
    if not inspect(connection).has_table(VERSION_TABLE):
        return ""
    found: str = connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}")) or ""
    if found > REVISION:
        raise LedgerError(
            f"the ledger is of a newer gpuyard (revision {found}, not {REVISION}); upgrade this one"
        )
    return found


def migrate(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    if connection.dialect.name == "postgresql":
        connection.execute(text(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"))
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    command.upgrade(config, REVISION)


def _engine(location: Location, *, writing: bool) -> Engine:
    options: dict[str, Any] = {"pool_pre_ping": True} if writing else {"poolclass": NullPool}
    if location.path is None:
        url = make_url(location.url)
        patience = {name: value for name, value in _PATIENCE.items() if name not in url.query}
        level = "READ COMMITTED" if writing else "REPEATABLE READ"
        engine = create_engine(url, connect_args=patience, isolation_level=level, **options)
        # A writer that freezes must not keep its lock from its successor.
        begin = "SET LOCAL idle_in_transaction_session_timeout = '60s'"
    else:
        engine = create_engine(URL.create("sqlite", database=str(location.path)), **options)
        begin = "BEGIN IMMEDIATE" if writing else "BEGIN"

        @event.listens_for(engine, "connect")
        def prepare(driver: Any, _: Any) -> None:
            driver.isolation_level = None  # left to itself, sqlite3 runs DDL and reads outside transactions
            if writing:
                driver.execute("PRAGMA journal_mode = WAL").close()

    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql(begin))
    return engine
