import re

import numpy as np
import pytest
from lane_programs import products, samples
from lane_programs.samples import SAMPLES
from lane_programs.writing import Code, operand
from ptxas import assemble

from tiledsl.capability import load_target
from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.llvm.worker import compile_module
from tiledsl.codegen.nvidia import instructions as ptx
from tiledsl.codegen.nvidia.emit import to_llvm
from tiledsl.ir import primitives as p
from tiledsl.ir.dtypes import bf16, f8e4m3, f16, f32, i8, i32, i64, u32
from tiledsl.ir.ops import AtomicKind


def compiled(*codes, target="sm_90", name="k", **options):
    chip = load_target(target)
    functions = [code.function(f"{name}{number}") for number, code in enumerate(codes)]
    return compile_module(to_llvm(functions, chip, **options), chip.llvm, quick=True).asm


@pytest.mark.parametrize("family", sorted({name.split("-")[0] for name in SAMPLES}))
def test_every_instruction_assembles_cleanly(family):
    codes = [make() for name, make in SAMPLES.items() if name.startswith(family)]
    assembled = assemble(compiled(*codes))
    assert (assembled.spill_bytes, assembled.warnings) == (0, ())


@pytest.mark.parametrize("target", ["sm_75", "sm_80"])
def test_older_chips_get_only_what_they_have(target):
    codes = [
        samples.contended_atomic(AtomicKind.ADD, bf16),
        samples.elementwise(p.MAXIMUM, f32, f32, np.maximum),
        samples.packing(f32, bf16),
        samples.packing(f32, f16),
    ]
    assert assemble(compiled(*codes, target=target), target).warnings == ()


def test_the_assembler_helper_sees_serialized_wgmma():
    text = compiled(products.one_tile(fault="sums written between two steps"))
    assert any("Performance Loss" in warning for warning in assemble(text).warnings)


def test_the_assembler_helper_sees_spills():
    code = Code({"out": np.zeros(1, np.float32)}, threads=1024)
    values = [code.load(code.at("out", code.thread, i), f32)[0] for i in range(100)]
    code.barrier()
    for i, value in enumerate(values):
        code.store(code.at("out", code.thread, 4096 * i), value)
    assert assemble(compiled(code)).spill_bytes > 0


def test_the_launch_bounds_the_kernel_and_tensor_maps_stay_parameters():
    text = compiled(products.pipelined())
    for words in (
        ".maxntid 384",
        ".minnctapersm 1",
        ".shared .align 1024",
        "cvta.param",
        "nounroll",
    ):
        assert words in text
    assert ".local" not in text


def test_a_name_that_is_not_ascii_still_makes_a_symbol():
    assert ".entry tiledsl_gr_f6_dfe0(" in compiled(Code(), name="größe")


def test_masked_vectors_move_as_words_with_no_branch_and_no_repacking():
    code = Code({"x": np.zeros(8, bf16.numpy), "out": np.zeros(8, bf16.numpy)})
    inside = code.thread < 9
    values = code.load(code.at("x", code.thread * 8, 64), bf16, 8, when=inside, read_only=True)
    code.store(code.at("out", code.thread * 8), *values, when=inside)
    text = compiled(code)
    (loaded,) = re.findall(r"@%p\d+ ld\.global\.nc\.v4\.b32 (\{.*\}), \[%rd\d+\+128\]", text)
    assert re.findall(r"@%p\d+ st\.global\.v4\.b32 \[.*\], (\{.*\})", text) == [loaded]
    # The one branch closes the loop around the wait for earlier grids.
    assert text.count("bra") == 1 and text.index("bra") < text.index("ld.global")


@pytest.mark.parametrize("dtype", [f16, bf16])
def test_two_casts_that_are_stored_together_are_one_conversion(dtype):
    code = Code({"out": np.zeros(8, dtype.numpy)})
    place = code.at("out", code.thread * 8)
    code.store(place, *((x.to(f32) * 3.0).to(dtype) for x in code.load(place, dtype, 8)))
    text = compiled(code)
    assert re.findall(r"cvt\.rn\.\w+\.f32", text) == [f"cvt.rn.{dtype}x2.f32"] * 4
    assert "prmt" not in text


@pytest.mark.parametrize(("dtype", "words"), [(f16, "cvt.rn.f16x2"), (bf16, "cvt.rn.bf16x2")])
def test_a_rounding_pack_is_one_conversion(dtype, words):
    assert re.findall(r"cvt\.rn\.\w+", compiled(samples.packing(f32, dtype))) == [words]


@pytest.mark.parametrize(("primitive", "words"), [(p.MAXIMUM, "max.NaN"), (p.MINIMUM, "min.NaN")])
def test_extremes_keep_nan_in_one_instruction(primitive, words):
    assert f"{words}.f32" in compiled(samples.elementwise(primitive, f32, f32, primitive.meaning))


@pytest.mark.parametrize("contract", [True, False])
def test_multiply_adds_contract_unless_forbidden(contract):
    code = Code({"out": np.zeros(4, np.float32)})
    a, b, c, _ = code.load(code.at("out", 0), f32, 4)
    code.store(code.at("out", 0), a * b + c)
    text = compiled(code, contract=contract)
    assert ("fma.rn.f32" in text, "mul.rn.f32" in text) == (contract, not contract)


@pytest.mark.parametrize(
    ("make", "kind", "dtype", "opcode"),
    [
        (samples.contended_atomic, AtomicKind.ADD, f32, "red.relaxed.gpu.global.add.f32"),
        (samples.atomic_results, AtomicKind.ADD, f32, "atom.relaxed.gpu.global.add.f32"),
        (samples.contended_atomic, AtomicKind.ADD, bf16, "red.relaxed.gpu.global.add.noftz.bf16"),
        (samples.contended_atomic, AtomicKind.MAX, i32, "red.relaxed.gpu.global.max.s32"),
        (samples.contended_atomic, AtomicKind.MAX, u32, "red.relaxed.gpu.global.max.u32"),
        (samples.contended_atomic, AtomicKind.MAX, f32, "atom.relaxed.gpu.global.cas.b32"),
        (samples.contended_atomic, AtomicKind.ADD, i8, "atom.relaxed.gpu.global.cas.b16"),
    ],
)
def test_an_atomic_is_the_cheapest_that_has_its_meaning(make, kind, dtype, opcode):
    assert re.findall(r"(?:atom|red)\.\S+", compiled(make(kind, dtype))) == [opcode]


def test_an_atomic_whose_result_is_only_an_address_still_gives_it():
    code = Code({"out": np.zeros(4, np.int32)})
    old = code.new(i32)
    code.add(lanes.Atomic(old.register, AtomicKind.ADD, code.at("out", 0), operand(8)))
    code.add(ptx.MbarrierArrive(lanes.Address(lanes.Space.SHARED, old.register)))
    assert "atom.relaxed" in compiled(code)


def test_a_descriptor_has_the_fields_of_the_ptx_isa():
    text = compiled(products.one_tile(bf16, 64, 80, transposed=True))
    fields = re.findall(r"add\.s32 low, %r\d+, (\d+); mov\.b64 left, \{low, (\d+)\}", text)
    starts, leading, stride, mode = (0, 1024), 2048, 512, 2
    wanted = [start >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | mode << 62 for start in starts]
    assert [int(low) | int(high) << 32 for low, high in fields] == wanted


def test_a_masked_load_may_replace_its_own_address():
    code = Code({"out": np.zeros(4, np.int64)})
    place = code.variable(i64, code.at("out", 0).base)
    with code.loop(code.thread):
        address = lanes.Address(lanes.Space.GLOBAL, place.register)
        place.set(*code.load(address, i64, when=code.thread < 9))
    code.store(code.at("out", 1), place)
    ((result, base),) = re.findall(r"ld\.global\.b64 \{(%\w+)\}, \[(%\w+)", compiled(code))
    assert result != base


@pytest.mark.parametrize("make", [samples.widening, samples.narrowing])
def test_eight_bit_floats_convert_in_pairs(make):
    assert compiled(make(f8e4m3, 4)).count("e4m3x2") == 2


@pytest.mark.parametrize("read_only", [False, True])
def test_a_streaming_access_is_evicted_first(read_only):
    code = Code({"x": np.zeros(4, np.int32), "out": np.zeros(4, np.int32)})
    values = tuple(code.new(i32).register for _ in range(4))
    code.add(lanes.Load(values, code.at("x", 0), read_only=read_only, streaming=True))
    code.add(lanes.Store(code.at("out", 0), values, streaming=True))
    text = compiled(code)
    assert f"ld.global.cs{'.nc' * read_only}.v4" in text
    assert "st.global.cs.v4" in text
    assert assemble(text).warnings == ()
