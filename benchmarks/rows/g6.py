"""Attention, backward."""

from benchmarks import attention, gpu
from benchmarks.harness import Case
from tiledsl import kernels


def backward(shape: attention.Shape) -> Case:
    q, k, v, do = (shape.normal() for _ in range(4))
    o, lse = kernels.attention(q, k, v, lse=True, causal=shape.causal)
    leaves = [x.clone().requires_grad_() for x in (q, k, v)]
    theirs, gradients = shape.in_torch("CUDNN_ATTENTION", *leaves), gpu.torch.autograd.grad
    return Case(
        str(shape),
        gpu.Call(kernels.attention_backward, do, q, k, v, o, lse, causal=shape.causal),
        {"cuDNN": lambda: gradients(theirs, leaves, do, retain_graph=True)},
        gpu.agrees(
            lambda: [x.float() for x in gradients(shape.precise(*leaves), leaves, do.float())]
        ),
        2.5 * shape.flops,
    )


ROW = gpu.row("attention backward", 0.70, 1.00, lambda: map(backward, attention.shapes()))
