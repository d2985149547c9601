"""Runs other projects' controllers against the sandbox: the real ones from a folder, or else imitations.

CONTRIBUTING.md says what the folder holds. Some of the real ones listen on every interface, whatever they are
told, so they run only in a network namespace that has nothing but loopback.
"""

import base64
import json
import os
import shutil
import socket
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
import yaml

from gpuyard.kube import ApiError, Resource, resources
from gpuyard.sandbox import gpu_node
from gpuyard.sandbox.processes import free_ports
from tests.controller.webhook import CONFIGURATIONS
from tests.kinds import imitations
from tests.kinds.objects import RESOURCES, RUNTIMES
from tests.scenarios.stage import PRODUCT
from tests.support.cluster import condition

FOLDER = os.environ.get("GPUYARD_TEST_CONTROLLERS")
_IMITATED = {
    "jobset": (imitations.job_sets, RESOURCES["JobSet"]),
    "trainer": (imitations.train_jobs, RESOURCES["TrainJob"], RUNTIMES),
    "training-operator": (imitations.pytorch_jobs, RESOURCES["PyTorchJob"]),
    "mpi-operator": (imitations.mpi_jobs, RESOURCES["MPIJob"]),
    "kuberay": (imitations.ray, RESOURCES["RayCluster"], RESOURCES["RayJob"]),
    "lws": (imitations.leader_worker_sets, RESOURCES["LeaderWorkerSet"]),
}
_WEBHOOKS = {one.kind: one for one in (CONFIGURATIONS, resources.MUTATING_WEBHOOKS)}
_CERTIFICATES = Path("/tmp/k8s-webhook-server/serving-certs")
_NODE_POOLS = Resource("karpenter.sh/v1", "NodePool", "nodepools", False)
_NODE_CLASSES = Resource("karpenter.kwok.sh/v1alpha1", "KWOKNodeClass", "kwoknodeclasses", False)


def define(cluster, *definitions):
    """Each is a CRD, or the Resource of one that takes any fields. Returns once they are served."""
    for one in definitions:
        cluster.apply(crd := _any_fields(one) if isinstance(one, Resource) else one)
        name = crd["metadata"]["name"]
        cluster.wait(lambda name=name: _established(cluster.get(resources.CRDS, name)))


def _established(crd):
    return condition(crd, "Established").get("status") == "True"


def _any_fields(resource):
    group, _, version = resource.api_version.partition("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": resource.kind, "plural": resource.plural},
    }
    spec["versions"] = [{"name": version, "served": True, "storage": True, "schema": schema}]
    meta = {"name": f"{resource.plural}.{group}", "annotations": {"api-approved.kubernetes.io": "unapproved"}}
    return {
        "apiVersion": resources.CRDS.api_version,
        "kind": resources.CRDS.kind,
        "metadata": meta,
        "spec": spec,
    }


class Imitations(ExitStack):
    real = False

    def __init__(self, cluster):
        super().__init__()
        self._cluster = cluster

    def start(self, *names):
        for name in names:
            define(self._cluster, *_IMITATED[name][1:])
            self.repeat(_IMITATED[name][0])

    def start_autoscaler(self, name, stock):
        define(self._cluster, resources.PROVISIONING_REQUESTS)
        self.repeat(imitations.Autoscaler(stock))

    def repeat(self, look):
        stopped = threading.Event()

        def run():
            while not stopped.wait(0.15):
                with suppress(ApiError):  # It looks again.
                    look(self._cluster)

        thread = threading.Thread(target=run)
        thread.start()
        self.callback(thread.join)
        self.callback(stopped.set)


class Programs(ExitStack):
    real = True

    def __init__(self, cluster, directory):
        super().__init__()
        self._cluster, self._sandbox, self._directory = cluster, cluster.sandbox, directory

    def start(self, *names):
        for name in names:
            (port,) = free_ports(1)
            hooks = self._install(name)
            self._run(name, *self._flags(name, port))
            if hooks:
                self._cluster.wait(lambda port=port: _listens(port), f"{name}'s webhook", 60)
            for hook in hooks:
                self._point_at(hook, port)

    def _flags(self, name, port):
        config = {"webhook": {"port": port}, "leaderElection": {"leaderElect": False}}
        config |= {"metrics": {"bindAddress": "0"}, "health": {"healthProbeBindAddress": "0"}}
        off = ("--metrics-bind-address=0", "--health-probe-bind-address=0")
        if name == "kuberay":
            return "--enable-leader-election=false", "--metrics-addr=0", off[1]
        if name == "mpi-operator":
            return f"--kubeConfig={self._sandbox.kubeconfig}", "--lock-namespace=default"
        if name == "training-operator":
            self._cluster.add_namespace("kubeflow")
            secret = {"name": "training-operator-webhook-cert", "namespace": "kubeflow"}
            self._cluster.create({"kind": "Secret", "metadata": secret})
            unused = {"metadata": {"name": "validator.training-operator.kubeflow.org"}, "webhooks": []}
            self._sandbox.call(self._sandbox.kube.create(CONFIGURATIONS, unused))
            return "--enable-scheme=pytorchjob", f"--webhook-server-port={port}", *off
        group = {"trainer": "trainer.kubeflow.org", "jobset": "jobset.x-k8s.io", "lws": "lws.x-k8s.io"}[name]
        config |= {"apiVersion": f"config.{group}/v1alpha1", "kind": "Configuration"}
        config["certManagement" if name == "trainer" else "internalCertManagement"] = {"enable": False}
        return (f"--config={self._write(f'{name}.json', config)}",)

    def start_autoscaler(self, name, stock):
        self._install(name)
        if name == "karpenter":
            self._start_karpenter(stock)
            return
        node = gpu_node("template", 4, product="k80")
        del node["metadata"]["labels"]["kubernetes.io/hostname"]
        group = {"name": "k80", "max-count": str(stock)}
        node["metadata"]["annotations"] = {
            f"cluster-autoscaler.kwok.nodegroup/{k}": v for k, v in group.items()
        }
        config = {"apiVersion": "v1alpha1", "readNodesFrom": "configmap", "nodes": {"skipTaint": True}}
        config |= {
            "nodegroups": {"fromNodeLabelKey": PRODUCT},
            "configmap": {"name": "kwok-provider-templates"},
        }
        for key, value in (
            ("config", config),
            ("templates", {"apiVersion": "v1", "kind": "List", "items": [node]}),
        ):
            meta = {"name": f"kwok-provider-{key}"}
            self._cluster.create({"kind": "ConfigMap", "metadata": meta, "data": {key: json.dumps(value)}})
        waits = (
            "scan-interval",
            "scale-down-delay-after-add",
            "scale-down-unneeded-time",
            "unremovable-node-recheck-timeout",
        )
        self._run(
            name,
            *("--cloud-provider=kwok", f"--kubeconfig={self._sandbox.kubeconfig}", "--leader-elect=false"),
            *(
                "--namespace=default",
                "--enable-provisioning-requests",
                f"--address=127.0.0.1:{free_ports(1)[0]}",
                *(f"--{one}=2s" for one in waits),
            ),
        )

    def _start_karpenter(self, stock):
        sandbox = self._sandbox
        place = {"karpenter.sh/capacity-type": "on-demand", "topology.kubernetes.io/zone": "a"}
        needs = [{"key": key, "operator": "In", "values": [value]} for key, value in place.items()]
        kind = {"name": "k80", "architecture": "amd64", "operatingSystems": ["linux"]}
        kind |= {"resources": gpu_node("", 4)["status"]["capacity"]}
        kind["offerings"] = [{"Price": 1, "Available": True, "Requirements": needs}]
        node_class = {"group": "karpenter.kwok.sh", "kind": _NODE_CLASSES.kind, "name": "k80"}
        node = {
            "metadata": {"labels": {PRODUCT: "k80"}},
            "spec": {"nodeClassRef": node_class, "requirements": needs},
        }
        pool = {"template": node, "limits": {"nvidia.com/gpu": 4 * stock}}
        pool["disruption"] = {"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]}
        for resource, body in ((_NODE_CLASSES, {}), (_NODE_POOLS, {"spec": pool})):
            sandbox.call(sandbox.kube.apply(resource, {"metadata": {"name": "k80"}} | body))
        metrics, health = free_ports(2)
        self._run(
            "karpenter",
            *("--disable-leader-election", f"--metrics-port={metrics}", f"--health-probe-port={health}"),
            f"--instance-types-file-path={self._write('types.json', [kind])}",
        )

    def _drop_finalizers(self, crd):
        """Its controller is gone, and they would keep the CRD."""
        spec = crd["spec"]
        version, names = f"{spec['group']}/{spec['versions'][0]['name']}", spec["names"]
        kind = Resource(version, names["kind"], names["plural"], spec["scope"] == "Namespaced")
        for one in self._cluster.list(kind):
            with suppress(ApiError):
                self._cluster.patch(kind, one["metadata"]["name"], {"metadata": {"finalizers": None}})

    def _install(self, name):
        """Applies its CRDs, and returns its webhook configurations."""
        if not FOLDER or not Path(FOLDER, name, "controller").exists():
            pytest.skip(f"GPUYARD_TEST_CONTROLLERS names no folder with {name}")
        assert [interface for _, interface in socket.if_nameindex()] == ["lo"], (
            "run this by make test-controllers"
        )
        files = sorted(Path(FOLDER, name).glob("*.yaml"))
        found = [one for file in files for one in yaml.load_all(file.read_bytes(), yaml.CSafeLoader) if one]
        for crd in (one for one in found if one["kind"] == resources.CRDS.kind):
            define(self._cluster, crd)
            self.callback(self._drop_finalizers, crd)
        return [one for one in found if one["kind"] in _WEBHOOKS]

    def _run(self, name, *flags):
        _CERTIFICATES.mkdir(parents=True, exist_ok=True)
        for suffix in ("crt", "key"):
            shutil.copy(self._sandbox.directory / f"server.{suffix}", _CERTIFICATES / f"tls.{suffix}")
        env = {"KUBECONFIG": str(self._sandbox.kubeconfig), "KWOK_PROVIDER_MODE": "local", "TMPDIR": "/tmp"}
        processes = self._sandbox.processes
        processes.start(name, [Path(FOLDER, name, "controller"), *flags], POD_NAMESPACE="default", **env)
        self.callback(lambda: print(name, processes.tail(name, 40), sep="\n"))
        self.callback(processes.stop, name)

    def _point_at(self, configuration, port):
        authority = base64.b64encode((self._sandbox.directory / "ca.crt").read_bytes()).decode()
        for hook in configuration["webhooks"]:
            url = f"https://127.0.0.1:{port}{hook['clientConfig']['service']['path']}"
            hook["clientConfig"] = {"url": url, "caBundle": authority}
        resource, name = _WEBHOOKS[configuration["kind"]], f"at-{port}"
        self._sandbox.call(self._sandbox.kube.create(resource, configuration | {"metadata": {"name": name}}))
        self.callback(self._cluster.delete, resource, name)

    def _write(self, name, content):
        (self._directory / name).write_text(json.dumps(content))
        return self._directory / name


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
