"""Models in `f32` on the CPU, beside eager and Inductor, which needs a C++ compiler."""

from functools import partial

import torch

from benchmarks import model_cases, models
from benchmarks.harness import HostTimer, Row


def forward(name, dtype):
    return models.forward(models.build(name, "cpu", dtype), batch=1, tokens=128, images=1)


def cases():
    options = torch.float32, "default", ("eager", model_cases.INDUCTOR), HostTimer(0.15)
    setups = {name: model_cases.Setup(partial(forward, name), *options) for name in models.NAMES}
    return model_cases.cases(setups)


ROW = Row("models on the CPU", 0.9, 1.15, cases, lambda call: call(), True, models.unavailable)
