"""Which devices a DeviceClass selects, by its CEL expressions."""

from collections.abc import Callable
from typing import Any

from gpuyard.api.units import millis
from gpuyard.intake.errors import Invalid, cel_fault, quoted
from gpuyard.intake.lenient import Json, mapping, mappings, text

# What Kubernetes adds to CEL for capacities, which are whole thousandths here.
_QUANTITIES: dict[str, Callable[..., Any]] = {
    "quantity": millis,
    "compareTo": lambda one, other: (one > other) - (one < other),
    "isGreaterThan": lambda one, other: one > other,
    "isLessThan": lambda one, other: one < other,
}


class DeviceClass:
    def __init__(self, obj: Json) -> None:
        selectors = mappings(mapping(obj, "spec").get("selectors"))
        self.expressions = tuple(text(mapping(selector, "cel").get("expression")) for selector in selectors)
        self._programs: dict[str, Any] = {}

    def selects(self, device: Json) -> bool:
        """Raises Invalid. A device that lacks an attribute which an expression reads is not selected."""
        import cel  # slow to import, and needed only for DRA

        context = cel.Context({"device": device}, _QUANTITIES)
        for expression in self.expressions:
            try:
                if expression not in self._programs:
                    self._programs[expression] = cel.compile(expression)
                if self._programs[expression].execute(context) is not True:
                    return False
            except KeyError:
                return False
            except Exception as error:
                raise Invalid(f"gpuyard can't evaluate {quoted(expression)}: {cel_fault(error)}") from None
        return True
