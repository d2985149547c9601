"""The one error that intake raises, and how it tells of a CEL expression."""


class Invalid(ValueError):
    """An admin's object that can't be used as written. The message names the object and the field."""


def quoted(expression: str) -> str:
    return f"`{' '.join(expression.split())[:120]}`"


def cel_fault(error: Exception) -> str:
    """Without the library's advice."""
    return str(error).partition("\n")[0].partition(". Check")[0][:200]
