"""What `@tile.kernel` makes of a function."""

from __future__ import annotations

import functools
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import field, replace
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, overload

from tiledsl.capability import Target, load_target
from tiledsl.errors import ArgumentError, TargetError
from tiledsl.forks import cached_property, delays_forks
from tiledsl.formats.passing import returned, taken_apart
from tiledsl.frontend import Definition
from tiledsl.frozen import frozen
from tiledsl.runtime.arguments import bind, by_name
from tiledsl.runtime.arrays import NUMPY
from tiledsl.runtime.arrays.view import is_a
from tiledsl.runtime.backends import backend_for
from tiledsl.runtime.calls import Planner, Specializations, interpret, problem_of
from tiledsl.runtime.memo import Memo
from tiledsl.runtime.processors import Gpu, Host, NvidiaGpu, choose_processor, host_target
from tiledsl.runtime.promises import is_checked
from tiledsl.runtime.pytorch.names import is_traced, new_name
from tiledsl.runtime.pytorch.rules import Rule, read_rule
from tiledsl.runtime.scalars import read_pin
from tiledsl.runtime.stages import anticipate_compiling
from tiledsl.runtime.staging import Staged
from tiledsl.runtime.warm import MISS, Replays

if TYPE_CHECKING:
    from tiledsl.check import Report
    from tiledsl.codegen.backend import Plan, Problem
    from tiledsl.explain.explanation import Explanation
    from tiledsl.machine.placing import Placer
    from tiledsl.runtime.stages import Specialization

Function = Callable[..., object]
RuleFunction = TypeVar("RuleFunction", bound=Function)
TargetName = str | os.PathLike[str] | Target

REFERENCE, AUTO = "numpy", "auto"
MOST_VARIANTS = 256


@frozen()
class Compilation:
    """A kernel at each stage, for one target and one set of arguments."""

    ir: str
    llvm: str = field(repr=False)
    asm: str = field(repr=False)
    _loadable: Callable[[], bytes] = field(repr=False, compare=False)

    @cached_property
    def binary(self) -> bytes:
        """What the device loads. For AMD's GPUs this, and no other stage, needs a linker."""
        return self._loadable()


@frozen()
class _Options:
    target: Target | None = None
    """None follows the arrays."""
    simulate: bool = False
    reference: bool = False
    auto: bool = False
    pins: tuple[tuple[str, int], ...] = ()
    plain: bool = False
    """It takes sparse and quantized arguments only once they are taken apart."""


class _Family:
    """A kernel and all that `.on` and `.schedule` derive from it."""

    def __init__(self, definition: Definition) -> None:
        self.specializations = Specializations(definition)
        self.variants: Memo[_Options, Kernel] = Memo(MOST_VARIANTS)
        self.members: weakref.WeakSet[Kernel] = weakref.WeakSet()
        self.rule: Rule | None = None
        self.original = Kernel(self, _Options())


class Kernel:
    """Call it on arrays. It allocates each `Out` that is left out, and returns all of them."""

    def __init__(self, family: _Family, options: _Options) -> None:
        self.definition = family.specializations.definition
        self._family, self._options, self._pins = family, options, dict(options.pins)
        self._forget_plans()
        self._name = new_name(self)
        family.members.add(self)
        functools.update_wrapper(self, self.definition.fn, updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_traced():
            return self._traced()(*args, **kwargs)
        replays = self._replays
        key, values = replays.describe(args, kwargs)
        replay = replays.find(key)
        if replay is not None and (result := replay(values, args, kwargs)) is not MISS:
            return result
        if (result := replays.try_python_key(args, kwargs)) is not MISS:
            return result
        if self._options.auto:
            return self._call_anywhere(args, kwargs)
        if self.definition.signature.formatted and not self._options.plain:
            return self._call_formatted(args, kwargs)
        with self._naming_errors():
            arguments = by_name(self.definition.signature, args, kwargs)
            if (through_torch := self._through_torch(arguments)) is None:
                return self._call(arguments, args, kwargs)
        return through_torch()

    def on(self, target: TargetName, simulate: bool = False) -> Kernel:
        """This kernel for a named target, or run as Python for `"numpy"`.

        `"auto"` sends NumPy's arrays to the device that is predicted fastest, copies included.
        With `simulate`, the code for a GPU runs on this CPU.
        """
        if is_traced():
            return self._traced().on(target, simulate)
        if isinstance(target, str) and (word := target.lower()) in (REFERENCE, AUTO):
            if simulate:
                raise TargetError(f'only a GPU can be simulated, not "{target}"')
            pins = self._options.pins
            return self._variant(
                _Options(reference=word == REFERENCE, auto=word == AUTO, pins=pins)
            )
        loaded = load_target(target)
        if simulate and loaded.backend == "cpu":
            raise TargetError(f"only a GPU can be simulated, not {loaded}")
        return self._variant(_Options(loaded, simulate, pins=self._options.pins))

    def schedule(self, /, **pins: int) -> Kernel:
        """This kernel with choices pinned: block sizes by loop variable, `stages`, `warps`."""
        if is_traced():
            return self._traced().schedule(**pins)
        merged = self._pins | {name: read_pin(name, size) for name, size in pins.items()}
        return self._variant(replace(self._options, pins=tuple(sorted(merged.items()))))

    def backward(self, fn: RuleFunction) -> RuleFunction:
        """Registers the rule by which torch differentiates it. It may serve as a decorator.

        `fn` takes the gradients of the first `Out`s, then any of the kernel's parameters by name.
        It returns a gradient or None for each `In` of floats. It may itself be a kernel.
        """
        with self._naming_errors():
            self._family.rule = read_rule(self.definition, fn)
        # A graph that was compiled with another rule guards on the old name.
        for member in list(self._family.members):
            member._name = new_name(member)
        return fn

    @delays_forks
    def tune(self, /, *args: Any, **kwargs: Any) -> Kernel:
        """Times the best few schedules on copies of these arguments, and remembers the winner.

        Later calls with such arguments use it. It also returns the kernel with the winner pinned.
        """
        from tiledsl.runtime.tuning import tune

        signature, options = self.definition.signature, self._options
        if options.reference or options.simulate:
            raise TargetError(f"{self!r} cannot be tuned: its time says nothing of a real chip")
        with self._naming_errors():
            arguments = taken_apart(signature, by_name(signature, args, kwargs), options.target)
            call = bind(signature, arguments)
            processor = choose_processor(call, options.target, simulate=False)
            if not isinstance(processor, Host | NvidiaGpu):
                raise TargetError(f"kernels cannot be tuned on {processor.target}: pin a schedule")
            with processor.scope():
                if isinstance(processor, Gpu) and call.library.device is None:
                    call = Staged(signature, arguments, call, processor.memory).call
                winner = tune(self._family.specializations, call, processor, self._pins)
        for member in list(self._family.members):
            member._forget_plans()
        return self.schedule(**winner)

    @delays_forks
    def check(self, target: TargetName | None = None) -> Report:
        """Checks it for all sizes, with constants at their defaults. It needs no device."""
        from tiledsl.check import report

        own = self._options.target or host_target()
        loaded = own if target is None else load_target(target)
        return report(self.definition, loaded, backend_for(loaded), self._pins)

    @delays_forks
    def compile(self, target: TargetName, /, *args: Any, **kwargs: Any) -> Compilation:
        """Compiles it for arrays like these, wherever they are. It needs no device."""
        special, _, plan = self._planned(target, args, kwargs)
        code = special.compile(plan)
        asm = special.backend.assembly(code, special.target)
        return Compilation(special.text, code.llvm, asm, lambda: special.backend.loadable(code))

    @delays_forks
    def explain(self, target: TargetName, /, *args: Any, **kwargs: Any) -> Explanation:
        """Its schedule, instructions, fallbacks and predicted time. It needs no device."""
        from tiledsl.explain import explain

        special, problem, plan = self._planned(target, args, kwargs)
        with special.owning_faults("explaining", Problem=problem, Schedule=plan.key):
            return explain(special.kernel, plan, problem, special.target)

    def __getitem__(self, grid: object) -> NoReturn:
        name = self.definition.name
        raise ArgumentError(
            f"{name}: a kernel takes no launch grid, since `tile.grid` states it; call {name}(...)"
        )

    __iter__ = None

    def __deepcopy__(self, memo: object) -> Kernel:
        return self

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Like a function, it is pickled by its name."""
        if self is self._family.original:
            return self.definition.fn.__qualname__
        return Kernel._variant, (self._family.original, self._options)

    def __repr__(self) -> str:
        options = self._options
        place = REFERENCE if options.reference else AUTO if options.auto else options.target
        where = f" on {'simulated ' * options.simulate}{place}" if place else ""
        pins = "".join(f" {name}={size}" for name, size in options.pins)
        return f"<kernel {self.definition.name}{where}{pins}>"

    def _traced(self) -> Kernel:
        from tiledsl.runtime.pytorch.dynamo import TracedKernel

        return TracedKernel(self._name)  # type: ignore[return-value]

    @delays_forks
    def _through_torch(self, arguments: Mapping[str, object]) -> Callable[[], object] | None:
        if not any(is_a(argument, "torch", "Tensor") for argument in arguments.values()):
            return None
        from tiledsl.runtime.pytorch.dispatch import divert

        return divert(self, self._family.rule, arguments)

    def _call_anywhere(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> Any:
        signature, device = self.definition.signature, None
        with self._naming_errors():
            plain = taken_apart(signature, by_name(signature, args, kwargs), None)
            # Only NumPy's arrays travel. A tensor may be a fake one, so it is not even bound.
            if not any(is_a(argument, "torch", "Tensor") for argument in plain.values()):
                call = bind(signature, plain)
                if all(view.library is NUMPY for view in call.views.values()):
                    device = self._placer.device_for(call, lambda t: self._planned(t, args, kwargs))
        with device._entered() if device else nullcontext():
            options = _Options(device.target if device else None, pins=self._options.pins)
            return self._variant(options)(*args, **kwargs)

    @cached_property
    @delays_forks
    def _placer(self) -> Placer:
        from tiledsl.machine.placing import Placer

        return Placer()

    def _call_formatted(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> Any:
        signature = self.definition.signature
        with self._naming_errors():
            arguments = by_name(signature, args, kwargs)
            plain = taken_apart(signature, arguments, self._options.target)
        return returned(signature, arguments, self._plain(**plain))

    @cached_property
    def _plain(self) -> Kernel:
        return self._variant(replace(self._options, plain=True))

    def _call(
        self, arguments: dict[str, object], args: tuple[object, ...], kwargs: Mapping[str, object]
    ) -> Any:
        signature, options = self.definition.signature, self._options
        call = bind(signature, arguments)
        if options.reference:
            return call.returned(interpret(self.definition, call, self._pins))
        if not options.simulate:
            anticipate_compiling()
        processor = choose_processor(call, options.target, options.simulate)
        if isinstance(processor, Gpu) and call.library.device is None:
            with processor.scope():
                staged = Staged(signature, arguments, call, processor.memory)
                allocated = self._planner.prepare(staged.call, processor).run()
                return call.returned(staged.bring_back(allocated))
        prepared = self._planner.prepare(call, processor)
        allocated = prepared.run()
        self._replays.remember(signature, prepared, args, kwargs)
        return call.returned(allocated)

    def _planned(
        self, target: TargetName, args: tuple[object, ...], kwargs: Mapping[str, object]
    ) -> tuple[Specialization, Problem, Plan]:
        signature, loaded = self.definition.signature, load_target(target)
        with self._naming_errors():
            call = bind(signature, taken_apart(signature, by_name(signature, args, kwargs), loaded))
            specializations = self._family.specializations
            special = specializations.get(call.binding, loaded, is_checked())
            problem = problem_of(call, special)
            return special, problem, self._planner.plan(special, problem)

    def _variant(self, options: _Options) -> Kernel:
        return self._family.variants.get(options, lambda: Kernel(self._family, options))

    def _forget_plans(self) -> None:
        self._planner = Planner(self._family.specializations, self._pins)
        self._replays = Replays()

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except ArgumentError as error:
            raise ArgumentError(f"{self.definition.name}: {error}") from error.__cause__


@overload
def kernel(fn: Function, /) -> Kernel: ...
@overload
def kernel(
    *, requires: Iterable[object] = (), where: Iterable[object] = ()
) -> Callable[[Function], Kernel]: ...
def kernel(
    fn: Function | None = None, /, *, requires: Iterable[object] = (), where: Iterable[object] = ()
) -> Kernel | Callable[[Function], Kernel]:
    """Makes a kernel of a function.

    `requires` lists the capabilities that a target must have, and `where` the conditions on dims
    and scalars that the proofs may assume and each call tests.
    """

    def decorate(fn: Function) -> Kernel:
        return kernel_of(Definition(fn, requires, where))

    return decorate if fn is None else decorate(fn)


def kernel_of(definition: Definition) -> Kernel:
    return _Family(definition).original
