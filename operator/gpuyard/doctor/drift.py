"""Where a stored object differs from the one that this version installs."""

_SERVER_DEFAULTS = (("matchPolicy", "Equivalent"), ("scope", "*"))


def difference(wanted: object, stored: object, path: str = "spec") -> str:
    """The path of the first field that differs; empty if none does."""
    if isinstance(wanted, dict) and isinstance(stored, dict):
        wanted, stored = _meant(wanted), _meant(stored)
        parts = [(wanted.get(key), stored.get(key), f"{path}.{key}") for key in wanted | stored]
    elif isinstance(wanted, list) and isinstance(stored, list) and len(wanted) == len(stored):
        parts = [(one, stored[index], f"{path}[{index}]") for index, one in enumerate(wanted)]
    elif isinstance(wanted, str) and isinstance(stored, str):
        return "" if wanted.split() == stored.split() else path  # kustomize folds lines anew
    else:
        return "" if wanted == stored else path
    return next(filter(None, (difference(*part) for part in parts)), "")


def _meant(fields: dict[str, object]) -> dict[str, object]:
    """Without descriptions, and without what the API server fills in."""
    return {
        key: value
        for key, value in fields.items()
        if (key, value) not in _SERVER_DEFAULTS
        and not (key == "description" and isinstance(value, str))
        and not (key in ("namespaceSelector", "objectSelector") and value == {})
    }
