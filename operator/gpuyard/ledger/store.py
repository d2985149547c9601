"""What the operator needs of the place where a ledger is, and a database as such a place. Quick to import."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

from gpuyard.ledger.entries import Entry
from gpuyard.ledger.location import LedgerError, Location

if TYPE_CHECKING:
    from sqlalchemy import Connection, Engine


class Refused(LedgerError):
    """The entries themselves are at fault, so repeating them would fail again."""


class Store(Protocol):
    """Its methods block, and raise LedgerError."""

    name: str
    grace: float
    """For how many seconds it may be away in the ordinary course of things."""

    def write(self, writer: str, batch: Sequence[tuple[int, Entry]]) -> bool:
        """One transaction, which may be repeated. False if another writer has taken over."""

    def answer(self, question: str, params: Mapping[str, str]) -> dict[str, Any]: ...

    def merge(self, file: Path) -> bool:
        """Add the history in this SQLite ledger. False if it held nothing new."""

    def close(self) -> None: ...


class Nowhere:
    """For an operator that has no place for a ledger, which must not keep it from scheduling."""

    name = "no place"
    grace = 0.0

    def __init__(self, why: str) -> None:
        self._why = why

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise LedgerError(self._why)

    write = answer = merge = _refuse

    def close(self) -> None:
        """Nothing is open."""


class Database:
    grace = 0.0

    def __init__(self, location: Location) -> None:
        self.name = location.name
        self._location = location
        self._turn = threading.Lock()
        self._engine: Engine | None = None

    def open(self) -> None:
        """Make or migrate its tables now, and not at the first write."""
        with self._transaction():
            pass

    def write(self, writer: str, batch: Sequence[tuple[int, Entry]]) -> bool:
        from gpuyard.ledger.writing import write

        with self._transaction() as connection:
            return write(connection, writer, batch)

    def answer(self, question: str, params: Mapping[str, str]) -> dict[str, Any]:
        from gpuyard.ledger.queries import answer

        return answer(self._location, question, params)

    def merge(self, file: Path) -> bool:
        from gpuyard.ledger.database import reading_copy
        from gpuyard.ledger.merging import merge

        with reading_copy(file) as source, self._transaction() as connection:
            return merge(source, connection)

    def close(self) -> None:
        if self._engine:
            self._engine.dispose()
        self._engine = None

    @contextmanager
    def _transaction(self) -> Iterator["Connection"]:
        from sqlalchemy.exc import DataError, IntegrityError, SQLAlchemyError

        from gpuyard.ledger.database import open_for_writing

        with self._turn:
            try:
                self._engine = self._engine or open_for_writing(self._location)
                with self._engine.begin() as connection:
                    yield connection
            except LedgerError:
                raise
            except Exception as error:
                if self._engine and (
                    isinstance(error, DataError | IntegrityError) or not isinstance(error, SQLAlchemyError)
                ):
                    raise Refused(str(self._location.error(error))) from None
                self.close()  # it may come back empty, and need its tables again
                raise self._location.error(error) from None
