"""The operator's ServiceAccount has the rights that this version's manifests give it."""

import asyncio
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import product

from gpuyard import shipped
from gpuyard.api import names
from gpuyard.doctor.findings import FINE, REINSTALL, Finding, broken, ok
from gpuyard.engine.wording import some
from gpuyard.kube import Client, KubeError, Resource, resources

_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
_NAMESPACED = {resource.plural for resource in resources.BY_KIND.values() if resource.namespaced}


@dataclass(frozen=True, slots=True)
class _Right:
    verb: str
    group: str
    resource: str
    subresource: str
    name: str
    namespace: str

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}{self.subresource and '/' + self.subresource}"

    @property
    def local(self) -> bool:
        """Whether it is enough to have it in the teams' namespaces."""
        return self.resource in _NAMESPACED and self.verb not in ("list", "watch") and not self.namespace


class OperatorRights:
    def __init__(self, kube: Client) -> None:
        self._kube = kube

    async def check(self) -> Finding:
        if lacking := [right for right in await self._lacking if not right.local]:
            return broken(f"the operator may not {_told(lacking)}; {REINSTALL}")
        return ok("the operator's ServiceAccount may watch the cluster, report on it and lead")

    async def check_in(self, namespace: str) -> Finding:
        wanted = (replace(right, namespace=namespace) for right in await self._lacking if right.local)
        if lacking := await self._refused(wanted):
            return broken(f"the operator may not {_told(lacking)} in {namespace}; {REINSTALL}")
        return FINE

    async def lacks(self, verbs: Iterable[str], group: str, plural: str) -> str:
        """Those of these rights that it doesn't have in all namespaces, in words."""
        return _told(await self._refused(_Right(verb, group, plural, "", "", "") for verb in verbs))

    @cached_property
    def _lacking(self) -> asyncio.Task[list[_Right]]:
        """Asked once for the whole cluster, so that a namespace adds questions only if something is amiss."""
        return asyncio.create_task(self._survey())

    async def _survey(self) -> list[_Right]:
        account = shipped.ACCOUNT.rpartition(":")[2]
        if not await self._kube.find(resources.SERVICE_ACCOUNTS, account, names.SYSTEM_NAMESPACE):
            raise KubeError(f"there is no ServiceAccount {account}, so the operator's rights are not known")
        return await self._refused(
            (
                *_granted(resources.CLUSTER_ROLES, "gpuyard-operator"),
                *_granted(resources.ROLES, "gpuyard-leader"),
                *_granted(resources.ROLES, "gpuyard-ledger"),
            )
        )

    async def _refused(self, rights: Iterable[_Right]) -> list[_Right]:
        refused = []
        for right in rights:
            asked = {"user": shipped.ACCOUNT, "groups": [*shipped.ACCOUNT_GROUPS, "system:authenticated"]}
            review = {"spec": asked | {"resourceAttributes": asdict(right)}}
            if not (await self._kube.request("POST", _REVIEWS, review))["status"]["allowed"]:
                refused.append(right)
        return refused


def _granted(kind: Resource, role_name: str) -> Iterator[_Right]:
    [role] = (role for role in shipped.objects(kind) if role["metadata"]["name"] == role_name)
    for rule in role["rules"]:
        parts = (rule["apiGroups"], rule["resources"], rule["verbs"], rule.get("resourceNames", [""]))
        for group, resource, verb, name in product(*parts):
            plural, _, subresource = resource.partition("/")
            yield _Right(verb, group, plural, subresource, name, role["metadata"].get("namespace", ""))


def _told(rights: list[_Right]) -> str:
    return some([str(right) for right in rights], 5)
