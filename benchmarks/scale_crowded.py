"""The memory of `scale`'s cluster, with 50,000 pods of other schedulers and a volume for every job."""

from collections.abc import Iterable, Iterator

from benchmarks import gangs, scale
from benchmarks.figures import Figure, Options
from benchmarks.rig import Rig
from gpuyard.kube import Object, resources

_OTHERS_ON_A_NODE, _REPLICAS = 50, 10
_AT_ONCE = 2000


def run(options: Options) -> Iterator[Figure]:
    with scale.loaded(options, _with_volumes) as (rig, size):
        before = rig.operator_megabytes()
        nodes = len(rig.sandbox.call(rig.sandbox.kube.list(resources.NODES, metadata_only=True)))
        others = range(nodes * _OTHERS_ON_A_NODE)
        for first in others[::_AT_ONCE]:
            rig.submit(_other_pod(number, nodes) for number in others[first : first + _AT_ONCE])
        rig.bound("other", len(others))
        rig.settle()
        rig.run_gangs("latecomer", 1, 2, plain=False)
        peak = rig.operator_megabytes(peak=True)
        yield from scale.restart(rig)
        peak = max(peak, rig.operator_megabytes(peak=True))
        title = f"Peak memory: {size}, {len(others):,} others"
        yield Figure(title, peak, "MB", at_most=500, baseline=f"{before:.0f} MB without the others")


def _with_volumes(rig: Rig, submitted: Iterable[Object]) -> None:
    """Each job mounts a claim of its own, whose volume has a node affinity that all nodes meet."""
    jobs = list(submitted)
    rig.submit(one for job in jobs for one in _bound_claim(job["metadata"]["name"]))
    rig.settle()
    for job in jobs:
        volume = {"name": "data", "persistentVolumeClaim": {"claimName": job["metadata"]["name"]}}
        for task in job["spec"]["tasks"]:
            task["template"]["spec"]["volumes"] = [volume]
    rig.submit(jobs)


def _bound_claim(name: str) -> Iterator[Object]:
    head, size = {"apiVersion": "v1", "metadata": {"name": name}}, {"storage": "1Ti"}
    shared = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
    volume = {
        "capacity": size,
        "claimRef": {"namespace": "default", "name": name},
        "csi": {"driver": "files.example.com", "volumeHandle": name},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    yield head | {"kind": "PersistentVolume", "spec": shared | volume}
    claim = {"volumeName": name, "resources": {"requests": size}}
    yield head | {"kind": "PersistentVolumeClaim", "spec": shared | claim}


def _other_pod(number: int, nodes: int) -> Object:
    """One application in ten keeps its replicas apart."""
    pod, app = gangs.template("other", gpus=0), f"app-{number // _REPLICAS}"
    pod["metadata"]["name"] = f"other-{number}"
    pod["metadata"]["labels"] |= {"app": app, "pod-template-hash": f"{number // _REPLICAS:010x}"}
    pod["spec"]["nodeName"] = f"node-{number % nodes}"
    pod["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "100m", "memory": "128Mi"}}
    if number // _REPLICAS % 10 == 0:
        term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": "kubernetes.io/hostname"}
        pod["spec"]["affinity"] = {
            "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
        }
    return {"apiVersion": "v1", "kind": "Pod", **pod}
