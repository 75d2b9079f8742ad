"""Frozen dataclasses that are quick to define.

`dataclass(frozen=True)` compiles up to six methods for each class, which would be half of the time
that `import tiledsl` takes. Here only `__init__` is compiled. `fields`, `replace` and `match` work
as ever.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import MISSING, Field, FrozenInstanceError, dataclass, field, fields
from operator import attrgetter
from typing import Any, NoReturn, TypeVar, dataclass_transform

Class = TypeVar("Class", bound=type)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(
    *, eq: bool = True, repr: bool = True, kw_only: bool = False
) -> Callable[[Class], Class]:
    """The options are those of `dataclass`. A method that the class defines itself is kept."""

    def define(cls: Class) -> Class:
        # Without a docstring, `dataclass` would work out a signature to stand in for one.
        cls.__doc__ = cls.__doc__ or cls.__name__
        own = fields(dataclass(cls, init=False, repr=False, eq=False, kw_only=kw_only))
        methods = {"__init__": _initializer(cls, own), "__setattr__": _refuse}
        methods |= {"__delattr__": _refuse} | ({"__repr__": _shown} if repr else {})
        methods |= _comparisons([each.name for each in own if each.compare]) if eq else {}
        for name, method in methods.items():
            if vars(cls).get(name) is None:
                setattr(cls, name, method)
        return cls

    return define


def _initializer(cls: type, own: Sequence[Field[Any]]) -> Callable[..., object]:
    scope: dict[str, Any] = {"_set": object.__setattr__, "_MISSING": MISSING}
    parameters: dict[bool, list[str]] = {False: [], True: []}
    lines = []
    for each in own:
        name, is_made = each.name, each.default_factory is not MISSING
        scope[f"_default_{name}"], scope[f"_make_{name}"] = each.default, each.default_factory
        if each.init:
            is_optional = is_made or each.default is not MISSING
            parameters[bool(each.kw_only)].append(name + f"=_default_{name}" * is_optional)
        given = name if each.init else f"_default_{name}"
        value = f"_make_{name}() if {given} is _MISSING else {given}" if is_made else given
        lines.append(f"_set(self, {name!r}, {value})")
    lines.append("self.__post_init__()" if hasattr(cls, "__post_init__") else "return")
    listed = ["self", *parameters[False], *["*"] * bool(parameters[True]), *parameters[True]]
    exec(f"def __init__({', '.join(listed)}): {'; '.join(lines)}", scope)
    made: Callable[..., object] = scope["__init__"]
    made.__qualname__ = f"{cls.__qualname__}.__init__"
    return made


def _comparisons(names: list[str]) -> dict[str, Callable[..., object]]:
    # Of fewer than two names, `attrgetter` would give no tuple.
    key = attrgetter(*(names if len(names) > 1 else (names or ["__doc__"]) * 2))

    def equals(self: object, other: object) -> object:
        return key(self) == key(other) if type(other) is type(self) else NotImplemented

    return {"__eq__": equals, "__hash__": lambda self: hash(key(self))}


def _shown(self: Any) -> str:
    listed = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__qualname__}({', '.join(listed)})"


def _refuse(self: object, name: str, *value: object) -> NoReturn:
    raise FrozenInstanceError(f"cannot change {name!r} of a {type(self).__name__}")
