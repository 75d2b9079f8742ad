"""Branches, loops and grids, as regions of the IR. The variables that they change are merged."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from tiledsl.frontend.frames import (
    BROKE,
    FAILED,
    FLAGS,
    RESULT,
    RETURNED,
    SKIPPING,
    Frame,
    Unavailable,
)
from tiledsl.frontend.merging import Slot, leaves, mapped, merged
from tiledsl.ir import ops
from tiledsl.ir.conditions import Condition
from tiledsl.ir.dtypes import bool_
from tiledsl.ir.expr import Expr
from tiledsl.ir.primitives import SELECT
from tiledsl.ir.pruning import prune
from tiledsl.ir.traversal import walk
from tiledsl.ir.types import Value
from tiledsl.language.context import Refusal, trace
from tiledsl.language.elementwise import where
from tiledsl.language.loops import Blocks, Counting, Span
from tiledsl.language.memory import ArrayRef
from tiledsl.language.operands import as_tile
from tiledsl.language.symbolic import as_condition
from tiledsl.language.tile import Tile

Action = Callable[[], None]
_MISSING = object()


@dataclass
class _Arm:
    body: list[ops.Op]
    variables: dict[str, object]
    yields: list[Value]

    def give(self, slot: Slot, leaf: object) -> None:
        with trace().scope(into=self.body):
            self.yields.append(slot.given(leaf))

    @property
    def region(self) -> ops.Region:
        return ops.Region(tuple(self.body), (), tuple(self.yields))


def branch(frame: Frame, condition: bool | Tile, then: Action, otherwise: Action) -> None:
    if isinstance(condition, bool):
        return then() if condition else otherwise()
    before, known, arms = frame.variables, as_condition(condition), []
    for action, fact in ((then, known), (otherwise, known and known.negated())):
        frame.variables = dict(before)
        with trace().scope() as body:
            trace().conditional = True
            if fact:
                trace().assume(fact)
            action()
        arms.append(_Arm(body, frame.variables, []))
    made: list[Value] = []

    def result(name: str, slot: object, *given: object) -> object:
        if not isinstance(slot, Slot):
            return slot
        if all(map(_is_known_outside, given)):
            return _selected(condition, slot, *given)
        for arm, leaf in zip(arms, given, strict=True):
            arm.give(slot, leaf)
        tile = slot.instance(name)
        made.append(tile.value)
        return tile

    frame.variables = {}
    for name in arms[0].variables | arms[1].variables:
        values = _values_after(name, *arms)
        model = _merged(frame, name, values[0], values[1], ("on one path", "on another"))
        if values[0] is not values[1] and not isinstance(model, Unavailable):
            model = mapped(lambda *row, name=name: result(name, *row), model, *values)
        frame.variables[name] = model
    if arms[0].body or arms[1].body or made:
        trace().add(ops.If(tuple(made), condition.value, arms[0].region, arms[1].region))


def _values_after(name: str, then: _Arm, otherwise: _Arm) -> list[object]:
    """A path that has left needs no value for what only the other assigns, so any will do."""
    values = []
    for arm, other in ((then, otherwise), (otherwise, then)):
        if name in arm.variables:
            values.append(arm.variables[name])
        elif name == RESULT or arm.variables[SKIPPING] is True:
            values.append(mapped(_placeholder, other.variables[name]))
        else:
            message = f"`{name}` is given a value on only one path of a run-time `if`"
            values.append(Unavailable(Refusal("syntax", message, "give it one before the `if`")))
    return values


def _placeholder(leaf: object) -> object:
    if isinstance(leaf, Tile):
        return False
    return None if isinstance(leaf, Span | ArrayRef | Counting | Blocks) else leaf


def _merged(
    frame: Frame, name: str, first: object, second: object, paths: tuple[str, str]
) -> object:
    if first is FAILED or second is FAILED:
        return FAILED
    if first is second or isinstance(first, Unavailable):
        return first
    if isinstance(second, Unavailable):
        return second
    try:
        return merged(name, first, second, paths)
    except Refusal as refusal:
        return Unavailable(refusal, frame.assigned_at.get(name))


def _is_known_outside(leaf: object) -> bool:
    data = as_tile(leaf, quantized=True).data
    return (
        trace().in_scope(data)
        if isinstance(data, Expr | Condition)
        else isinstance(data, int | float)
    )


def _selected(condition: Tile, slot: Slot, then: object, otherwise: object) -> Tile:
    if then is True and otherwise is False:
        return condition.weakened()
    if slot.dtype is bool_ and condition.weak:
        return where(condition, then, otherwise)
    choices = slot.given(then), slot.given(otherwise)
    return Tile.of(trace().map(SELECT, condition.value, *choices), weak=True)


def unless_skipping(frame: Frame, action: Action) -> None:
    """Runs `action` on the paths that have not met `continue`, `break` or `return`."""

    def skipped() -> None:
        frame.variables.update(dict.fromkeys((SKIPPING,) if frame.loops else FLAGS, True))

    def going() -> None:
        frame.variables.update(dict.fromkeys(FLAGS, False))
        action()

    flag = frame.variables[SKIPPING]
    if flag is not FAILED:
        branch(frame, _as_condition(flag), skipped, going)


def _as_condition(flag: object) -> bool | Tile:
    tile = as_tile(flag)
    return tile if tile.number is None else bool(tile.number)


def leave_loop(frame: Frame) -> None:
    """Of all that ended a loop, only a `return` still has an effect after it."""
    frame.variables[SKIPPING] = frame.variables[BROKE] = frame.variables[RETURNED]


def loop(frame: Frame, over: ops.Range | None, assigned: Iterable[str], body: Action) -> None:
    """A run-time loop. Its body is traced again until the types of what it carries have settled."""
    before, found = dict(frame.variables), trace().findings
    carried = [name for name in (*sorted(assigned), RETURNED, RESULT) if name in before]
    # A number stays what it is until the body is seen to change it.
    models = {name: mapped(_first_model, before[name]) for name in carried}
    while True:
        trace().findings = found.copy()
        params = _instances(models)
        frame.variables = before | params
        with trace().scope([over] if over else []) as inside:
            body()
        after, paths = frame.variables, ("before the loop", "after an iteration")
        if RESULT in after and RESULT not in models:
            before[RESULT] = models[RESULT] = mapped(_placeholder, after[RESULT])
        settled = {
            name: model
            if after[name] is params.get(name)
            else _merged(frame, name, model, after[name], paths)
            for name, model in models.items()
        }
        changed = [n for n in models if settled[n] is not FAILED and _differ(models[n], settled[n])]
        if not changed and params.keys() == models.keys():
            break
        models = {name: models[name] if new is FAILED else new for name, new in settled.items()}

    frame.variables = before | _first_assigned_inside(before, after, "loop")
    failed = [name for name in settled if settled[name] is FAILED]
    if failed or after[BROKE] is FAILED:
        trace().coherent = False
        frame.variables |= models | _instances(models) | dict.fromkeys(failed, FAILED)
        frame.variables |= dict.fromkeys(FLAGS, False)
        return
    inits = _given(models, before)
    breaks = after[BROKE] is not False
    with trace().scope([over] if over else [], into=inside):
        yields = _given(models, after) + ((as_tile(after[BROKE]).value,) if breaks else ())
    results = _instances(models)
    region = ops.Region(tuple(inside), _given(models, params), yields)
    trace().add(ops.Loop(_given(models, results), over, inits, region, breaks))
    frame.variables |= results
    leave_loop(frame)


def _first_model(leaf: object) -> object:
    return Slot.like(leaf) if isinstance(leaf, Tile) and not leaf.weak else leaf


def _differ(old: object, new: object) -> bool:
    if isinstance(new, Unavailable):
        return new is not old
    return any(a is not b for a, b in zip(leaves(old), leaves(new), strict=True))


def _instances(models: Mapping[str, object]) -> dict[str, object]:
    return {
        name: mapped(lambda m, name=name: m.instance(name) if isinstance(m, Slot) else m, model)
        for name, model in models.items()
    }


def _given(models: Mapping[str, object], variables: Mapping[str, object]) -> tuple[Value, ...]:
    """The value of each slot of `models` in `variables`."""
    return tuple(
        slot.given(leaf)
        for name, model in models.items()
        for slot, leaf in zip(leaves(model), leaves(variables[name]), strict=False)
        if isinstance(slot, Slot)
    )


def _first_assigned_inside(
    before: Mapping[str, object], after: Mapping[str, object], kind: str
) -> dict[str, object]:
    advice = {
        "loop": "give it a value before the loop",
        "grid loop": "write it to a tile.scratch array, and read that in a later grid loop",
    }[kind]
    return {
        name: Unavailable(Refusal("syntax", f"`{name}` has a value only inside its {kind}", advice))
        for name in after
        if name not in before and name != RESULT
    }


def grid(frame: Frame, ranges: Sequence[ops.Range], body: Action) -> None:
    before, found = frame.variables, trace().findings
    entry = dict(before)
    while True:
        trace().findings = found.copy()
        frame.variables = dict(entry)
        with trace().scope(ranges) as inside:
            trace().in_grid = True
            body()
        after = frame.variables
        carried = [
            name
            for name, value in entry.items()
            if name.isidentifier()
            and not isinstance(value, Unavailable)
            and after[name] is not value
        ]
        if not carried:
            break
        advice = "programs run in any order: use a loop inside one, an atomic, or a new name"
        for name in carried:
            message = f"`{name}` would be carried from one program to another, or out of the grid"
            entry[name] = Unavailable(Refusal("syntax", message, advice))
    frame.variables = entry | _first_assigned_inside(before, after, "grid loop")
    region = ops.Region(tuple(inside))
    if any(isinstance(op, ops.Grid) for op in walk(region)):
        region = prune(region)
        if trace().findings.diagnostics:
            trace().coherent &= _leads_to_one_grid(region)
        elif not _leads_to_one_grid(region):
            raise Refusal(
                "syntax",
                "a grid loop that holds another can hold only that one, last, and write nothing",
                "move stores into the inner grid loop, or make the inner one a plain loop",
            )
    trace().add(ops.Grid(tuple(ranges), region))


def _acts(op: ops.Op) -> bool:
    acting = ops.Grid | ops.Store | ops.Atomic
    return any(isinstance(inner, acting) for inner in walk(ops.Region((op,))))


def _leads_to_one_grid(region: ops.Region) -> bool:
    """Pruning may have left no grid at all, which is as good."""
    if not any(map(_acts, region.ops)):
        return True
    *first, last = region.ops
    if any(map(_acts, first)):
        return False
    if isinstance(last, ops.If):
        acting = [arm for arm in (last.then, last.otherwise) if any(map(_acts, arm.ops))]
        return len(acting) == 1 and _leads_to_one_grid(acting[0])
    return isinstance(last, ops.Grid)
