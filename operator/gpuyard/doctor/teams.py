"""Each team has namespaces, and in each a job and its pod pass a dry run and the operator has its rights."""

import asyncio

from gpuyard import shipped
from gpuyard.api import names
from gpuyard.doctor.findings import (
    FINE,
    Finding,
    Verdict,
    all_of,
    attempt,
    broken,
    missing_right,
    warning,
    worst,
)
from gpuyard.doctor.rights import OperatorRights
from gpuyard.engine.matching import selects
from gpuyard.engine.wording import some
from gpuyard.intake.lenient import conditions, mapping, mappings
from gpuyard.intake.selection import label_selector
from gpuyard.kube import ApiError, Client, Object, resources
from gpuyard.preview import live
from gpuyard.workloads.refusal import refusal

_AT_ONCE = 8
_MODEST = {"cpu": "1", "memory": "1Gi"}


async def check(kube: Client, caller: str, rights: OperatorRights) -> dict[str, Finding]:
    kinds = (resources.VIRTUAL_CLUSTERS, resources.RESOURCE_FLAVORS)
    cluster = await live.read(kube, kinds, (resources.NAMESPACES,))
    teams = cluster[names.TEAM_KIND]
    if not teams:
        return {"teams": broken("there is no VirtualCluster; start from samples/teams.yaml")}
    trial = _Trial(kube, caller, rights, cluster)
    findings = await asyncio.gather(*(attempt(trial.of_team(team)) for team in teams))
    return {f"team {team['metadata']['name']}": found for team, found in zip(teams, findings, strict=True)}


class _Trial:
    def __init__(self, kube: Client, caller: str, rights: OperatorRights, cluster: live.Live) -> None:
        self._kube = kube
        self._caller = caller
        self._rights = rights
        self._flavors = {one["metadata"]["name"]: one["spec"] for one in cluster[names.FLAVOR_KIND]}
        self._cluster = cluster
        self._slots = asyncio.Semaphore(_AT_ONCE)

    async def of_team(self, team: Object) -> Finding:
        spec, below = mapping(team, "spec"), mapping(team, "status").get("teams")
        if below:
            return worst((self._settings(team),), f"it is the department of {some(below, 3)}")
        namespaces, doubt = self._namespaces(spec)
        trials = await asyncio.gather(*(self._in(namespace, team) for namespace in namespaces))
        good = f"a job and its pod pass a dry run in {some(namespaces, 3)}"
        return worst((self._settings(team), doubt, *trials), good)

    def _settings(self, team: Object) -> Finding:
        ready = conditions(mapping(team, "status")).get("Ready", {})
        if ready.get("status") == "False":
            return broken(ready.get("message", "it is not Ready"))
        wanted = [quota["flavor"] for quota in mappings(mapping(team, "spec").get("quotas"))]
        if unknown := [name for name in wanted if name not in self._flavors]:
            return broken(f"there is no flavor {some(unknown, 3)}; create it, or correct spec.quotas")
        watched = conditions(mapping(team, "status")).get("IdleWatched", {})
        if watched.get("status") == "False":
            return warning(watched.get("message", "idle GPUs are not watched"))
        if wanted or mapping(team, "status").get("teams"):
            return FINE
        return warning("it may use no GPUs; list a flavor in spec.quotas")

    def _namespaces(self, spec: Object) -> tuple[list[str], Finding]:
        """Those to try, and what is amiss with the rest."""
        named, selector = list(spec.get("namespaces", ())), spec.get("namespaceSelector")
        if not self._cluster.has([resources.NAMESPACES]):
            return named, Finding(Verdict.UNKNOWN, "you lack the right to list namespaces")
        labels = {
            one["metadata"]["name"]: mapping(one, "metadata", "labels")
            for one in self._cluster["Namespace"]
            if "deletionTimestamp" not in one["metadata"]
        }
        chosen = None if selector is None else label_selector(selector)
        served = [n for n in labels if n in named or (chosen is not None and selects(chosen, labels[n]))]
        if missing := [name for name in named if name not in labels]:
            advice = "create it, or correct spec.namespaces"
            return served, broken(f"there is no namespace {some(missing, 3)}; {advice}")
        if not served:
            return [], broken("it serves no namespace; set spec.namespaces, or label one for its selector")
        return served, FINE

    async def _in(self, namespace: str, team: Object) -> Finding:
        async with self._slots:
            return await all_of(
                self._job(namespace, team), self._pod(namespace, team), self._rights.check_in(namespace)
            )

    async def _job(self, namespace: str, team: Object) -> Finding:
        job = shipped.probe_job(self._gpu(team), virtualCluster=team["metadata"]["name"], user=self._caller)
        try:
            await self._kube.create(resources.GPU_JOBS, job, namespace, dry_run=True)
        except ApiError as error:
            return _refused("a GpuJob", namespace, error)
        return FINE

    async def _pod(self, namespace: str, team: Object, more: Object | None = None) -> Finding:
        pod = shipped.probe_pod(self._gpu(team) | (more or {}))
        # Where the queue is required, only the operator and admins may create a GPU pod without the gate.
        pod["spec"]["schedulingGates"] = [{"name": names.ADMISSION_GATE}]
        try:
            await self._kube.create(resources.PODS, pod, namespace, dry_run=True)
        except ApiError as error:
            if "must specify" in error.message and not more:  # a ResourceQuota that counts CPU or memory
                return await self._pod(namespace, team, _MODEST)
            return _refused("a job's pod", namespace, error)
        return FINE

    def _gpu(self, team: Object) -> Object:
        """One GPU of its first flavor whose pods ask for an extended resource."""
        for quota in mappings(mapping(team, "spec").get("quotas")):
            flavor = self._flavors.get(quota["flavor"])
            if flavor and mapping(flavor, "devices").get("assignment", "Count") == "Count":
                return {flavor["resourceName"]: "1"}
        return {}


def _refused(what: str, namespace: str, error: ApiError) -> Finding:
    """Raises the error again if it speaks of the caller or the connection, and not of the namespace."""
    if missing_right(error) or "'gpuyard-pod-rights'" in error.message or error.status in (0, 401, 429):
        raise error
    if "exceeded quota" in error.message:
        return warning(
            f"{what} would wait in {namespace}: {refusal(error)}; raise the ResourceQuota if it stays"
        )
    return broken(f"{what} is refused in {namespace}: {refusal(error)}")
