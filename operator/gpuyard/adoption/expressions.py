"""The paths and CEL expressions by which a row of the table reads an object."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from gpuyard.intake.errors import Invalid, cel_fault, quoted
from gpuyard.intake.lenient import Json, conditions, mapping, number

T = TypeVar("T")
_CALLED = {bool: "true or false", int: "a whole number", str: "a string", dict: "a map"}


def at(value: Any, path: str | Sequence[str], default: Any = None) -> Any:
    """A path is its keys and indexes, or those joined by dots."""
    for step in path.split(".") if isinstance(path, str) else path:
        if isinstance(value, list):
            index = number(step)
            value = value[index] if index is not None and index < len(value) else None
        else:
            value = mapping(value).get(step)
    return default if value is None else value


def nested(path: str, value: object) -> Json:
    """The merge patch that sets one field."""
    first, _, rest = path.partition(".")
    return {first: nested(rest, value) if rest else value}


@lru_cache(maxsize=1024)
def compiled(expression: str) -> Any:
    """Raises ValueError."""
    import cel  # slow to import, and most clusters have none of these kinds

    return cel.compile(expression)


class Scope:
    """One object, and one item of it."""

    def __init__(self, obj: Json, key: str = "", item: Any = None) -> None:
        known = conditions(mapping(obj, "status"))
        self._functions: dict[str, Callable[..., Any]] = {
            "field": lambda path, default: at(obj, path, default),
            "item": lambda path, default: at(item, path, default),
            "key": lambda: key,
            "condition": lambda name: known.get(name, {}).get("status") == "True",
        }

    def read(self, expression: str, wanted: type[T]) -> T:
        """Raises Invalid."""
        import cel

        try:
            value = compiled(expression).execute(cel.Context({}, self._functions))
        except Exception as error:
            raise Invalid(f"{quoted(expression)} can't be evaluated: {cel_fault(error)}") from None
        if type(value) is not wanted:
            raise Invalid(f"{quoted(expression)} gives {str(value)[:40]!r}, which is not {_CALLED[wanted]}")
        return value
