"""Models in `bf16` on Hopper, beside Inductor. Both sides replay CUDA graphs."""

from functools import partial

import torch

from benchmarks import gpu, model_cases, models
from benchmarks.harness import Row


def forward(name, dtype=torch.bfloat16):
    return models.forward(models.build(name, "cuda", dtype), batch=8, tokens=512, images=32)


def decode(name, dtype=torch.bfloat16):
    return models.decode(models.build(name, "cuda", dtype), batch=8, tokens=512)


def cases():
    works = {f"{name} forward": partial(forward, name) for name in models.NAMES}
    works |= {f"{name} decode step": partial(decode, name) for name in models.DECODERS}
    options = torch.bfloat16, "reduce-overhead", (model_cases.INDUCTOR,), gpu.device_seconds
    return model_cases.cases({name: model_cases.Setup(w, *options) for name, w in works.items()})


def unavailable():
    return gpu.unavailable() or models.unavailable()


ROW = Row("models on Hopper", 0.9, 1.2, cases, lambda call: call(), unavailable=unavailable)
