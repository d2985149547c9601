import json

import pytest

from tests.cli.conftest import offline
from tests.install.conftest import yard
from tests.support.operator import operator, operator_process

__all__ = ["offline", "operator", "operator_process", "yard"]


class Report(dict):
    def says(self, check, result, *words):
        __tracebackhide__ = True
        found, text = self[check]
        assert found == result and all(word in text for word in words), self
        return True


@pytest.fixture
def doctor(cluster, offline):
    """Runs the command. Gives (result, finding) by check, and insists on the exit code."""

    def run(*flags, code=1, kubeconfig=cluster.kubeconfig):
        rows = json.loads(offline("doctor", "-o", "json", "--kubeconfig", kubeconfig, *flags, code=code).out)
        return Report({row["check"]: (row["result"], row["finding"]) for row in rows})

    return run
