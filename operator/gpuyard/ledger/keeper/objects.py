"""The keeper's claim and StatefulSet, and what their state means. No I/O.

They are not in the manifests, for three reasons. A new disk needs an fsGroup, which OpenShift takes only from
the namespace's own range. An install must finish on a cluster that has no storage. And an install that has
PostgreSQL needs neither.
"""

from gpuyard.api import names
from gpuyard.intake.lenient import mapping, mappings
from gpuyard.kube import Object
from gpuyard.ledger.keeper import NAME, POD, PORT

_LABELS = {"app.kubernetes.io/name": NAME}
_METADATA = {"name": NAME, "namespace": names.SYSTEM_NAMESPACE, "labels": _LABELS}
_FOLDER = "/var/lib/ledger"
_IMAGES_GROUP = 65532
_AS_THE_OPERATOR = ("imagePullSecrets", "nodeSelector", "tolerations", "priorityClassName")


def claim(storage_class: str) -> Object:
    """Nothing owns it, so that it outlasts an uninstall."""
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Gi"}}}
    return {
        "metadata": _METADATA,
        "spec": spec | ({"storageClassName": storage_class} if storage_class else {}),
    }


def stateful_set(operator: Object, service: Object) -> Object:
    """Modelled on the operator's pod as it was admitted, so it has the IDs that the cluster allows here.

    Two pods must never have the file open, which a Deployment does not promise. The Service owns it, so that
    it goes with an uninstall.
    """
    model = operator["spec"]
    pod = {name: model[name] for name in _AS_THE_OPERATOR if name in model} | {
        "serviceAccountName": NAME,
        "enableServiceLinks": False,
        "affinity": {"nodeAffinity": mapping(model, "affinity", "nodeAffinity")},
        "securityContext": {"fsGroup": _IMAGES_GROUP, **mapping(model, "securityContext")},
        "containers": [_container(next(c for c in model["containers"] if c["name"] == "operator"))],
        "volumes": [
            {"name": "ledger", "persistentVolumeClaim": {"claimName": NAME}},
            {"name": "tmp", "emptyDir": {}},
        ],
    }
    # A tag may be pushed again, so the keeper is replaced whenever the operator's pods are.
    rollout = {f"{names.GROUP}/rollout": mapping(operator, "metadata", "labels").get("pod-template-hash", "")}
    owner = {"apiVersion": "v1", "kind": "Service", "name": NAME, "uid": service["metadata"]["uid"]}
    return {
        "metadata": _METADATA | {"ownerReferences": [owner]},
        "spec": {
            "replicas": 1,
            "serviceName": NAME,
            "podManagementPolicy": "Parallel",  # otherwise a pod that can't start is never replaced
            "selector": {"matchLabels": _LABELS},
            "template": {"metadata": {"labels": _LABELS, "annotations": rollout}, "spec": pod},
        },
    }


def _container(model: Object) -> Object:
    probe = {"httpGet": {"path": "/readyz", "port": "http"}, "timeoutSeconds": 5}
    return {
        name: model[name] for name in ("image", "imagePullPolicy", "securityContext") if name in model
    } | {
        "name": "keeper",
        "args": ["ledger", "keep", "--listen", f"0.0.0.0:{PORT}"],
        "env": [{"name": "GPUYARD_DATABASE_URL", "value": f"sqlite:///{_FOLDER}/ledger.sqlite"}],
        "ports": [{"name": "http", "containerPort": PORT}],
        "startupProbe": probe | {"periodSeconds": 1, "failureThreshold": 600},
        "livenessProbe": probe | {"failureThreshold": 6},
        "resources": {"requests": {"cpu": "50m", "memory": "256Mi"}, "limits": {"memory": "1Gi"}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "ledger", "mountPath": _FOLDER}, {"name": "tmp", "mountPath": "/tmp"}],
    }


def is_bound(its_claim: Object) -> bool:
    return mapping(its_claim, "status").get("phase") == "Bound"


def has_no_storage(its_claim: Object) -> bool:
    return not (is_bound(its_claim) or its_claim["spec"].get("storageClassName"))


def absence(its_claim: Object, pod: Object | None) -> str:
    """Why the keeper can't answer, and what would help. Empty if it is Ready."""
    look = f"see `kubectl -n {names.SYSTEM_NAMESPACE} describe"
    if has_no_storage(its_claim):
        return (
            f"nothing can store the ledger: the cluster has no default StorageClass for the claim {NAME}; "
            f"mark one as the default, give --ledger-storage-class, or name a database in the Secret {NAME}"
        )
    if not pod:
        return f"the ledger's pod {POD} does not exist; {look} statefulset {NAME}`"
    conditions = {one.get("type"): one for one in mappings(mapping(pod, "status").get("conditions"))}
    if mapping(conditions, "Ready").get("status") == "True":
        return ""
    if not is_bound(its_claim):
        return f"the ledger's claim has no volume yet; {look} pvc/{NAME} pod/{POD}`"
    said = [mapping(conditions, "PodScheduled").get("message")]
    for one in mappings(mapping(pod, "status").get("containerStatuses")):
        said += [mapping(one, "lastState", "terminated").get("message")]
        said += [mapping(one, "state", "waiting").get("reason")]
    cause = " ".join(next(filter(None, said), "starting or stopping").split())[-300:]
    return f"the ledger's pod is not ready ({cause}); {look} pod {POD}`"
