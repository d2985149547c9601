"""The command lines of the control plane's four programs."""

import json
from pathlib import Path

# Not node-lifecycle: the simulated kubelets renew no leases, and set the node taints themselves.
_CONTROLLERS = (
    "clusterrole-aggregation",
    "cronjob",
    "daemonset",
    "deployment",
    "disruption",
    "ephemeral-volume",
    "garbage-collector",
    "job",
    "namespace",
    "persistentvolume-binder",
    "persistentvolume-protection",
    "persistentvolumeclaim-protection",
    "pod-garbage-collector",
    "replicaset",
    "resourceclaim",
    "resourcequota",
    "serviceaccount",
    "statefulset",
    "taint-eviction",
    "ttl-after-finished",
    "validatingadmissionpolicy-status",
)
_GATES = "--feature-gates=DRAConsumableCapacity=true"
"""For fractions under DRA. It changes nothing for devices that allow only one allocation."""
_AS_CLIENT = ("--leader-elect=false", "--secure-port=0", "--kube-api-qps=2000", "--kube-api-burst=4000")


def etcd(directory: Path, port: int, peer_port: int) -> list[str]:
    """Every user of the machine can connect to 127.0.0.1, so both ports ask for a certificate."""
    clients, peers = f"https://127.0.0.1:{port}", f"https://127.0.0.1:{peer_port}"
    tls = (
        f"trusted-ca-file={directory / 'etcd-ca.crt'}",
        f"cert-file={directory / 'etcd.crt'}",
        f"key-file={directory / 'etcd.key'}",
        "client-cert-auth=true",
    )
    return [
        *(f"--{side}{flag}" for side in ("", "peer-") for flag in tls),
        f"--data-dir={directory / 'etcd'}",
        f"--listen-client-urls={clients}",
        f"--advertise-client-urls={clients}",
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=default={peers}",
        "--logger=zap",
        "--log-level=warn",
    ]


def api_server(directory: Path, port: int, etcd_port: int) -> list[str]:
    return [
        f"--etcd-servers=https://127.0.0.1:{etcd_port}",
        f"--etcd-cafile={directory / 'etcd-ca.crt'}",
        f"--etcd-certfile={directory / 'etcd.crt'}",
        f"--etcd-keyfile={directory / 'etcd.key'}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        f"--secure-port={port}",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/16",
        f"--tls-cert-file={directory / 'server.crt'}",
        f"--tls-private-key-file={directory / 'server.key'}",
        f"--client-ca-file={directory / 'ca.crt'}",
        "--service-account-issuer=https://kubernetes.default.svc",
        f"--service-account-key-file={directory / 'tokens.key'}",
        f"--service-account-signing-key-file={directory / 'tokens.key'}",
        "--anonymous-auth=false",
        "--authorization-mode=RBAC",
        "--allow-privileged=true",
        # It would taint each new node as not ready, for the node-lifecycle controller to undo.
        "--disable-admission-plugins=TaintNodesByCondition",
        "--delete-collection-workers=8",
        _GATES,
    ]


def audit(directory: Path) -> list[str]:
    """More flags for the API server, to log every write. Writes the policy that they name."""
    policy = {
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "Metadata", "verbs": ["create", "update", "patch", "delete", "deletecollection"]}
        ],
    }
    (directory / "audit-policy.json").write_text(json.dumps(policy))
    return [
        f"--audit-policy-file={directory / 'audit-policy.json'}",
        f"--audit-log-path={directory / 'audit.log'}",
        "--audit-log-maxsize=100000",  # megabytes; a rotation would hide writes from the count
    ]


def controller_manager(kubeconfig: Path) -> list[str]:
    controllers = ",".join(f"{name}-controller" for name in _CONTROLLERS)
    return [f"--kubeconfig={kubeconfig}", f"--controllers={controllers}", _GATES, *_AS_CLIENT]


def scheduler(kubeconfig: Path) -> list[str]:
    return [f"--kubeconfig={kubeconfig}", _GATES, *_AS_CLIENT]
