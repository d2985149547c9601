"""The ledger answers, is being written, and outlives the operator's pods."""

import base64
import json
from collections.abc import Awaitable
from pathlib import PurePosixPath

from gpuyard.api import names
from gpuyard.doctor.findings import Finding, Verdict, broken, ok, warning
from gpuyard.doctor.port import Port
from gpuyard.intake.lenient import mapping, mappings
from gpuyard.kube import Client, KubeError, Object, resources
from gpuyard.ledger.keeper import MOVED_ANNOTATION, NAME, POD, objects

_SILENCE = "nothing has been recorded since"
_MEND = "mend the database or its URL (an operator with --observe-only records nothing)"


async def check_writing(finding_port: Awaitable[Port]) -> Finding:
    status, said = await (await finding_port).get("/api/history?limit=1")
    if status != 200:
        return broken(said if NAME in said else f"{said}; {_MEND}")  # what is said of the keeper has advice
    try:
        silences = [gap["since"] for gap in json.loads(said)["gaps"] if gap["cause"] == _SILENCE]
    except (ValueError, LookupError, TypeError):
        raise KubeError("what answers is no gpuyard operator; check --operator-url") from None
    if silences:
        return broken(f"{_SILENCE} {silences[0]}, and the leader's log says why; {_MEND}")
    return ok("it answers, and is being written")


async def check_storage(kube: Client, finding_port: Awaitable[Port]) -> Finding:
    port = await finding_port
    if not port.pod:
        return ok("the operator runs outside a pod, so its ledger outlives it")
    pod = await kube.get(resources.PODS, port.pod, names.SYSTEM_NAMESPACE)
    container = pod["spec"]["containers"][0]
    env = {variable["name"]: variable for variable in container.get("env", ())}
    setting = env.get("GPUYARD_DATABASE_URL", {})
    flags = "=".join(container.get("args", ()))
    url = flags.partition("--database-url=")[2] or setting.get("value", "")
    advice, unread = "set GPUYARD_DATABASE_URL to a postgresql:// URL", False
    if not url and (source := mapping(setting, "valueFrom", "secretKeyRef")):
        url, advice, unread = await _from_secret(kube, source, pod)
    keeps = "--ledger-keeper" in flags or env.get("GPUYARD_LEDGER_KEEPER", {}).get("value") == "true"
    if url.lower().startswith("postgres"):
        return await _check_move(kube) if keeps else ok("it is in PostgreSQL")
    if url.startswith("$(") or (not url and container.get("envFrom")):
        return Finding(Verdict.UNKNOWN, "its URL may come from envFrom or a variable, which is not followed")
    if keeps and not url:
        return warning(f"it is not in the database yet: {advice}") if unread else await _check_keeper(kube)
    path = url.partition(":///")[2] or env.get("XDG_STATE_HOME", {}).get("value", "")
    if claim := _claim_under(PurePosixPath(path), pod):
        return ok(f"it is a file on the PersistentVolumeClaim {claim}")
    return warning(f"history and GPU-hours are lost with the pod {port.pod}; {advice}")


async def _check_keeper(kube: Client) -> Finding:
    claim = await kube.find(resources.PERSISTENT_VOLUME_CLAIMS, NAME, names.SYSTEM_NAMESPACE)
    if not claim:
        return warning(f"there is no claim {NAME}; the leader makes it, unless it has --observe-only")
    if absence := objects.absence(claim, await kube.find(resources.PODS, POD, names.SYSTEM_NAMESPACE)):
        return broken(absence)
    return ok(f"it is a file on the PersistentVolumeClaim {NAME}")


async def _check_move(kube: Client) -> Finding:
    claim = await kube.find(resources.PERSISTENT_VOLUME_CLAIMS, NAME, names.SYSTEM_NAMESPACE)
    if not claim:
        return ok("it is in PostgreSQL")
    if objects.is_bound(claim) and MOVED_ANNOTATION not in mapping(claim, "metadata", "annotations"):
        return warning(f"the history on the claim {NAME} is not in PostgreSQL yet; its Events say why")
    delete = f"kubectl -n {names.SYSTEM_NAMESPACE} delete pvc {NAME}"
    return ok(f"it is all in PostgreSQL, and its old volume may go: `{delete}`")


async def _from_secret(kube: Client, source: Object, pod: Object) -> tuple[str, str, bool]:
    """The URL that the pod got from it, how to give it another, and whether one came too late for it."""
    name, key = source["name"], source["key"]
    restart = f"run `kubectl -n {names.SYSTEM_NAMESPACE} rollout restart deployment/gpuyard`"
    secret = await kube.find(resources.SECRETS, name, names.SYSTEM_NAMESPACE) or {}
    url = base64.b64decode(mapping(secret, "data").get(key, "")).decode(errors="replace").strip()
    states = mappings(mapping(pod, "status").get("containerStatuses"))
    started = next((mapping(one, "state", "running").get("startedAt") for one in states), None)
    if url and started and secret["metadata"]["creationTimestamp"] > started:
        return "", f"the Secret {name} is newer than it, so {restart}", True
    return url, f"put a postgresql:// URL under the key {key} of the Secret {name}, and {restart}", False


def _claim_under(path: PurePosixPath, pod: Object) -> str | None:
    mounts = mappings(pod["spec"]["containers"][0].get("volumeMounts"))
    above = sorted((len(m["mountPath"]), m["name"]) for m in mounts if path.is_relative_to(m["mountPath"]))
    volumes = {volume["name"]: volume for volume in pod["spec"].get("volumes", ())}
    return mapping(volumes[above[-1][1]], "persistentVolumeClaim").get("claimName") if above else None
