"""Builders for volumes, rules between pods, and disruption budgets."""

from tests.scenarios.stage import nodes

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def zoned(each, gpus=4, zones="ab"):
    built = nodes(each * len(zones), gpus)
    for index, node in enumerate(built):
        node["metadata"]["labels"][ZONE] = zones[index // each]
    return built


def zones_of(stage, names):
    return sorted(stage.cluster.get("Node", name)["metadata"]["labels"][ZONE] for name in names)


def plain(kind, name, version="v1", **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}


def among(key, *values, operator="In"):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


def volume(name, term=None, mode="ReadWriteOnce", size="1Gi", **spec):
    spec |= {"capacity": {"storage": size}, "accessModes": [mode]}
    spec |= {"csi": {"driver": "disk.example.com", "volumeHandle": name}}
    spec |= {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}} if term else {}
    return plain("PersistentVolume", name, spec=spec)


def claim(name, mode="ReadWriteOnce", **spec):
    spec = {
        "accessModes": [mode],
        "resources": {"requests": {"storage": "1Gi"}},
        "storageClassName": "",
    } | spec
    return plain("PersistentVolumeClaim", name, spec=spec)


def storage_class(name, provisioner="disk.example.com", **fields):
    fields |= {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
    return plain("StorageClass", name, "storage.k8s.io/v1", **fields)


def bind(cluster, name, term=None, mode="ReadWriteOnce", labels=None):
    """A claim and its volume, once Kubernetes has bound them."""
    built = volume(name, term, mode)
    built["metadata"]["labels"] = labels or {}
    cluster.create(built)
    cluster.wait(lambda: cluster.get("PersistentVolume", name)["status"]["phase"] == "Available")
    cluster.create(claim(name, mode, volumeName=name))
    cluster.wait(lambda: cluster.get("PersistentVolumeClaim", name)["status"]["phase"] == "Bound")


def mounting(*claims):
    return {"volumes": [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]}


def term(by=HOST, **labels):
    return {"labelSelector": {"matchLabels": labels}, "topologyKey": by}


def shunning(by=HOST, **labels):
    return {"affinity": {"podAntiAffinity": {REQUIRED: [term(by, **labels)]}}}


def seeking(by=HOST, **labels):
    return {"affinity": {"podAffinity": {REQUIRED: [term(by, **labels)]}}}


def spreading(by=ZONE, when="DoNotSchedule", **labels):
    return {"topologySpreadConstraints": [term(by, **labels) | {"maxSkew": 1, "whenUnsatisfiable": when}]}


def labelled(built, **labels):
    """A task whose pods have those labels."""
    built["template"]["metadata"]["labels"] = labels
    return built


def protect(cluster, app, **rule):
    """A disruption budget for a service, once its controller has judged it."""
    spec = {"selector": {"matchLabels": {"app": app}}, **rule}
    cluster.create(plain("PodDisruptionBudget", app, "policy/v1", spec=spec))

    def judged():
        status = cluster.get("PodDisruptionBudget", app)["status"]
        return status["currentHealthy"] == status["expectedPods"] > 0

    cluster.wait(judged)
