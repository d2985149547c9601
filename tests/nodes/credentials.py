"""Kubeconfigs of each kind, for observers."""

import json
from pathlib import Path

import yaml

from tests.web.callers import SYSTEM, account


def observers(cluster):
    """By the kind of their credentials."""
    sandbox = cluster.sandbox
    account(cluster, "observer", "gpuyard-observer")
    cluster.kubectl(
        "-n", SYSTEM, "create", "rolebinding", "leads", "--role=gpuyard-observer", "--group=leads"
    )
    with_token = sandbox.service_account_kubeconfig("observer", "default")
    config = yaml.safe_load(with_token.read_text())
    version = "client.authentication.k8s.io/v1"
    proof = {"apiVersion": version, "kind": "ExecCredential", "status": config["users"][0]["user"]}
    plugin = {
        "apiVersion": version,
        "interactiveMode": "Never",
        "command": "echo",
        "args": [json.dumps(proof)],
    }
    config["users"][0]["user"] = {"exec": plugin}
    (with_plugin := Path(sandbox.directory, "plugin.kubeconfig")).write_text(json.dumps(config))
    return {
        "token": with_token,
        "certificate": sandbox.user_kubeconfig("lea", ["leads"]),
        "plugin": with_plugin,
    }
