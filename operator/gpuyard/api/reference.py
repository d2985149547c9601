"""Keeps the generated tables of the API reference current: `python -m gpuyard.api.reference docs/api.md`.

A table stands between the lines `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gpuyard.api import manifests, names, units
from gpuyard.api.crds import schema
from gpuyard.api.fields import PRESERVE
from gpuyard.api.kinds import KINDS

_BLOCK = re.compile(r"(<!-- generated: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
_NOT_EXPANDED = ("conditions", "scheduler")


def refreshed(page: str) -> str:
    tables = {"limits": _limits()}
    for kind in KINDS:
        for part in ("spec", "status"):
            rows = _rows(schema(kind)["properties"][part], "")
            tables[f"{kind.name}.{part}"] = _table(("Field", "Type", "Meaning"), *rows)
    return _BLOCK.sub(lambda block: block[1] + tables[block[2]] + block[3], page)


def _table(header: tuple[str, ...], *rows: tuple[str, ...]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ("---",) * len(header), *rows))


def _limits() -> str:
    return _table(
        ("What", "At most"),
        ("Tasks in a job", f"{names.MAX_TASKS}"),
        ("Pods in a job, over all its tasks", f"{names.MAX_PODS:,}"),
        ("Indexes of an array", f"{names.MAX_INDEXES:,}"),
        ("An index", f"{names.MAX_INDEX:,}"),
        ("Entries in a job's `after`", f"{names.MAX_DEPENDENCIES}"),
        ("Tolerations, selector terms and expressions in a job's templates", f"{names.MAX_RULES:,}"),
        ("GPUs of a job on flavors with exact devices", f"{names.MAX_EXACT_GPUS:,}"),
        ("GPUs of a pod under DRA", f"{names.MAX_CLAIMED_GPUS}"),
        ("Characters in the name of a job, team, flavor or reservation", f"{names.MAX_NAME}"),
        ("Characters in the name of a task", f"{names.MAX_TASK_NAME}"),
        ("Size of a manifest file", f"{manifests.MAX_BYTES // 2**20} MiB"),
        ("YAML documents in a manifest file", f"{manifests.MAX_DOCUMENTS:,}"),
        ("Levels of nesting in a manifest file", f"{manifests.MAX_DEPTH}"),
        (
            f"Values that YAML aliases add to a manifest file, plus one per {manifests.ALIASED_TEXT} "
            "characters of their text",
            f"{manifests.MAX_ALIASED:,}",
        ),
    )


def _rows(parent: dict[str, Any], prefix: str) -> Iterator[tuple[str, ...]]:
    for name, field in parent.get("properties", {}).items():
        notes = [_type(field)]
        if name in parent.get("required", ()):
            notes.append("required")
        if field.get("default", {}) != {}:
            notes.append("default `{}`".format(json.dumps(field["default"]).strip('"')))
        yield f"`{prefix}{name}`", "; ".join(notes), field["description"]
        if name not in _NOT_EXPANDED:
            yield from _rows(field.get("items", field), f"{prefix}{name}{'[]' if 'items' in field else ''}.")


def _type(field: dict[str, Any]) -> str:
    if "enum" in field:
        return ", ".join(f"`{choice}`" for choice in field["enum"] if choice)
    if "type" not in field:
        return "quantity"
    if units.DURATION_FORM in str(field.get("x-kubernetes-validations")):
        return "duration"
    if units.TIME_FORM in str(field.get("x-kubernetes-validations")):
        return "time"
    if "maximum" in field:
        above = "above " if field.get("exclusiveMinimum") else ""
        return f"{field['type']}, {above}{field['minimum']:,} to {field['maximum']:,}"
    if "items" in field:
        return "list" + (f" of up to {field['maxItems']:,}" if "maxItems" in field else "")
    if "additionalProperties" in field:
        return f"map to {_type(field['additionalProperties'])}"
    if field.get(PRESERVE):
        return "pod template"
    return "time" if field.get("format") == "date-time" else str(field["type"])


if __name__ == "__main__":
    if len(sys.argv) != 2 or not Path(sys.argv[1]).is_file():
        sys.exit("usage: python -m gpuyard.api.reference docs/api.md")
    _page = Path(sys.argv[1])
    _page.write_text(refreshed(_page.read_text(encoding="utf-8")), encoding="utf-8")
