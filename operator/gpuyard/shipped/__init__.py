"""What a full install puts in a cluster, for the sandbox to apply and for `doctor` to compare with.

`manifests`, beside this file, is a link to the repository's folder. A wheel holds its files.
"""

from collections.abc import Iterator
from pathlib import Path

import yaml

from gpuyard.api import names
from gpuyard.kube import ApiError, Client, KubeError, Object, Resource, resources

ACCOUNT = f"system:serviceaccount:{names.SYSTEM_NAMESPACE}:gpuyard"
ACCOUNT_GROUPS = ("system:serviceaccounts", f"system:serviceaccounts:{names.SYSTEM_NAMESPACE}")
"""The operator, as the API server knows it."""

_PROBE = "gpuyard-dry-run-"
_OPERATOR = Path(__file__).with_name("manifests") / "operator"


def objects(*kinds: Resource) -> list[Object]:
    """Those of these kinds, kind by kind, that `kubectl apply -k manifests` makes beside the CRDs."""
    if not _OPERATOR.is_dir():
        raise KubeError("this copy of gpuyard was built without manifests/; install it from a full checkout")
    found = [*_read(_OPERATOR / "namespace.yaml"), *_read(_OPERATOR)]
    return [obj for resource in kinds for obj in found if obj["kind"] == resource.kind]


def _read(path: Path) -> Iterator[Object]:
    if path.is_dir():
        for name in yaml.safe_load((path / "kustomization.yaml").read_bytes())["resources"]:
            yield from _read(path / name)
    else:
        yield from yaml.safe_load_all(path.read_bytes())


def probe_pod(limits: Object) -> Object:
    """A pod for dry runs, which passes every level of Pod Security."""
    container = {
        "name": "main",
        "image": "busybox",
        "resources": {"limits": limits},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    confined = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    return {
        "metadata": {"generateName": _PROBE},
        "spec": {"containers": [container], "restartPolicy": "Never", "securityContext": confined},
    }


def probe_job(limits: Object, **spec: object) -> Object:
    """A job of one such pod."""
    return {
        "apiVersion": names.API_VERSION,
        "kind": names.JOB_KIND,
        "metadata": {"generateName": _PROBE},
        "spec": {"tasks": [{"name": "worker", "template": {"spec": probe_pod(limits)["spec"]}}], **spec},
    }


async def refuses_forgery(kube: Client, namespace: str) -> bool:
    """Whether the identity policy acts. It lets nobody, not even an admin, name two other people at once."""
    job = probe_job({}, user="gpuyard:one")
    job["spec"]["tasks"][0]["template"]["metadata"] = {"annotations": {names.USER_ANNOTATION: "gpuyard:two"}}
    try:
        await kube.create(resources.GPU_JOBS, job, namespace, dry_run=True)
    except ApiError as error:
        if f"'{names.IDENTITY_POLICY}'" not in error.message:
            raise
        return True
    return False
