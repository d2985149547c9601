"""What the kinds are built from: the base model, validation rules and common field types.

A field's docstring becomes its description in the CRD and in the reference.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic.alias_generators import to_camel, to_snake
from pydantic_core import CoreSchema, ErrorDetails, core_schema

from gpuyard.api import units
from gpuyard.api.names import MAX_NAME

PRESERVE = "x-kubernetes-preserve-unknown-fields"
VALIDATIONS = "x-kubernetes-validations"


class Model(BaseModel):
    """Reads a value as the API server does: no coercion, no unknown fields, and null means absent."""

    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, strict=True, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, data: Any) -> Any:
        if isinstance(data, dict) and None in data.values():
            return {key: value for key, value in data.items() if value is not None}
        return data


@dataclass(frozen=True)
class Rule:
    """One constraint, said twice side by side: in CEL for the API server, and in Python for files."""

    message: str
    cel: str
    holds: Callable[[Any], object]

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_after_validator_function(self._check, handler(source))

    def __get_pydantic_json_schema__(self, core: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        schema = handler(core)
        rules = [*schema.get(VALIDATIONS, ()), {"rule": self.cel, "message": self.message}]
        return {**schema, VALIDATIONS: rules}

    def _check(self, value: Any) -> Any:
        if not self.holds(value):
            raise ValueError(self.message)
        return value


def matches(pattern: str, message: str) -> Rule:
    """Like a schema's `pattern`, but refuses with words instead of the expression."""
    return Rule(message, f"self.matches('{pattern}')", re.compile(pattern).fullmatch)


def distinct(field: str) -> Rule:
    return Rule(
        f"each {field} may appear only once",
        f"self.all(a, self.exists_one(b, a.{field} == b.{field}))",
        lambda items: len({getattr(item, to_snake(field)) for item in items}) == len(items),
    )


def keyed_by(field: str) -> tuple[Any, Any]:
    """Like `distinct`, for lists whose keys are too many or too long for the API server's CEL budget."""
    schema: dict[str, Any] = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [field]}
    return Field(json_schema_extra=schema), AfterValidator(distinct(field)._check)


def field_path(parts: Iterable[str | int]) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts).lstrip(".")


def location(fault: ErrorDetails) -> tuple[str | int, ...]:
    """That of a map's key is that of its entry."""
    return fault["loc"][:-1] if fault["loc"][-1:] == ("[key]",) else fault["loc"]


def describe(error: ValidationError, root: str) -> str:
    """The first few faults of a value, each with its field."""
    faults = []
    for fault in error.errors(include_url=False)[:3]:
        text = "unknown field" if fault["type"] == "extra_forbidden" else fault["msg"]
        text = text.removeprefix("Value error, ").replace("Input should", "must")
        faults.append(f"{field_path((root, *location(fault)))}: {text}")
    return "; ".join(faults)


def _quantity(value: Any) -> Any:
    units.millis(value)
    return value


_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_WORD = "[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?"
SUBDOMAIN = f"{_LABEL}([.]{_LABEL})*"
DNS_LABEL = matches(f"^{_LABEL}$", "must be lower-case letters, digits and '-', such as team-a")

Name = Annotated[str, Field(max_length=MAX_NAME, pattern=f"^{SUBDOMAIN}$")]
ShortName = Annotated[str, Field(max_length=MAX_NAME), DNS_LABEL]
LabelKey = Annotated[str, Field(max_length=317, pattern=f"^({SUBDOMAIN}/)?{_WORD}$")]
LabelValue = Annotated[str, Field(max_length=63, pattern=f"^({_WORD})?$")]
Count = Annotated[int, Field(ge=0, le=1_000_000)]
Time = Annotated[str, WithJsonSchema({"type": "string", "format": "date-time"})]
Duration = Annotated[str, Field(max_length=32), matches(units.DURATION, units.DURATION_FORM)]
Timeout = Annotated[Duration, Rule("must be longer than 0s", "self.matches('[1-9]')", units.seconds)]
# Kubernetes' own int-or-string would refuse `cpu: 0.5`, so this has no type.
Quantity = Annotated[
    Any, AfterValidator(_quantity), WithJsonSchema({PRESERVE: True, "pattern": units.QUANTITY, "minimum": 0})
]
Bytes = Annotated[Quantity, WithJsonSchema({"x-kubernetes-int-or-string": True, "pattern": units.QUANTITY})]
"""Unlike a `Quantity`, a rule can refer to it."""


class Condition(Model):
    type: str
    """What the condition is about."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str
    """Why, in one word."""
    message: str = ""
    """Why, in a sentence."""
    last_transition_time: Time
    """When its status last changed."""
    observed_generation: int | None = None
    """The generation of the object that it was derived from."""


Conditions = Annotated[
    list[Condition],
    Field(json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}),
]
