"""An array's indexes as users write them."""

import re

from gpuyard.api.names import MAX_INDEX, MAX_INDEXES

_SPAN = "[0-9]+(-[0-9]+(:[0-9]+)?)?"
INDEXES = f"^{_SPAN}(,{_SPAN})*$"
INDEXES_FORM = "must be like 0-199 or 1,3,10-20:2"


def spans(text: str) -> list[range]:
    """They may overlap. Raises ValueError."""
    if not re.fullmatch(INDEXES, text):
        raise ValueError(INDEXES_FORM)
    found = []
    for part in text.split(","):
        numbers = re.split("[-:]", part)
        if any(len(number) > len(str(MAX_INDEX)) for number in numbers):
            raise ValueError(f"{part[:40]} has a number above {MAX_INDEX:,}")
        first, *rest = map(int, numbers)
        last, step = rest[0] if rest else first, rest[1] if rest[1:] else 1
        if last < first or not step:
            raise ValueError(f"{part} {'ends before it begins' if step else 'has a step of 0'}")
        found.append(range(first, last + 1, step))
    if (count := sum(map(len, found))) > MAX_INDEXES:
        raise ValueError(f"an array may have {MAX_INDEXES:,} indexes, not {count:,}")
    return found
