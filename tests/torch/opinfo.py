"""Runs the samples of torch's OpInfo database through the backend, and compares them with eager.

It is a script because importing that database changes torch's global state. Each operation gets a
line: the numbers of samples that passed, fell back, could not be traced by torch, and failed.
"""

import argparse
import collections
import functools
import random
import re
import sys
import warnings

import torch
from torch._functorch.aot_autograd import aot_function, make_boxed_func
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

from tiledsl.torch import FallbackError
from tiledsl.torch._backend import _compiled, _Options
from tiledsl.torch._lowerings import decompositions

UNINITIALIZED = re.compile(r"(new_)?empty.*|resize_.*")
TOLERANCES = {torch.float16: 1e-2, torch.bfloat16: 5e-2, torch.float32: 2e-4, torch.float64: 1e-7}


def ours(is_guarded):
    return lambda graph, _: make_boxed_func(_compiled(_Options(strict=True), graph, is_guarded))


def theirs(graph, _):
    return make_boxed_func(graph.forward)


def as_function(op, sample):
    """With the sample's tensors as its only arguments."""
    leaves, tree = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))

    def call(*tensors):
        rest = iter(tensors)
        filled = [next(rest) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
        first, args, kwargs = pytree.tree_unflatten(filled, tree)
        results = pytree.tree_leaves(op.op(first, *args, **kwargs))
        return [result for result in results if isinstance(result, torch.Tensor)]

    return call, [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def outcome(fn, tensors, like=None):
    """The results, the gradients of a weighted sum of them, and the arguments afterwards.

    A backward pass reads the weights, and may read the results. With `like`, both are first rounded
    to that outcome's dtypes, so that a wider run solves the same problem as the narrow one.
    """
    copies = [torch.clone(t.detach()).requires_grad_(t.requires_grad) for t in tensors]
    results = fn(*copies)
    sources, sinks = ([t for t in side if t.requires_grad] for side in (copies, results))
    if sources and sinks:
        dtypes = [(like or results)[i].dtype for i, t in enumerate(results) if t.requires_grad]
        weights = []
        for t, dtype in zip(sinks, dtypes, strict=True):
            weights.append(torch.arange(t.numel()).cos().view(t.shape).to(dtype).to(t))
            if like and not torch.equal(rounded := t.to(dtype).to(t), t):
                t.data.copy_(rounded)
        results = [*results, *torch.autograd.grad(sinks, sources, weights, materialize_grads=True)]
    return [*results, *copies]


def verdict(op, sample, dtype, dynamic):
    call, tensors = as_function(op, sample)
    traced = functools.partial(aot_function, call, dynamic=dynamic)
    try:
        wanted = outcome(call, tensors)
    except Exception:
        return "untraced"
    try:
        found = outcome(traced(ours(True), ours(False), decompositions=decompositions()), tensors)
        try:
            assert_close(found, wanted, dtype)
        except AssertionError:
            # Eager rounds too, and after every step.
            wide = [t.double() if t.is_floating_point() else t for t in tensors]
            exact = outcome(call, wide, like=wanted)
            assert_close(found, [a.to(b.dtype) for a, b in zip(exact, wanted, strict=True)], dtype)
    except FallbackError as error:
        return "fallback", str(error).splitlines()[1]
    except Exception as error:
        try:
            assert_close(outcome(traced(theirs), tensors), wanted, dtype)
        except Exception:
            return "untraced"
        return "failed", f"{sample.summary()}: {type(error).__name__}: {error}"
    return "passed"


def assert_close(found, wanted, dtype):
    for a, b in zip(found, wanted, strict=True):
        tolerance, scale = 0, 0
        if b.is_floating_point() and b.numel():
            tolerance = max(TOLERANCES[b.dtype], TOLERANCES.get(dtype, 0))
            scale = max(b.detach().nan_to_num(0, 0, 0).abs().median().item(), 0.1)
        torch.testing.assert_close(a, b, rtol=tolerance, atol=tolerance * scale, equal_nan=True)


def sweep(op, options):
    dtype, device = getattr(torch, options.dtype), options.device
    gradients = options.gradients and op.supports_autograd
    gradients = gradients and dtype in op.supported_backward_dtypes(device)
    samples = list(op.sample_inputs(device, dtype, requires_grad=gradients))
    random.Random(options.seed).shuffle(samples)
    counts, notes = collections.Counter(), {}
    for sample in samples[: options.samples]:
        found = verdict(op, sample, dtype, options.dynamic)
        kind, note = (found, None) if isinstance(found, str) else found
        counts[kind] += 1
        if note:
            notes.setdefault(kind, " ".join(note.split())[:600])
    print(op.full_name, dict(counts), *notes.values(), flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="?", default=".*", help="a pattern for the operations")
    parser.add_argument("--samples", type=int, help="the most that an operation gets")
    parser.add_argument("--part", type=int, nargs=2, default=(0, 1), metavar=("INDEX", "COUNT"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--gradients", action="store_true")
    parser.add_argument("--dynamic", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with torch.backends.cudnn.flags(enabled=False):
        report(options)


def report(options):
    chosen = [
        op
        for op in op_db
        if re.fullmatch(options.names, op.full_name)
        and not UNINITIALIZED.fullmatch(op.name)
        and op.supports_dtype(getattr(torch, options.dtype), options.device)
    ]
    index, count = options.part
    total = sum((sweep(op, options) for op in chosen[index::count]), collections.Counter())
    print("total", dict(total))
    sys.exit(bool(total["failed"]) or not total["passed"])


if __name__ == "__main__":
    main()
