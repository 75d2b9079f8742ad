"""A terse way to write lane IR, and to run it in the simulator."""

from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from tiledsl.codegen.backend import Placement
from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.gpu.lanes import Address, Immediate, Register, Space
from tiledsl.codegen.gpu.launch import Launch
from tiledsl.ir import primitives as p
from tiledsl.ir.dtypes import DTYPES, bool_, i32, i64
from tiledsl.ir.primitives import Form
from tiledsl.ir.types import Array, Role
from tiledsl.simulator.executor import Simulation
from tiledsl.simulator.memory import Buffer

DTYPE_OF = {dtype.numpy: dtype for dtype in reversed(DTYPES.values())}


def _operator(primitive):
    return lambda self, other: self.code.apply(primitive, self, other)


class Term:
    """A register with arithmetic."""

    def __init__(self, code, register):
        self.code, self.register, self.dtype = code, register, register.dtype

    __add__ = __radd__ = _operator(p.ADD)
    __mul__ = __rmul__ = _operator(p.MUL)
    __sub__, __floordiv__, __mod__ = map(_operator, (p.SUB, p.QUOTIENT, p.REMAINDER))
    __and__, __xor__, __lt__, equals = map(_operator, (p.AND, p.XOR, p.LT, p.EQ))

    def to(self, dtype):
        return self.code.apply(p.CAST, self, dtype=dtype)

    def set(self, value):
        self.code.add(lanes.Assign((self.register,), (operand(value, self.dtype),)))


def operand(value, dtype=i32):
    if value is None or isinstance(value, Register | Immediate):
        return value
    return value.register if isinstance(value, Term) else Immediate(dtype, value)


def operands(values, dtype=i32):
    return tuple(operand(value, dtype) for value in values)


def shared(base, offset=0):
    return Address(Space.SHARED, operand(base), offset)


@dataclass
class Code:
    """One function. Its words are the addresses of `arrays`; those in `outputs` may be written."""

    arrays: dict = field(default_factory=dict)
    outputs: tuple = ("out",)
    threads: int = 128
    shared_bytes: int = 4096
    tensor_maps: tuple = ()
    blocks: int = 1
    expected: dict = field(default_factory=dict)

    def __post_init__(self):
        self._bodies = [[]]
        self.thread = self.special(lanes.Special.THREAD)

    def add(self, *instructions):
        self._bodies[-1].extend(instructions)

    def new(self, dtype, variable=False):
        return Term(self, Register(dtype, variable))

    def variable(self, dtype, value=None):
        term = self.new(dtype, variable=True)
        if value is not None:
            term.set(value)
        return term

    def special(self, which):
        term = self.new(i32)
        self.add(lanes.ReadSpecial(term.register, which))
        return term

    def apply(self, primitive, *values, dtype=None):
        source = next(value.dtype for value in reversed(values) if isinstance(value, Term))
        term = self.new(dtype or (bool_ if primitive.form is Form.PREDICATE else source))
        self.add(lanes.Compute(term.register, primitive, operands(values, source)))
        return term

    def at(self, name, index, offset=0):
        """The address of an element of an array, counted as if it were contiguous."""
        base, size = self.new(i64), self.arrays[name].itemsize
        self.add(lanes.ReadWord(base.register, list(self.arrays).index(name)))
        index = index.to(i64) if isinstance(index, Term) else index
        return Address(Space.GLOBAL, operand(base + index * size), offset * size)

    def load(self, address, dtype, count=1, when=None, read_only=False):
        terms = [self.new(dtype) for _ in range(count)]
        self.add(lanes.Load(operands(terms), address, operand(when), read_only))
        return terms

    def store(self, address, *values, when=None):
        self.add(lanes.Store(address, operands(values), operand(when)))

    def barrier(self, number=0, threads=None, wait=True):
        self.add(lanes.Barrier(operand(number), threads or self.threads, wait))

    @contextmanager
    def when(self, condition):
        self._bodies.append([])
        yield
        body = tuple(self._bodies.pop())
        self.add(lanes.If(operand(condition), body))

    @contextmanager
    def otherwise(self):
        self._bodies.append([])
        yield
        body, branch = tuple(self._bodies.pop()), self._bodies[-1].pop()
        self.add(lanes.If(branch.condition, branch.then, body))

    @contextmanager
    def loop(self, count):
        index = self.variable(i32, 0)
        going = self.variable(bool_, index < count)
        self._bodies.append([])
        yield index
        index.set(index + 1)
        going.set(index < count)
        body = tuple(self._bodies.pop())
        self.add(lanes.While(going.register, body))

    def function(self, name="sample"):
        sizes = len(self.arrays), self.threads, self.shared_bytes
        launch = Launch(name, *sizes, steps=(1,), tensor_maps=self.tensor_maps)
        return lanes.Function(launch, tuple(self._bodies[0]))

    def placement(self, name):
        array = self.arrays[name]
        return Placement(array.shape, tuple(s // array.itemsize for s in array.strides), 16)

    def simulate(self, seed=0):
        buffers = []
        for name, array in self.arrays.items():
            role = Role.INOUT if name in self.outputs else Role.IN
            declared = Array(name, DTYPE_OF[array.dtype], (), role)
            buffers.append(Buffer(declared, self.placement(name), array.ctypes.data))
        words = [buffer.address for buffer in buffers]
        Simulation(self.function()).run(self.blocks, words, buffers, seed)
        return self.arrays.get("out")

    def assert_expected(self):
        assert self.expected
        for name, expected in self.expected.items():
            actual = self.arrays[name]
            if not DTYPE_OF[actual.dtype].is_float:
                np.testing.assert_array_equal(actual, expected)
                continue
            actual, expected = actual.astype(np.float64), np.asarray(expected).astype(np.float64)
            np.testing.assert_allclose(actual, expected, rtol=1e-6)
