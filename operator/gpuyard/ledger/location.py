"""Where a ledger is, and how to speak of it without its password. Quick to import."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

_POSTGRES = ("postgresql", "postgres", "postgresql+psycopg")
_FORM = (
    "must be sqlite:///PATH or postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
    "with @ / ? # in the password percent-encoded"
)


class LedgerError(Exception):
    """The ledger can't be used. The text is one line, with no password."""


class NotAllowed(LedgerError):
    """The caller lacks the right to ask the operator."""


@dataclass(frozen=True, slots=True)
class Location:
    name: str
    """Safe to show."""
    path: Path | None = None
    """Set for SQLite."""
    url: str = field(default="", repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)

    def error(self, cause: BaseException) -> LedgerError:
        text = str(getattr(cause, "orig", None) or cause) or type(cause).__name__
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return LedgerError(f"cannot use the ledger at {self.name}: {text.strip().splitlines()[0]}")


def locate(url: str) -> Location:
    """Raises ValueError, which never repeats the URL."""
    scheme, _, rest = url.strip().partition("://")
    if scheme.lower() == "sqlite" and rest.startswith("/") and rest[1:] not in ("", ":memory:"):
        return file_at(Path(rest[1:]))
    try:
        parts = urlsplit(f"postgresql+psycopg://{rest}")
        port = f":{parts.port}" if parts.port else ""
    except ValueError:
        raise ValueError(_FORM) from None
    # A stray @ would make part of the password a host's name, which error messages repeat.
    if scheme.lower() not in _POSTGRES or not rest or rest.count("@") > min(parts.netloc.count("@"), 1):
        raise ValueError(_FORM)
    secrets = [parts.password or "", unquote(parts.password or "")]
    secrets += [value for key, value in parse_qsl(parts.query) if "password" in key.lower()]
    name = f"postgresql://{parts.hostname or ''}{port}{parts.path}"
    return Location(name, None, f"postgresql+psycopg://{rest}", tuple(filter(None, secrets)))


def default_location(cluster: str) -> Location:
    """A file for the cluster whose `kube-system` namespace has this UID. Raises LedgerError."""
    state = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state")
    try:
        return file_at(state / "gpuyard" / f"ledger-{cluster}.sqlite")
    except ValueError:
        raise LedgerError(
            "this user has no home to keep the ledger in; give --database-url, or set XDG_STATE_HOME"
        ) from None


def file_at(path: Path) -> Location:
    try:
        path = path.expanduser().absolute()
    except RuntimeError:
        raise ValueError("begins with ~, but there is no such home; give the whole path") from None
    return Location(str(path), path)
