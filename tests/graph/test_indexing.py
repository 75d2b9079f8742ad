import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tiledsl import f32
from tiledsl import graph as g
from tiledsl.graph.algebra import View
from tiledsl.ir.expr import Coord, Sym

B, S = Sym("B"), Sym("S")


def elements(node, source):
    if not isinstance(node, View):
        return source
    shape = [size.constant for size in node.shape]
    points = (dict(zip(map(Coord, range(9)), point, strict=False)) for point in np.ndindex(*shape))
    return np.reshape([source[tuple(i.evaluate(p) for i in node.index)] for p in points], shape)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.randoms())
def test_any_chain_of_views_reads_what_numpys_would(rng):
    source = array = np.arange(144).reshape(4, 6, 6)
    node = g.placeholder(array.shape, f32)
    for _ in range(5):
        first = rng.choice([n for n in range(1, array.size + 1) if array.size % n == 0])
        second = math.gcd(array.size // first, rng.choice([2, 3, 4, 6]))
        shape, order, axis = (first, second, -1), rng.sample(range(3), 3), rng.randrange(3)
        array, node = (
            array.reshape(shape).transpose(order),
            g.permute(g.reshape(node, shape), order),
        )
        if rng.random() < 0.3:
            array, node = np.flip(array, axis), g.flip(node, axis)
        if rng.random() < 0.2 and array.shape[axis] > 2:
            array = array.take(range(1, array.shape[axis], 2), axis)
            node = g.narrow(node, axis, 1, array.shape[axis], 2)
    np.testing.assert_array_equal(elements(node, source), array)


def test_splitting_heads_and_joining_them_again_cancels_for_all_sizes():
    x = g.placeholder((B * (S + 1), 576), f32)
    heads = g.permute(g.reshape(x, (B, S + 1, 9, 64)), (0, 2, 1, 3))
    assert g.reshape(g.permute(heads, (0, 2, 1, 3)), (-1, 576)) is x
