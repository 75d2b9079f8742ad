"""Library kernels under `REPRODUCIBLE`, with data whose sums depend on their order."""

import numpy as np
from programs import accepted
from tiledsl.kernels import reference

import tiledsl as tile
from tiledsl import kernels


def _normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


CASES = {
    "softmax": (kernels.softmax, reference.softmax, [_normal(9, 700)]),
    "layer norm": (kernels.layer_norm, reference.layer_norm, [_normal(9, 700), *_normal(2, 700)]),
    "matmul": (kernels.matmul, np.matmul, [_normal(37, 70), _normal(70, 45)]),
    "sum": (accepted.total, np.sum, [_normal(9001)]),
    "cumsum": (kernels.cumsum, lambda x: np.cumsum(x, -1), [_normal(3, 700)]),
}
KERNELS = {
    name: tile.kernel(requires=[tile.REPRODUCIBLE])(kernel.definition.fn)
    for name, (kernel, _, _) in CASES.items()
}


def bits(name, choose=lambda kernel: kernel):
    return choose(KERNELS[name])(*CASES[name][2]).tobytes()
