"""The onnx package's own test cases. Each must pass, or be refused as unsupported."""

import importlib
import random
import warnings

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")

from onnx.backend.test.case import node as node_cases  # noqa: E402

import tiledsl.onnx  # noqa: E402
from tiledsl.onnx._operators import LOWERINGS  # noqa: E402
from tiledsl.onnx._reading import OLDEST_OPSET  # noqa: E402

QUICK = "averagepool convtranspose div einsum gathernd pad resize rotaryembedding split"
# The reference rounds after each step, where a kernel keeps `f32` until it stores.
LOOSEST = {"float16": 2**-8, "bfloat16": 2**-5}
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
"""Its data counts the taps past the padding, which ONNX Runtime does not. We follow the latter."""


def arrays(values):
    return [onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]


def data_sets(case):
    for inputs, outputs in case.data_sets:
        if case.name == DISPUTED:
            session = pytest.importorskip("onnxruntime").InferenceSession(
                case.model.SerializeToString()
            )
            outputs = session.run(None, {"x": inputs[0]})
        yield inputs, outputs


def passes(case):
    """False if it is refused."""
    # A case names the opset in which its operator last changed, so it holds in any later one.
    for opset in case.model.opset_import:
        if not opset.domain:
            opset.version = max(opset.version, OLDEST_OPSET)
    for inputs, outputs in data_sets(case):
        try:
            results = tiledsl.onnx.load(case.model)(*arrays(inputs))
        except tiledsl.onnx.UnsupportedError:
            return False
        for found, wanted in zip(results.values(), arrays(outputs), strict=True):
            assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype), case.name
            if wanted.dtype.kind in "biu":
                np.testing.assert_array_equal(found, wanted, case.name)
            else:
                rtol = max(case.rtol, LOOSEST.get(wanted.dtype.name, 0))
                pair = found.astype(float), wanted.astype(float)
                np.testing.assert_allclose(*pair, rtol, max(case.atol, 1e-6), err_msg=case.name)
    return True


@pytest.mark.parametrize("module", QUICK.split())
def test_one_case_of_each_of_some_operators_passes(module):
    # Importing a module makes its cases, and making them all takes many seconds.
    with warnings.catch_warnings(action="ignore"):
        importlib.import_module(f"{node_cases.__name__}.{module}")
    cases = [
        case
        for case in node_cases._NodeTestCases
        if [node.op_type.lower() for node in case.model.graph.node] == [module]
    ]
    assert any(map(passes, random.Random(0).sample(cases, len(cases))))


@pytest.mark.sweep
def test_every_case_passes_or_is_refused():
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in node_cases.collect_testcases() if "_expanded" not in case.name]
    passed = list(filter(passes, cases))
    print(f"{len(passed)} of {len(cases)} cases pass")
    assert set(LOWERINGS) <= {node.op_type for case in passed for node in case.model.graph.node}
