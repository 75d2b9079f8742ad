"""Says which instructions each tile operation became, from the lane IR that was made for it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from tiledsl.capability import TMA, WGMMA, Target
from tiledsl.codegen.amd.instructions import MatrixProduct
from tiledsl.codegen.backend import ALIGNMENT
from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.gpu.accesses import contiguous_axis, vector_width
from tiledsl.codegen.gpu.facts import Facts
from tiledsl.codegen.gpu.journal import Entry
from tiledsl.codegen.gpu.staged import Buffer, Fill, Filler, Issue, PaddedAccess, Stage, sizes
from tiledsl.codegen.nvidia import instructions as nv
from tiledsl.codegen.nvidia.tma import CopyEngine
from tiledsl.explain import wording
from tiledsl.explain.model import Remark
from tiledsl.explain.products import no_unit, unused_unit
from tiledsl.ir import ops
from tiledsl.ir.dtypes import DType
from tiledsl.ir.traversal import walk

_FILLS = {
    Filler.ENGINE: "TMA (cp.async.bulk.tensor)",
    Filler.ASYNC_COPIES: "cp.async",
    Filler.LOADS: "ld.global and st.shared",
}
_ACCESSES = {"nvidia": ("st.global", "ld.global"), "amd": ("global_store", "global_load")}


def _tile(dtype: DType, shape: Sequence[int]) -> str:
    return f"{dtype}[{', '.join(map(str, shape))}]" if shape else dtype.name


class Describer:
    def __init__(self, grid: ops.Grid, facts: Facts, target: Target) -> None:
        self._written, self._facts, self._target = list(walk(grid.body)), facts, target
        self._engine = CopyEngine(facts, target)

    def remarks(self, entry: Entry) -> Iterator[Remark]:
        op, made = entry.op, list(lanes.walk(entry.instructions))
        match op:
            case Fill(ring, accesses):
                for access, buffer in zip(accesses, ring.buffers, strict=True):
                    yield self._fill(entry, op, access, buffer)
            case ops.Load() | ops.Store():
                yield self._access(entry, op, made)
            case ops.Atomic(_, kind, access):
                runs = (len(each.values) for each in made if isinstance(each, lanes.AtomicRun))
                count = (
                    f"{width} elements" if (width := max(runs, default=1)) > 1 else "one element"
                )
                text = f"atomic {kind.value} on {access.array.name}: {count} at a time"
                spaces = {each.address.space for each in made if isinstance(each, lanes.Atomic)}
                tally = ", by way of shared memory if the array is short"
                yield Remark(op.at, text + tally * (lanes.Space.SHARED in spaces))
            case Issue(unit=unit):
                text = f"dot: {', '.join(dict.fromkeys(_products(made)))}"
                is_past_hopper = self._target.has(TMA) and not self._target.has(WGMMA)
                text += "; tcgen05 is not used" * is_past_hopper
                yield Remark(op.at, text, unused_unit(unit, self._target))
            case ops.Dot(result):
                dots = (each for each in self._written if isinstance(each, ops.Dot))
                written = next((dot for dot in dots if dot.at == op.at), op)
                text = f"dot: {result.dtype} multiply-adds, with both factors in shared memory"
                yield Remark(op.at, text, no_unit(written, self._target))
            case Stage(_, _, buffer):
                text = f"a factor, {_tile(buffer.dtype, buffer.shape)}, is put in shared memory"
                yield Remark(op.at, text)
            case ops.Reduce() | ops.Scan():
                ways = ["in each thread"]
                ways += ["by shuffles"] * any(isinstance(i, lanes.Shuffle) for i in made)
                ways += ["through shared memory"] * bool(entry.exchanged)
                yield Remark(op.at, f"{type(op).__name__.lower()}: {', then '.join(ways)}")
                return
            case ops.View(_, source) if any(isinstance(i, lanes.Barrier) for i in made):
                text = f"{_tile(source.dtype, sizes(source.shape))} goes through shared memory"
                yield Remark(op.at, text, "its elements have to move between threads")
                return
            case ops.Map(result, primitive) if result.shape:
                yield Remark(op.at, primitive.name, elementwise=True)
        for shape in entry.exchanged:
            text = f"a tile of {' x '.join(map(str, shape or [1]))} goes through shared memory"
            yield Remark(op.at, text, "it is needed in other threads than those that hold it")

    def _fill(self, entry: Entry, op: Fill, access: PaddedAccess, buffer: Buffer) -> Remark:
        ring, name = op.ring, access.array.name
        # A fill has the position of the first of the loads that it stands for.
        loads = [
            x.at for x in self._written if isinstance(x, ops.Load) and x.access.array.name == name
        ]
        text = f"load {name}: {_tile(buffer.dtype, buffer.shape)} by {_FILLS[ring.filler]}"
        text += f", in {wording.counted(ring.slots, 'stage')}"
        reason = None
        if ring.filler is not Filler.ENGINE and self._target.has(TMA):
            found = self._engine.box_or_refusal(access, buffer.contiguous, entry.bounds)
            reason = f"no TMA: {found if isinstance(found, str) else 'its bounds are no rectangle'}"
        elif ring.filler is Filler.LOADS:
            reason = self._narrow(entry, access)
        return Remark(op.at if op.at in loads else loads[0], text, reason)

    def _access(
        self, entry: Entry, op: ops.Load | ops.Store, made: list[lanes.Instruction]
    ) -> Remark:
        access, is_load = op.access, isinstance(op, ops.Load)
        assert isinstance(access, PaddedAccess)
        dtype, shape = access.array.dtype, sizes(access.shape)
        text = f"{'load' if is_load else 'store'} {access.array.name}: {_tile(dtype, shape)} by "
        if any(isinstance(i, nv.TmaStore) for i in made):
            return Remark(op.at, text + _FILLS[Filler.ENGINE])
        counts = (
            len(i.results if isinstance(i, lanes.Load) else i.values)
            for i in made
            if isinstance(i, lanes.Load | lanes.Store) and i.address.space is lanes.Space.GLOBAL
        )
        text += _ACCESSES.get(self._target.backend or "", ("stores", "loads"))[is_load] + ", "
        text += f"{wording.counted(max(counts, default=1) * dtype.itemsize, 'byte')} at a time"
        text += ", with its indices checked" * bool(access.guarded)
        reason = f"no TMA: {entry.refusal}" if entry.refusal and self._target.has(TMA) else None
        is_large = entry.layout and math.prod(shape) > entry.layout.threads
        return Remark(op.at, text, reason or (self._narrow(entry, access) if is_large else None))

    def _narrow(self, entry: Entry, access: PaddedAccess) -> str | None:
        """Why memory does not allow whole vectors."""
        name = access.array.name
        if contiguous_axis(access, self._facts) is None:
            return f"no vectors: the tile does not run along an axis of {name} that has stride 1"
        if not self._facts.arrays[name].aligned:
            lack = "no vectors" if self._facts.vector(access.array) == 1 else "no whole vectors"
            return f"{lack}: the rows of {name} do not all start at multiples of {ALIGNMENT} bytes"
        if (
            vector_width(access, self._facts, entry.bounds) * access.array.dtype.itemsize
            < ALIGNMENT
        ):
            return "no whole vectors: its start, step, length or mask may cut through one"
        return None


def _products(made: list[lanes.Instruction]) -> Iterator[str]:
    for i in made:
        if isinstance(i, nv.Wgmma):
            name = "wgmma.sp" if i.metadata else "wgmma"
            home = "shared memory" if isinstance(i.a, nv.SharedMatrix) else "registers"
            yield f"{name}.{i.shape} on {i.a_dtype}, with the left factor in {home}"
        elif isinstance(i, MatrixProduct):
            yield f"{i.mnemonic} on {i.a_dtype}"
        elif isinstance(i, nv.Mma):
            yield f"mma{'.sp' if i.metadata else ''}.sync.{i.shape} on {i.a_dtype}"
