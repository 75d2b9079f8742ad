"""The operations of the tile IR.

Integers that place or size things are symbolic expressions, not values. `Coord(i)` in an
expression is the position along axis `i` of the operation's own shape, so `x[m, k].T` is one load:

    %0: f32[k.length, m.length] = load x[m.start + $1, k.start + $0]

A tile operand *fits* a shape if it is a scalar, or has the same rank with each extent either
structurally equal or the constant 1. Nothing else broadcasts. Elements past an extent do not exist.

Fields named `result`, `results` and `params` define values. Every other `Value` is a use.
Symbols are scoped: one is visible from its definition to the end of the enclosing region.
"""

from __future__ import annotations

from dataclasses import field
from enum import Enum

from tiledsl.errors import Code, Position
from tiledsl.frozen import frozen
from tiledsl.ir.conditions import Condition
from tiledsl.ir.expr import ONE, Expr, Sym, cdiv, maximum
from tiledsl.ir.primitives import Primitive
from tiledsl.ir.types import Array, Shape, Value

Number = bool | int | float
Subscript = Expr | Value
"""The index along one axis of a source: an expression, or an `i64` tile that fits the result."""


@frozen(eq=False)
class Op:
    at: Position | None = field(default=None, kw_only=True)


@frozen(eq=False)
class PureOp(Op):
    """Has no effect and cannot fail, so it may be dropped, repeated or moved."""


@frozen(eq=False)
class Region:
    ops: tuple[Op, ...] = ()
    params: tuple[Value, ...] = ()
    yields: tuple[Value, ...] = ()


@frozen(eq=False)
class Constant(PureOp):
    """Every element is `number`, which the result's dtype holds exactly."""

    result: Value
    number: Number


@frozen(eq=False)
class Index(PureOp):
    """An `i64` tile whose elements are `expr`."""

    result: Value
    expr: Expr


@frozen(eq=False)
class Holds(PureOp):
    """A bool tile whose elements tell whether `condition` holds."""

    result: Value
    condition: Condition


@frozen(eq=False)
class Map(PureOp):
    """An elementwise primitive. Each operand fits the result's shape."""

    result: Value
    primitive: Primitive
    operands: tuple[Value, ...]


@frozen(eq=False)
class View(PureOp):
    """Element `c` of the result is `source[index(c)]`: any transpose, broadcast, slice or take.

    An index outside the source gives an unspecified value, never a fault.
    """

    result: Value
    source: Value
    index: tuple[Subscript, ...]


@frozen(eq=False)
class Reduce(PureOp):
    """Combines along `axis`, which stays, with extent 1. The operands have one shape.

    `combine` is associative and commutative. It takes the scalars `(*accumulated, *next)`, holds
    only `Constant` and `Map`, and may use scalars from outside.
    """

    results: tuple[Value, ...]
    operands: tuple[Value, ...]
    axis: int
    identities: tuple[Number, ...]
    combine: Region

    @property
    def primitive(self) -> Primitive | None:
        """The primitive that `combine` is, if it is no more than one."""
        match self.combine.ops:
            case (Map(result, primitive, operands),) if (
                operands == self.combine.params and (result,) == self.combine.yields
            ):
                return primitive
        return None


@frozen(eq=False)
class Scan(PureOp):
    """An inclusive scan along `axis`. `combine` is as in `Reduce`, but need not commute."""

    results: tuple[Value, ...]
    operands: tuple[Value, ...]
    axis: int
    combine: Region


class Precision(Enum):
    EXACT = "exact"
    TF32 = "tf32"
    FAST = "fast"


@frozen(eq=False)
class Dot(PureOp):
    """`acc + a @ b`, on `[..., m, k]` and `[..., k, n]` with equal leading axes.

    `acc` has the result's dtype and shape. `a` and `b` have one dtype, or are both 8-bit floats or
    both 8-bit integers.
    """

    result: Value
    a: Value
    b: Value
    acc: Value
    precision: Precision = Precision.EXACT
    sparse: bool = False
    """`a` has at most two non-zeros in each aligned four along `k`."""
    requires: tuple[str, ...] = ()
    """The capability expressions stated by the functions that this is inside."""

    @property
    def depth(self) -> Expr:
        """The number of terms in each sum."""
        return self.a.shape[-1]


@frozen(eq=False)
class Access:
    """The elements of an array that a load, store or atomic touches: `array[index(c)]`.

    Element `c` of `shape` takes part only where `mask` and all of `when` hold, and where the
    index is inside the array on each axis of `guarded`.
    """

    array: Array
    shape: Shape
    index: tuple[Subscript, ...]
    guarded: tuple[int, ...]
    """Every axis at first. The proofs remove those that stay in range."""
    mask: Value | None = None
    when: tuple[Condition, ...] = ()
    may_leave: bool = False
    """Leaving the array is intended, so it is no finding."""
    unchecked: str | None = None
    """The user's reason for waiving races."""


@frozen(eq=False)
class Load(Op):
    """Elements that take no part read as `fill`, which fits the shape."""

    result: Value
    access: Access
    fill: Value


@frozen(eq=False)
class Store(Op):
    """`value` has the array's dtype and fits the shape."""

    access: Access
    value: Value


class AtomicKind(Enum):
    ADD = "add"
    MAX = "max"
    MIN = "min"
    AND = "and"
    OR = "or"
    XOR = "xor"
    EXCHANGE = "exchange"
    COMPARE_EXCHANGE = "compare_exchange"


@frozen(eq=False)
class Atomic(Op):
    """Gives the old values, and 0 for elements that take no part. It orders nothing else."""

    result: Value
    kind: AtomicKind
    access: Access
    value: Value
    expected: Value | None = None


@frozen(eq=False)
class Bind(Op):
    """Names an integer scalar, so that expressions can use it."""

    symbol: Sym
    value: Value


@frozen(eq=False)
class Require(Op):
    """An obligation: the kernel is refused unless `condition` is proved here. It emits no code."""

    condition: Condition
    code: Code
    message: str
    help: str | None = None


@frozen(eq=False)
class Assume(Op):
    """A pass's statement that `condition` holds for the rest of the region. It emits no code."""

    condition: Condition


@frozen(eq=False)
class Assert(Op):
    """Makes the call fail unless every element of `condition` is true. The program goes on."""

    condition: Value
    message: str


@frozen(eq=False)
class Print(Op):
    parts: tuple[str | Value, ...]


@frozen(eq=False)
class Scratch(Op):
    """Brings `array` into being, full of zeros. It stands outside the grids."""

    array: Array
    zeroed: bool = True
    """False where it is proved, or a pass knows, that each element is written before it is read."""


def _rise(low: Expr, high: Expr) -> Expr:
    """`high - low` if that is positive. Otherwise no more than 0, even where it would wrap."""
    return high if low.constant == 0 else maximum(high, low) - low


@frozen()
class Steps:
    """`symbol` runs over Python's `range(start, stop, step)`. A step of 0 gives no iterations."""

    symbol: Sym
    start: Expr
    stop: Expr
    step: Expr

    @property
    def symbols(self) -> tuple[Sym, ...]:
        return (self.symbol,)

    @property
    def distance(self) -> Expr:
        """It may be negative, and may wrap."""
        return self.stop - self.start

    @property
    def positions(self) -> Expr:
        """How many it covers. If it covers none, this may be negative, and may wrap."""
        return self.distance if self.step == ONE else self.count

    @property
    def count(self) -> Expr:
        up, down = _rise(self.start, self.stop), _rise(self.stop, self.start)
        if (self.step.constant or 0) > 0:
            return maximum(cdiv(up, self.step), 0)
        return maximum(maximum(-(-up // self.step), -(down // self.step)), 0)


@frozen()
class Spans:
    """Consecutive ranges of `size` that cover `low` to `high`, the last one shorter.

    In each, `start == low + number * size` and `length == min(size, high - start)`, at least 1.
    """

    number: Sym
    start: Sym
    length: Sym
    low: Expr
    high: Expr
    size: Expr
    """A constant if the user pinned it, else the symbol of one of the kernel's `blocks`."""
    reverse: bool = False

    @property
    def symbols(self) -> tuple[Sym, ...]:
        return self.number, self.start, self.length

    @property
    def distance(self) -> Expr:
        return self.high if self.low.constant == 0 else self.high - self.low

    positions = distance

    @property
    def rise(self) -> Expr:
        """The distance, which never wraps to a positive number."""
        return _rise(self.low, self.high)

    @property
    def count(self) -> Expr:
        return maximum(cdiv(self.rise, self.size), 0)


Range = Steps | Spans


@frozen(eq=False)
class Loop(Op):
    """Runs `body` in order over `range`, or without end if that is None.

    The body's `params` start as `inits`, and become its `yields`; all have equal types. If
    `breaks`, the body yields one more value, a bool scalar that ends the loop when true.
    """

    results: tuple[Value, ...]
    range: Range | None
    inits: tuple[Value, ...]
    body: Region
    breaks: bool = False


@frozen(eq=False)
class If(Op):
    """Both regions yield values of the results' types. `condition` is a bool scalar."""

    results: tuple[Value, ...]
    condition: Value
    then: Region
    otherwise: Region


@frozen(eq=False)
class Grid(Op):
    """Runs `body` once for each point of the product of `ranges`, in any order or at once.

    A body that holds another grid holds exactly one, last, perhaps inside an `If`, after
    operations that write nothing.
    """

    ranges: tuple[Range, ...]
    body: Region


@frozen()
class Block:
    """A block size that the schedule chooses."""

    size: Sym
    name: str
    """The loop variable, by which `schedule` pins it."""
    multiple_of: int = 1


@frozen(eq=False)
class Kernel:
    """A kernel, for one choice of constants, dtypes and optional arguments.

    Outside its grids, `body` holds only scalar operations, `If`, `Loop` and `Scratch`.
    """

    name: str
    arrays: tuple[Array, ...]
    dims: tuple[Sym, ...]
    """Each is at least 0 and below `DIM_LIMIT`."""
    integers: tuple[Sym, ...]
    """The `int` arguments."""
    scalars: tuple[Value, ...]
    """The other run-time scalars, named as their parameters. A `float` is an `f64`."""
    where: tuple[Condition, ...]
    blocks: tuple[Block, ...]
    body: Region
    requires: tuple[tuple[str, Position], ...] = ()
    """Capability expressions, its own and those inherited from helpers, with where each stands."""
    at: Position | None = None


DIM_LIMIT = 1 << 48
