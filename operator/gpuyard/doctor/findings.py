"""What a check can find, and how several findings become one line."""

import asyncio
import re
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass
from enum import IntEnum

from gpuyard.kube import ApiError, KubeError

REINSTALL = "run `kubectl apply -k` or `helm upgrade` from this version"
_DENIED = re.compile(
    r'cannot (\S+) resource "([^"/]+)(/[^"]+)?" in API group "([^"]*)"(?: in the namespace "([^"]+)")?'
)
_MOST_TOLD = 4


class Verdict(IntEnum):
    OK = 0
    UNKNOWN = 1
    WARNING = 2
    BROKEN = 3


@dataclass(frozen=True, slots=True)
class Finding:
    verdict: Verdict
    text: str = ""


FINE = Finding(Verdict.OK)


def ok(text: str) -> Finding:
    return Finding(Verdict.OK, text)


def warning(text: str) -> Finding:
    return Finding(Verdict.WARNING, text)


def broken(text: str) -> Finding:
    return Finding(Verdict.BROKEN, text)


def missing_right(error: KubeError) -> str:
    """In the words of `kubectl auth can-i`. Empty for any other error, an admission's refusal included."""
    if not (isinstance(error, ApiError) and error.status == 403 and (found := _DENIED.search(error.message))):
        return ""
    verb, plural, part, group, namespace = found.groups("")
    return f"{verb} {plural}{group and '.' + group}{part}{namespace and ' in ' + namespace}"


def unchecked(error: KubeError) -> Finding:
    right = missing_right(error)
    return Finding(Verdict.UNKNOWN, f"you lack the right to {right}" if right else str(error))


async def attempt(step: Awaitable[Finding]) -> Finding:
    try:
        return await step
    except KubeError as error:
        return unchecked(error)


async def all_of(*steps: Awaitable[Finding], otherwise: str = "") -> Finding:
    """Takes every step, even if some can't be taken."""
    return worst(await asyncio.gather(*map(attempt, steps)), otherwise)


def worst(findings: Iterable[Finding], otherwise: str = "") -> Finding:
    """All that is amiss, gravest first. If nothing is, the text is `otherwise`."""
    amiss = sorted(dict.fromkeys(f for f in findings if f.verdict), key=lambda finding: -finding.verdict)
    if not amiss:
        return ok(otherwise)
    more = [f"and {len(amiss) - _MOST_TOLD} more"] if len(amiss) > _MOST_TOLD else []
    return Finding(amiss[0].verdict, " | ".join([*(f.text for f in amiss[:_MOST_TOLD]), *more]))
