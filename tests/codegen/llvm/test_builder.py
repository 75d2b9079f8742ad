import ctypes

import llvmlite.binding as llvm
import numpy as np
import pytest

from tiledsl.codegen.llvm import types as t
from tiledsl.codegen.llvm.builder import Function
from tiledsl.codegen.llvm.module import Module, Parameter
from tiledsl.codegen.llvm.primitives import emit_primitive
from tiledsl.ir import primitives as p
from tiledsl.ir.dtypes import bf16, bool_, f32, f64, i8, i32, i64, nf4, u8, u32

LANES = 8
FLOATS = [0.5, -2.5, 300.0, np.nan, -np.inf, 7.0, 1e20, -0.75]
INTEGERS = [3, -7, 100, 1, -128, 6, 2, 5]


def run(module, *arrays):
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    jit = llvm.create_lljit_compiler()
    builder = llvm.JITLibraryBuilder().add_ir(str(module)).add_current_process()
    library = builder.export_symbol("main").link(jit, "test")
    main = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arrays))(library["main"])
    main(*(array.ctypes.data for array in arrays))


def sample(dtype, shift):
    return np.roll(np.array(FLOATS if dtype.is_float else INTEGERS), shift).astype(dtype.numpy)


def apply(primitive, operands, source, result):
    module = Module(llvm.get_process_triple())
    f = Function(module, "main", [t.PTR] * (len(operands) + 1))
    loaded = [f.load(t.Vector(t.stored_as(source), LANES), a, 1) for a in f.parameters[1:]]
    made = emit_primitive(f, primitive, loaded, source, result)
    f.store(f.resize(made, t.I8) if result is bool_ else made, f.parameters[0], 1)
    f.ret()
    out = np.empty(LANES, result.numpy)
    run(module, out, *operands)
    return out


PLAIN = [
    (primitive, dtype)
    for primitive in vars(p).values()
    if isinstance(primitive, p.Primitive) and primitive.form in (p.Form.SAME, p.Form.PREDICATE)
    for dtype in (f32, i8, u32)
    if dtype.kind in primitive.kinds
]


@pytest.mark.parametrize(("primitive", "dtype"), PLAIN, ids=str)
def test_a_primitive_has_its_numpy_meaning(primitive, dtype):
    operands = [sample(dtype, shift) for shift in range(primitive.arity)]
    if primitive in (p.SHL, p.SHR):
        operands[1] = np.arange(LANES, dtype=dtype.numpy)
    result = bool_ if primitive.form is p.Form.PREDICATE else dtype
    expected = primitive.evaluate(result, *operands)
    np.testing.assert_array_equal(apply(primitive, operands, dtype, result), expected)


@pytest.mark.parametrize("source", [f32, f64, i8, u32])
@pytest.mark.parametrize("result", [bool_, f32, f64, i8, u8, i32, i64])
def test_casts_saturate_floats_and_wrap_integers(source, result):
    x = sample(source, 0)
    np.testing.assert_array_equal(apply(p.CAST, [x], source, result), p.CAST.evaluate(result, x))


def test_loops_and_branches_carry_values():
    module = Module(llvm.get_process_triple())
    f = Function(module, "main", [t.PTR])
    with f.loop(0, 10, 3, [t.constant(t.I64, 0)]) as loop:
        odd = f.resize(loop.index, t.I1)
        (term,) = f.choose(odd, lambda: [f.mul(loop.index, 100)], lambda: [loop.index])
        loop.carried = [f.add(loop.carried[0], term)]
    f.store(loop.carried[0], f.parameters[0])
    f.ret()
    run(module, out := np.zeros(1, np.int64))
    assert out[0] == 0 + 300 + 6 + 900


def test_names_and_assembly_stay_text():
    name = 'größe"\n}\\'
    module = Module("nvptx64-nvidia-cuda")
    tensor_map = Parameter(t.PTR, byval=t.Array(t.I8, 128), align=64)
    attributes = {"nounwind": None, "nvvm.maxntid": "128"}
    f = Function(module, name, [tensor_map], qualifiers=["ptx_kernel"], attributes=attributes)
    shared = module.variable("shared", t.Array(t.I8, 0), align=1024, space=3)
    low, _ = f.asm('mov.b64 {$0, $1}, 0; // "', ["=r", "=r"], [t.I32, t.I32], convergent=True)
    f.atomic("add", shared, low, scope="block")
    f.ret()
    parsed = llvm.parse_assembly(str(module))
    parsed.verify()
    assert [function.name for function in parsed.functions] == [name]


def test_constants_have_exact_bits():
    assert str(t.element(bf16, -1.0)) == "i16 -16512"
    assert str(t.element(f32, 0.1)) == "float 0x3FB99999A0000000"
    assert str(t.element(nf4, 1.0)) == "i8 15"
    assert str(t.element(u8, 255)) == "i8 -1"


def test_operands_of_two_types_are_refused():
    f = Function(Module("x86_64"), "main", [t.I32, t.I64])
    with pytest.raises(TypeError, match="expected i32, but got i64"):
        f.add(*f.parameters)
