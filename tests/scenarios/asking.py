"""The `gpuyard` command, run against the test's cluster."""

import json
import subprocess
import sys


def tell(cluster, *arguments):
    command = [sys.executable, "-m", "gpuyard", *map(str, arguments), "--kubeconfig", cluster.kubeconfig]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout


def ask(cluster, *arguments):
    return json.loads(tell(cluster, *arguments, "-o", "json"))
