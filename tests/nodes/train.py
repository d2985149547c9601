"""What the tests give to torchrun: it fits a line, and talks to the test through files in one folder.

    train.py FOLDER [--save-every STEPS] [--save-takes SECONDS]

It resumes from `checkpoint`, saves that on SIGTERM, ends once `finish` exists, and writes to `journal`.
"""

import argparse
import itertools
import json
import os
import signal
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

parser = argparse.ArgumentParser()
parser.add_argument("folder", type=Path)
parser.add_argument("--save-every", type=int)
parser.add_argument("--save-takes", type=float, default=0)
options = parser.parse_args()
checkpoint, signals = options.folder / "checkpoint", []


def record(event):
    if dist.get_rank() == 0:
        entry = {"event": event, "step": step, "world": dist.get_world_size(), "slope": model.weight.item()}
        with (options.folder / "journal").open("a") as journal:
            print(json.dumps(entry | {"attempt": int(os.environ["GPUYARD_ATTEMPT"])}), file=journal)


def save():
    if dist.get_rank() == 0:
        time.sleep(options.save_takes)
        torch.save({"step": step, "model": model.state_dict()}, checkpoint.with_suffix(".new"))
        checkpoint.with_suffix(".new").rename(checkpoint)
        record("saved")


def anyone(flag):
    votes = torch.tensor(1 if flag else 0)
    dist.all_reduce(votes)
    return bool(votes)


signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
# A dead machine closes no connection, so its peers notice only by this timeout.
dist.init_process_group("gloo", timeout=timedelta(seconds=25))
model, first = torch.nn.Linear(1, 1, bias=False), 0
if checkpoint.exists():
    saved = torch.load(checkpoint)
    model.load_state_dict(saved["model"])
    first = saved["step"]

dist.broadcast(model.weight.data, 0)
for step in itertools.count(first):
    if (step - first) % 10 == 0:
        record("started" if step == first else "trained")
    if anyone(signals):
        save()
        sys.exit(1)
    if anyone((options.folder / "finish").exists()):
        break
    if options.save_every and step % options.save_every == 0:
        save()
    # Each rank's data has another slope, and only their mean is the same for all.
    inputs = torch.ones(4, 1)
    model.zero_grad()
    torch.nn.functional.mse_loss(model(inputs), inputs * (dist.get_rank() + 1)).backward()
    dist.all_reduce(model.weight.grad)
    model.weight.data -= 0.25 * model.weight.grad / dist.get_world_size()
    time.sleep(0.1)

record("finished")
dist.destroy_process_group()
