"""The one reader of manifest files: YAML or JSON, however an editor or a shell has saved it.

It gives plain JSON values, as kubectl would send them, each object with the place where it was written.
"""

import json
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

MAX_BYTES = 32 * 2**20
"""Of one file."""
MAX_DOCUMENTS = 50_000
MAX_DEPTH = 100
MAX_ALIASED = 1_000_000
"""Values that aliases may add to one file."""
ALIASED_TEXT = 32
"""Each so many characters of a text count as one more value."""

_SUFFIXES = (".yaml", ".yml", ".json")
_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"
_LETTERS = {"y": True, "Y": True, "n": False, "N": False}
"""Booleans to kubectl, but not to PyYAML."""
_KubectlParser: Any = type("_KubectlParser", (_Parser,), {})
_KubectlParser.add_implicit_resolver(f"{_TAG}bool", re.compile(r".\Z"), list(_LETTERS))
_EXPONENT = re.compile(r"[-+]?[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]+")
_HINTS = (
    (r"^```", "remove the Markdown fence"),
    (r"^\s*(//|/\*)", "a comment begins with #"),
    (r"\xa0", "replace the no-break space with a plain one"),
    (r"^ *\t.*\Z", "indent with spaces, not tabs"),
)


class ManifestError(ValueError):
    """A file that can't be read. The message begins with its name and, if known, the line."""

    def __init__(self, file: str, line: int | None, problem: str) -> None:
        super().__init__(f"{file}:{line}: {problem}" if line else f"{file}: {problem}")
        self.file, self.line, self.problem = file, line, problem


@dataclass(frozen=True)
class Manifest:
    body: dict[str, Any]
    file: str
    line: int
    _node: yaml.Node = field(repr=False, compare=False)

    @property
    def kind(self) -> str:
        return str(self.body.get("kind", ""))

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}"

    def line_of(self, *path: str | int) -> int:
        """The line of a field, or of its nearest parent that was written."""
        return _descend(self._node, path)[1]

    def embedded(self, *path: str | int, bare: bool = False) -> list["Manifest"]:
        """The objects in a field that holds a file's text, as a ConfigMap's do."""
        node, line = _descend(self._node, path)
        text = node.value if isinstance(node, yaml.ScalarNode) else ""
        if getattr(node, "style", None) == "|":
            return parse_manifests(("\n" * _line(node) + text).encode(), self.file, bare=bare)
        return parse_manifests(text.encode(), f"{self.file}:{line}[{path[-1]}]", bare=bare)


def read_manifests(*paths: str | Path, bare: bool = False, for_kubectl: bool = False) -> list[Manifest]:
    """Every object in these files and directories, in order. Raises ManifestError.

    With `bare`, an object may have neither apiVersion nor kind, as another program's configuration.
    With `for_kubectl`, the files are to be applied, so an unquoted y or n is a boolean.
    """
    return [manifest for file in manifest_files(*paths) for manifest in _read_file(file, bare, for_kubectl)]


def manifest_files(*paths: str | Path) -> list[Path]:
    """The files themselves, and those below the directories by name, except hidden ones and kustomize's."""
    files: dict[Path, Path] = {}
    for path in map(Path, paths):
        found = [path]
        if path.is_dir():
            found = sorted(file for file in path.rglob("*") if _is_manifest(file, path))
            if not found:
                raise ManifestError(str(path), None, "has no .yaml, .yml or .json files")
        for file in found:
            files.setdefault(file.resolve(), file)
    return list(files.values())


def parse_manifests(
    data: bytes, file: str = "<input>", *, bare: bool = False, for_kubectl: bool = False
) -> list[Manifest]:
    if len(data) > MAX_BYTES:
        raise ManifestError(file, None, f"is larger than {MAX_BYTES // 2**20} MiB; split it")
    text = _as_yaml(_decode(data, file))
    builder = _Builder(file)
    try:
        _check_size(text, file)
        roots = list(yaml.compose_all(text, _KubectlParser if for_kubectl else _Parser))
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, file) from None
    except yaml.YAMLError as error:
        odd = yaml.reader.Reader.NON_PRINTABLE.search(text)
        line = text.count("\n", 0, odd.start()) + 1 if odd else None
        raise ManifestError(file, line, f"is not text: {str(error).splitlines()[0]}") from None
    for root in roots if "*" in text else ():
        builder.measure(root)
    return [manifest for root in roots for manifest in _objects(builder.value(root, 0), root, file, bare)]


def _is_manifest(file: Path, directory: Path) -> bool:
    hidden = any(part.startswith(".") for part in file.relative_to(directory).parts)
    wanted = file.suffix.lower() in _SUFFIXES and file.stem.lower() != "kustomization"
    return wanted and not hidden and not file.is_dir()


def _read_file(path: Path, bare: bool, for_kubectl: bool) -> list[Manifest]:
    try:
        with path.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ManifestError(str(path), None, error.strerror or str(error)) from None
    return parse_manifests(data, str(path), bare=bare, for_kubectl=for_kubectl)


def _decode(data: bytes, file: str) -> str:
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ManifestError(file, line, f"is not valid {error.encoding.upper()}; save it as UTF-8") from None
    # Files that were joined with `cat` have a byte order mark at the start of each part.
    return re.sub("(?m)^\ufeff", "", re.sub("\r\n?", "\n", text))


def _as_yaml(text: str) -> str:
    """Rewrites, on the same lines, the little that JSON allows and YAML does not."""
    if not text.lstrip().startswith(("{", "[")):
        return text
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return text

    def joined(escape: re.Match[str]) -> str:
        return str(json.loads(f'"{escape[0]}"')) if len(escape[0]) > 2 else escape[0]

    return re.sub(r"(?i)\\ud[89ab]..\\ud[c-f]..|\\.", joined, text.replace("\t", " "))


def _check_size(text: str, file: str) -> None:
    """Comes first because the composer recurses, in C."""
    depth = documents = 0
    for event in yaml.parse(text, _Parser):
        documents += isinstance(event, yaml.DocumentStartEvent)
        if documents > MAX_DOCUMENTS:
            raise ManifestError(file, None, f"has more than {MAX_DOCUMENTS:,} documents; split it")
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            line = event.start_mark.line + 1 if event.start_mark else None
            raise ManifestError(file, line, f"is nested deeper than {MAX_DEPTH} levels")


def _syntax_error(error: yaml.MarkedYAMLError, text: str, file: str) -> ManifestError:
    line = error.problem_mark.line + 1 if error.problem_mark else None
    problem = f"is not valid YAML: {error.problem}"
    if error.context and error.context_mark:
        problem += f" ({error.context}, from line {error.context_mark.line + 1})"
    nearby = "\n".join(text.split("\n")[max(line - 3, 0) : line]) if line else ""
    problem += next((f"; {hint}" for sign, hint in _HINTS if re.search(sign, nearby, re.MULTILINE)), "")
    return ManifestError(file, line, problem)


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _descend(node: yaml.Node, path: Iterable[str | int]) -> tuple[yaml.Node, int]:
    line = _line(node)
    for step in path:
        if isinstance(node, yaml.MappingNode):
            found = [(value, _line(key)) for key, value in node.value if key.value == step]
        elif isinstance(node, yaml.SequenceNode) and isinstance(step, int):
            found = [(item, _line(item)) for item in node.value[step : step + 1]]
        else:
            found = []
        if not found:
            break
        node, line = found[0]
    return node, line


def _objects(value: Any, node: yaml.Node, file: str, bare: bool) -> Iterator[Manifest]:
    if value is None:
        return
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _objects(item, _descend(node, [index])[0], file, bare)
        return
    if not isinstance(value, dict):
        raise ManifestError(
            file, _line(node), "expected an object with apiVersion and kind, found plain text"
        )
    if str(value.get("kind")).endswith("List") and ("items" in value or value["kind"] == "List"):
        yield from _objects(value.get("items"), _descend(node, ["items"])[0], file, bare)
        return
    required = ("apiVersion", "kind")
    for key in () if bare and value.keys().isdisjoint(required) else required:
        if not value.get(key) or not isinstance(value[key], str):
            near = next((k for k in value if k != key and k.strip().lower() == key.lower()), None)
            hint = f"; {near!r} must be spelled {key}" if near else ""
            raise ManifestError(file, _line(node), f"the object has no {key}{hint}")
    yield Manifest(value, file, _line(node), node)


class _Builder:
    """Turns one file's YAML nodes into JSON values. Aliases become copies; dates stay text."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._sizes: dict[yaml.Node, int] = {}
        self._aliased = 0
        self._scalars = yaml.constructor.SafeConstructor()

    def measure(self, node: yaml.Node) -> int:
        """How many values it stands for, without expanding any."""
        if node in self._sizes:
            if not self._sizes[node]:
                raise self._error(node, f"its aliases are nested deeper than {MAX_DEPTH} levels")
            self._aliased += self._sizes[node]
            if self._aliased > MAX_ALIASED:
                raise self._error(node, f"its aliases expand to more than {MAX_ALIASED:,} values")
        elif isinstance(node, yaml.ScalarNode):
            self._sizes[node] = 1 + len(node.value) // ALIASED_TEXT
        else:
            self._sizes[node] = 0
            parts = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
            self._sizes[node] = 1 + sum(map(self.measure, parts))
        return self._sizes[node]

    def value(self, node: yaml.Node, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise self._error(node, f"its aliases are nested deeper than {MAX_DEPTH} levels")
        if not node.tag.startswith(_TAG) or node.tag.startswith(f"{_TAG}python"):
            raise self._error(node, f"the tag {node.tag} has no meaning in a manifest")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, depth + 1) for item in node.value]
        assert isinstance(node, yaml.ScalarNode)
        return self._scalar(node)

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, child in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(key, "a key must be plain text; is this an unrendered {{ template }}?")
            if key.value in own:
                first = _descend(node, [key.value])[1]
                raise self._error(key, f"duplicate key {key.value!r}, first given on line {first}")
            value = self.value(child, depth)
            if key.tag != f"{_TAG}merge":
                own[key.value] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise self._error(key, "<< can only merge mappings")
                merged = source | merged
        return merged | own

    def _scalar(self, node: yaml.ScalarNode) -> Any:
        kind = node.tag.removeprefix(_TAG)
        if kind == "str" and not node.style and _EXPONENT.fullmatch(node.value):
            number = float(node.value)
            return number if math.isfinite(number) else node.value
        if kind == "bool" and node.value in _LETTERS:
            return _LETTERS[node.value]
        # Unlike PyYAML, kubectl does not read 12:30 as a number in base 60.
        if kind not in ("null", "bool", "int", "float") or ":" in node.value:
            return node.value
        try:
            value = getattr(self._scalars, f"construct_yaml_{kind}")(node)
        except (ValueError, LookupError):
            raise self._error(node, f"{node.value[:40]!r} is not a valid {kind}") from None
        if isinstance(value, float) and not math.isfinite(value):
            raise self._error(node, f"{node.value[:40]} is not a finite number")
        return int(value) if isinstance(value, float) and value.is_integer() else value

    def _error(self, node: yaml.Node, problem: str) -> ManifestError:
        return ManifestError(self._file, _line(node), problem)
