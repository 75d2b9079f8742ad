"""Indices made by shifts and bitwise operations."""

import random

import numpy as np
import pytest
from checking.marks import findings

import tiledsl as tile
from tiledsl import In, InOut, Out, f32, i64, numerics, u32
from tiledsl.check.model.bits import OPERATIONS, Bits
from tiledsl.check.model.intervals import Interval
from tiledsl.check.model.vocabulary import NO_PROMISES, Vocabulary
from tiledsl.check.solver import Answer, Solver
from tiledsl.ir.conditions import equal
from tiledsl.ir.expr import as_expr

K, N = tile.dims("K N")


@findings()
def test_a_shift_by_a_loop_variable_is_refuted(x: InOut[f32, N]):
    for s in range(4):
        for i in tile.grid(N):
            if i + (1 << s) < N:
                x[i] += x[i + 2**s]  # error[race]


@findings()
def test_masks_of_any_kind_are_refuted(x: In[f32, N], y: InOut[f32, N]):
    for i in tile.grid(N):
        a = x[i ^ 5]  # error[bounds]
        b = x[i ^ (i >> 1)]  # error[bounds]
        y[i & (i - 1)] = a + b  # error[race]


@findings()
def test_a_mask_bounds_an_index(x: In[f32, N], y: Out[f32, N]):
    for i in tile.grid(N):
        y[i] = x[(i + 1) & (N - 1)]


@findings()
def test_fields_that_share_no_bit_add_up(x: In[f32, N, 16], y: Out[f32, 16 * N]):
    for n in tile.grid(tile.blocks(N)):
        y[(n.index[:, None] << 4) | tile.arange(16)] = x[n]


@findings()
def test_partners_of_a_butterfly(x: InOut[f32, 64]):
    for k in range(6):
        for i in tile.grid(64):
            if i < (partner := i ^ (1 << k)):
                x[i], x[partner] = x[partner], x[i]


@findings()
def test_a_tree_of_shifts(x: InOut[f32, 1024]):
    for s in range(10):
        for i in tile.grid(512 >> s):
            x[i << (s + 1)] += x[(i << (s + 1)) + (1 << s)]


@findings(where=[K >= 1])
def test_a_hash_of_a_position_hides_no_proof(x: In[f32, K], y: Out[f32, N]):
    for n in tile.grid(tile.blocks(N)):
        h = n.index.astype(u32)
        h = (h ^ (h >> 16)) * 0x85EBCA6B
        h = (h ^ (h >> 13)) * 0xC2B2AE35
        y[n] = x[(h ^ (h >> 16)).astype(i64) % K]


RANGES = [(0, 1), (0, 7), (1, 12), (0, 31), (20, 50), (0, 20), (-4, 70), (-999, 999), (0, 1 << 40)]


@pytest.mark.parametrize("seed", range(4))
def test_the_model_admits_what_really_happens(seed):
    rng = random.Random(seed)
    for _ in range(100):
        vocabulary = Vocabulary()
        bits, facts = Bits(vocabulary), []
        operands = [(as_expr(n), n) for n in (1, 2, rng.randint(-99, 99))]
        for low, high in rng.sample(RANGES, 3):
            variable = vocabulary.variable(Interval(low, high))
            number = rng.choice([low, high, rng.randint(low, high), min(max(20, low), high)])
            scale, shift = rng.choice([1, 1, 8, -2]), rng.choice([0, 0, 1, -1])
            operands.append((variable * scale + shift, number * scale + shift))
            facts.append(equal(variable, number))
        for primitive in rng.choices(OPERATIONS, k=4):
            (a, x), (b, y) = rng.choices(operands, k=2)
            if primitive is numerics.POW:
                a, x = as_expr(2), 2
            if (term := bits.result(primitive, a, b, 64)) is not None:
                real = int(primitive.evaluate(i64, np.array(x), np.array(y)))
                term = vocabulary.wrap(term, Interval(-(1 << 63), (1 << 63) - 1))
                operands += [(term, real), (term - 1, real - 1)] if abs(real) < 1 << 62 else []
                facts.append(equal(term, real))
        answer = Solver().decide(vocabulary.complete(facts, NO_PROMISES), quick=True)
        assert answer is not Answer.IMPOSSIBLE, facts
