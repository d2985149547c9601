"""Asks the API server whose a token is and what they may do, seldom enough that no flood reaches it."""

import asyncio
import base64
import hashlib
import json
import time
from collections import OrderedDict
from collections.abc import Collection
from dataclasses import dataclass
from math import inf
from typing import Generic, TypeVar

import structlog

from gpuyard.kube import Client, KubeError, Object

K = TypeVar("K")
V = TypeVar("V")
ADMITTED_FOR = 30
REFUSED_FOR = 5
ADMITTED_IN_AN_OUTAGE_FOR = 300
"""Metrics matter most while the API server is away."""
REMEMBERED = 1024
_PATIENCE = 3
_TOKEN_REVIEWS = "/apis/authentication.k8s.io/v1/tokenreviews"
_ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
_log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Right:
    """A verb on a resource such as `pods/proxy`, or on a path such as `/metrics`, as in an RBAC rule."""

    verb: str
    resource: str
    group: str = ""
    namespace: str = ""
    role: str = ""
    """One that gives it, to name in a refusal."""

    def __str__(self) -> str:
        where = f" in {self.namespace}" if self.namespace else ""
        how = f" (the role {self.role})" if self.role else ""
        return f"`{self.verb}` on {self.resource}{self.group and '.' + self.group}{where}{how}"

    def attributes(self) -> Object:
        if self.resource.startswith("/"):
            return {"nonResourceAttributes": {"verb": self.verb, "path": self.resource}}
        resource, _, subresource = self.resource.partition("/")
        asked = {"verb": self.verb, "group": self.group, "namespace": self.namespace}
        return {"resourceAttributes": asked | {"resource": resource, "subresource": subresource}}


@dataclass(frozen=True, slots=True)
class Verdict:
    status: int
    """As in HTTP: 200, 401, 403, 429 if it was not asked, or 503 if the API server did not say."""
    user: str = ""
    at: float = -inf


class Budget:
    """So many a second, of which some may be saved up."""

    def __init__(self, rate: float, burst: float) -> None:
        self._rate, self._burst = rate, burst
        self._left, self._at = burst, time.monotonic()

    def take(self) -> bool:
        now = time.monotonic()
        self._left, self._at = min(self._burst, self._left + (now - self._at) * self._rate), now
        if self._left < 1:
            return False
        self._left -= 1
        return True


class _Recent(OrderedDict[K, V], Generic[K, V]):
    def keep(self, key: K, value: V) -> V:
        self[key] = value
        self.move_to_end(key)
        if len(self) > REMEMBERED:
            self.popitem(last=False)
        return value


_Question = tuple[bytes, tuple[Right, ...]]


class Reviews:
    """Those who were admitted have a memory and a budget of their own, which strangers can't use up."""

    def __init__(self, kube: Client, audiences: Collection[str]) -> None:
        self._kube = kube
        self._audiences = audiences
        self._admitted: _Recent[_Question, Verdict] = _Recent()
        self._refused: _Recent[_Question, Verdict] = _Recent()
        self._asking: dict[_Question, asyncio.Task[Verdict]] = {}
        self._sources: _Recent[str, Budget] = _Recent()
        self._familiar: _Recent[str, Budget] = _Recent()
        self._for_renewals = Budget(5, 30)
        self._for_familiar = Budget(5, 30)
        self._for_strangers = Budget(5, 30)
        self._trouble = ""

    async def judge(self, token: str, rights: tuple[Right, ...], source: str) -> Verdict:
        """Whether the token's owner has one of the rights. `source` is the address that it came from."""
        question = (hashlib.sha256(token.encode()).digest(), rights)
        if known := _within(self._admitted.get(question), ADMITTED_FOR):
            return known
        verdict = _within(self._refused.get(question), REFUSED_FOR)
        if not verdict:
            if question not in self._asking and self._may_ask(question, source):
                self._asking[question] = asyncio.create_task(self._settle(question, token, source))
            asking = self._asking.get(question)
            verdict = await asyncio.shield(asking) if asking else Verdict(429)
        return _within(self._admitted.get(question), ADMITTED_IN_AN_OUTAGE_FOR) or verdict

    def _may_ask(self, question: _Question, source: str) -> bool:
        if question in self._admitted:
            return self._for_renewals.take()
        # Tokens are rotated, so a caller who is known comes back with a new one, from the same address.
        if source in self._familiar:
            return self._familiar[source].take() and self._for_familiar.take()
        share = self._sources.keep(source, self._sources.get(source) or Budget(1, 20))
        return share.take() and self._for_strangers.take()

    async def _settle(self, question: _Question, token: str, source: str) -> Verdict:
        try:
            async with asyncio.timeout(_PATIENCE):
                status, user = await self._ask(token, question[1])
            self._trouble = ""
        except (KubeError, TimeoutError) as error:
            status, user, trouble = 503, "", str(error) or "the API server did not answer in time"
            if not self._trouble:
                _log.warning("cannot check a caller's rights", error=trouble)
            self._trouble = trouble
        finally:
            del self._asking[question]
        verdict = Verdict(status, user, time.monotonic())
        if status == 200:
            self._familiar.keep(source, self._familiar.get(source) or Budget(1, 20))
            return self._admitted.keep(question, verdict)
        if status != 503:
            self._admitted.pop(question, None)
        return self._refused.keep(question, verdict)

    async def _ask(self, token: str, rights: tuple[Right, ...]) -> tuple[int, str]:
        # With no audience named, the token must be one that the API server itself would take.
        claimed = _claimed_audiences(token)
        audiences = [audience for audience in self._audiences if audience in claimed]
        review = {"spec": {"token": token, "audiences": audiences}}
        found = (await self._kube.request("POST", _TOKEN_REVIEWS, review)).get("status", {})
        if not found.get("authenticated"):
            return 401, ""
        user = found["user"]
        who = {"user": user.get("username", "")} | {key: user.get(key) for key in ("uid", "groups", "extra")}
        for right in rights:
            answer = await self._kube.request("POST", _ACCESS_REVIEWS, {"spec": who | right.attributes()})
            if answer["status"]["allowed"]:
                return 200, who["user"]
        return 403, who["user"]


def _within(verdict: Verdict | None, seconds: float) -> Verdict | None:
    return verdict if verdict and time.monotonic() - verdict.at < seconds else None


def _claimed_audiences(token: str) -> list[object]:
    """What a JWT says of itself. It only chooses the question; the API server checks it."""
    try:
        claimed = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["aud"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return []
    return claimed if isinstance(claimed, list) else [claimed]
