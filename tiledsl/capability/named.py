"""The capabilities that have names, and the objects that stand for them in `requires`."""

from __future__ import annotations

from tiledsl.frozen import frozen

DEFINITIONS: dict[str, str] = {}
"""What each name means, in the grammar."""


@frozen(repr=False)
class Capability:
    """Something that a target may provide. Combine them with `&` and `|`; `str` gives the text."""

    _text: str

    def __and__(self, other: Capability | str) -> Capability:
        return _joined(self, "&", other)

    def __rand__(self, other: str) -> Capability:
        return _joined(other, "&", self)

    def __or__(self, other: Capability | str) -> Capability:
        return _joined(self, "|", other)

    def __ror__(self, other: str) -> Capability:
        return _joined(other, "|", self)

    def __bool__(self) -> bool:
        raise TypeError(
            f"{self} is not true or false: combine capabilities with & and |, "
            f"and test one with tile.target.has({self})"
        )

    def __repr__(self) -> str:
        return self._text


def _joined(left: Capability | str, sign: str, right: Capability | str) -> Capability:
    if not (isinstance(left, Capability | str) and isinstance(right, Capability | str)):
        raise TypeError(f"{sign} combines capabilities or their text, not {left!r} and {right!r}")
    texts = (
        f"({text})" if sign == "&" and ("|" in text or "∪" in text) else text
        for text in (str(left), str(right))
    )
    return Capability(f" {sign} ".join(texts))


def _define(name: str, text: str) -> Capability:
    DEFINITIONS[name] = text
    return Capability(name)


def _multiplies(dtypes: str) -> str:
    return f"MatMul(_, _, _, a, b, _, _) where a in {{{dtypes}}} and b in {{{dtypes}}}"


TENSOR_CORES = _define("TENSOR_CORES", "MatMul(_, _, _, _, _, _, _)")
MMA = _define("MMA", "Family(MMA)")
WGMMA = _define("WGMMA", "Family(WGMMA)")
MFMA = _define("MFMA", "Family(MFMA)")
WMMA = _define("WMMA", "Family(WMMA)")
AMX = _define("AMX", "Family(AMX)")
FP8 = _define("FP8", _multiplies("f8e4m3, f8e5m2"))
FP8_FNUZ = _define("FP8_FNUZ", _multiplies("f8e4m3fnuz, f8e5m2fnuz"))
FP4 = _define("FP4", "MatMul(_, _, _, f4e2m1, f4e2m1, _, _)")
SPARSE_2_4 = _define("SPARSE_2_4", "MatMul(_, _, _, _, _, _, sparse)")
ASYNC_COPY = _define("ASYNC_COPY", "AsyncCopy(global, shared, _)")
TMA = _define("TMA", "AsyncCopy(global, shared, bulk)")
DETERMINISTIC = _define("DETERMINISTIC", "Promise(_)")
REPRODUCIBLE = _define("REPRODUCIBLE", "Promise(reproducible)")
