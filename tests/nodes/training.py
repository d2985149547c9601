"""A job that runs train.py under real torchrun. PyTorch comes from the machine, by a hostPath volume."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from gpuyard.sandbox import SandboxError
from tests.nodes.fixture import images, programs
from tests.nodes.jobs import task


class Training:
    def __init__(self, yard, name, *options):
        self._yard, self._cluster, self.name = yard, yard.cluster, name
        self._options = options
        self.folder = yard.cluster.shared / name
        self.folder.mkdir()
        shutil.copy(Path(__file__).with_name("train.py"), self.folder)
        self._cluster.load_image(images.python())

    def task(self, gpus=8, **options):
        paths = {"torch": str(programs.torch()), "work": str(self.folder)}
        main = {
            "name": "main",
            "image": images.PYTHON,
            "command": [f"{paths['torch']}/bin/torchrun", "train.py", ".", *self._options],
            "workingDir": paths["work"],
            "env": [{"name": "PET_NPROC_PER_NODE", "value": "1"}],  # eight would cost the machine too much
            "resources": {"limits": {"nvidia.com/gpu": gpus}},
            "volumeMounts": [{"name": name, "mountPath": path} for name, path in paths.items()],
        }
        volumes = [{"name": name, "hostPath": {"path": path}} for name, path in paths.items()]
        return task(main, volumes=volumes, **options)

    def journal(self, **wanted):
        path = self.folder / "journal"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [entry for entry in map(json.loads, lines) if wanted.items() <= entry.items()]

    def trains(self, world, attempt=1):
        """Wait for new steps in a world of this size, which must have learnt from every rank's data."""
        __tracebackhide__ = True
        wanted = {"event": "trained", "world": world, "attempt": attempt}
        before = len(self.journal(**wanted))

        def progress():
            status = self._yard.status(self.name)
            if status.get("phase") == "Failed" or status.get("attempt", 0) > attempt:
                pytest.fail(f"{status}\n{self.logs()}")
            return self.journal(**wanted)[before:]

        try:
            entries = self._cluster.wait(progress, f"{self.name} to have {wanted}", timeout=240)
        except AssertionError as error:
            error.add_note(self.logs())
            raise
        assert entries[-1]["slope"] == pytest.approx((world + 1) / 2, abs=0.01)
        return entries[-1]

    def finish(self):
        (self.folder / "finish").touch()

    def logs(self):
        parts = []
        for pod in self._yard.pods(self.name):
            with suppress(SandboxError):  # it has not started, or its node is gone
                parts += [f"--- {pod['metadata']['name']}", self._yard.log(pod)[-3000:]]
        return "\n".join(parts)
