import subprocess
import sys

import numpy as np
import pytest

from tiledsl import ArgumentError

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

from tiledsl.onnx import ModelError, UnsupportedError, load  # noqa: E402


def parsed(text, opset=18):
    return onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": {opset}, "mine": 1]>\nmodel {text}'
    )


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def assert_matches(source, feeds, programs):
    """`programs` is how many graphs it may build for all of these calls."""
    is_path = isinstance(source, str)
    model, theirs = (
        load(source),
        onnxruntime.InferenceSession(source if is_path else source.SerializeToString()),
    )
    for feed in feeds:
        wanted = theirs.run(None, dict(zip(model.inputs, feed, strict=True)))
        for ours, expected in zip(model(*feed).values(), wanted, strict=True):
            np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=2e-5, strict=True)
    assert len(model._variants) == programs
    return model


def test_minilm_matches_onnx_runtime_with_one_program_for_all_sizes():
    hub = pytest.importorskip("huggingface_hub")

    def feed(batch, length):
        ids = np.random.default_rng(length).integers(30000, size=(batch, length))
        return ids, (np.arange(length) < length - 3 * np.arange(batch)[:, None]) * 1, ids % 2

    path = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model = assert_matches(path, [feed(3, 6), feed(1, 1), feed(2, 41)], programs=1)
    assert "6 x attention" in str(model.report("cpu", *feed(2, 41)))
    ids, mask, types = feed(1, 4)
    with pytest.raises(
        ArgumentError, match="`input_ids` holds 30522, but indexes an axis of 30522"
    ):
        model(ids * 0 + 30522, mask, types)
    with pytest.raises(ModelError, match=r"/embeddings/Add_1`: .* differ: 513 and 512"):
        model(*feed(1, 513))


SHAPES = {
    "a slice is clamped for some sizes": (
        """(float[N] x) => (float[?] y) <int64[1] a = {-4}, int64[1] b = {6}> {
            y = Slice(x, a, b)
        }""",
        [[(5,)], [(6,)], [(3,)], [(8,)], [(9,)], [(12,)], [(0,)]],
        5,
    ),
    "an open size broadcasts only where it is 1": (
        "(float[A, B] x, float[C, D] z) => (float[?, ?] y) { y = Add(x, z) }",
        [[(1, 1), (1, 1)], [(2, 3), (2, 3)], [(2, 1), (2, 3)], [(4, 1), (4, 5)], [(1, 3), (2, 3)]],
        3,
    ),
    "sizes are computed from sizes": (
        """(float[A, B] x, float[A, C] z) => (float[?, ?, ?] y)
        <int64[1] two = {2}, int64[1] rest = {-1}, int64 zero = {0}, int64 one = {1}> {
            both = Concat<axis = 1>(x, z)
            length = Shape<start = 1>(both)
            count = Squeeze(length)
            places = Range(zero, count, one)
            ramp = Cast<to = 1>(places)
            raised = Add(both, ramp)
            half = Div(length, two)
            shape = Concat<axis = 0>(rest, half, two)
            y = Reshape(raised, shape)
        }""",
        [[(2, 3), (2, 1)], [(3, 4), (3, 6)], [(2, 2), (2, 1)]],
        1,
    ),
    "a branch follows a size": (
        """(float[N] x) => (float[N] y) <int64 three = {3}> {
            size = Size(x)
            long = Greater(size, three)
            y = If(long) <
                then_branch = a () => (float[N] p) { p = Neg(x) },
                else_branch = b () => (float[N] q) { q = Abs(x) }
            >
        }""",
        [[(2,)], [(5,)], [(3,)], [(4,)]],
        2,
    ),
    "a window slides over any image": (
        """(float[N, 2, H, W] x, float[3, 2, 3, 3] w) => (float[?, ?, ?, ?] y) {
            c = Conv<auto_pad = "SAME_UPPER", strides = [2, 1]>(x, w)
            y = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(c)
        }""",
        [[(1, 2, 7, 6), (3, 2, 3, 3)], [(2, 2, 10, 5), (3, 2, 3, 3)]],
        1,
    ),
    "a function takes attributes from its call": (
        """(float[N] x) => (float[N] y) { y = mine.leak<slope = 0.5>(x) }
        <domain: "mine", opset_import: ["": 18]>
        leak <slope> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }""",
        [[(4,)], [(9,)]],
        1,
    ),
}


@pytest.mark.parametrize("name", SHAPES)
def test_a_program_serves_only_the_sizes_that_it_is_right_for(name):
    text, calls, programs = SHAPES[name]
    assert_matches(parsed(text), [[normal(*shape) for shape in call] for call in calls], programs)


def test_a_shape_that_is_an_input_is_read_at_each_call():
    model = parsed("(float[N] x, int64[2] shape) => (float[?, ?] y) { y = Reshape(x, shape) }")
    shape = np.array([2, -1])
    feeds = ((normal(6), np.copyto(shape, new) or shape) for new in ([2, -1], [3, 2], [2, -1]))
    assert_matches(model, feeds, programs=2)


def test_early_opsets_keep_their_own_meanings():
    text = """(float[2, 3, 4] x) => (float[?, ?, ?] y) {
        cut = Slice<starts = [1], ends = [99], axes = [2]>(x)
        wide = Pad<pads = [0, 1, 0, 0, 0, 0], value = 2.0>(cut)
        low = Clip<max = 1.0>(wide)
        y = Softmax(low)
    }"""
    assert_matches(parsed(text, opset=9), [[normal(2, 3, 4)[:, ::-1]]], programs=1)


WEIGHTED = "(float[N, 2] x) => (float[N, 2] y) { y = Mul(x, w) }"


@pytest.fixture
def saved(tmp_path):
    model = parsed(WEIGHTED)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([2, 3]), "w"))
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    return path


def test_external_data_is_found_beside_the_file(saved):
    assert load(saved)(x=np.ones((1, 2), np.float32))["y"].tolist() == [[2, 3]]
    with pytest.raises(ModelError, match="'weights' beside the model, so pass the model's path"):
        load(onnx.load(saved, load_external_data=False))


def test_external_data_that_is_short_missing_or_elsewhere_is_refused(saved):
    weights, inner = saved.with_name("weights"), saved.parent / "inner" / "model.onnx"
    model = onnx.load(saved, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../weights"
    inner.parent.mkdir()
    inner.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match=r"`w` cannot be read from the file '\.\./weights'"):
        load(inner)
    for spoil in lambda: weights.write_bytes(bytes(5)), weights.unlink:
        spoil()
        with pytest.raises(ModelError, match="`w` cannot be read from the file 'weights'"):
            load(saved)


def test_a_file_that_is_cut_short_anywhere_is_refused(saved):
    model = onnx.load(saved)
    del model.opset_import[1]
    whole = model.SerializeToString()
    for length in range(len(whole)):
        saved.write_bytes(whole[:length])
        with pytest.raises(ModelError, match=r"model\.onnx.* cut short"):
            load(saved)
    for path, cause in (saved.with_name("other"), "No such file"), (saved.parent, "Is a directory"):
        with pytest.raises(ModelError, match=f"cannot be read: {cause}"):
            load(path)


@pytest.mark.parametrize(
    ("body", "opset", "error", "message"),
    [
        ("a = Det(x) b = mine.Own(a) y = Acos(b)", 18, UnsupportedError, "Acos, Det, mine.Own$"),
        ("y = Relu(x)", 6, UnsupportedError, "opset 6, and only 7 to"),
        ("y = Relu(x)", 99, UnsupportedError, "opset 99, and only 7 to"),
        ("y = Cast<to = 8>(x)", 18, UnsupportedError, "Cast `y`: tensors of STRING"),
        ("y = Cast<to = 17, saturate = 0>(x)", 19, UnsupportedError, "`saturate` = 0 is not"),
        ("s = Cast<to = 7>(x) y = Reshape(x, s)", 18, UnsupportedError, "depends on the contents"),
        ("y = Relu(x, x)", 18, ModelError, "Relu `y` is invalid"),
        ("y = Relu<slope = 1>(x)", 18, ModelError, "Relu `y` is invalid"),
        ("y = Relu(z)", 18, ModelError, "Relu `y`: nothing before it defines `z`"),
        ("y = Softmax<axis = 2>(x)", 18, ModelError, "Softmax `y`: .* no axis 2"),
        ("y = MatMul(x, x)", 18, ModelError, "MatMul `y`: the inner sizes differ: 9 and 8"),
    ],
)
def test_a_model_that_cannot_run_says_which_node_and_why(body, opset, error, message):
    with pytest.raises(ModelError, match=message) as raised:
        load(parsed(f"(float[M, N] x) => (float[M, N] y) {{ {body} }}", opset))(normal(8, 9))
    assert raised.type is error


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ([], {}, "takes each of x once, but got none"),
        ([normal(1, 2)], {"x": normal(1, 2)}, "but got 1 by position, x"),
        ([], {"z": normal(1, 2)}, "but got z"),
        ([[[1.0, 2.0]]], {}, "`x` must be a NumPy array"),
        ([np.ones((1, 2))], {}, "`x` must be float32, but is float64"),
        ([normal(2, 3)], {}, r"`x` must have the shape \(N, 2\), but has \(2, 3\)"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(args, kwargs, message, saved):
    with pytest.raises(ArgumentError, match=message):
        load(saved)(*args, **kwargs)


def test_it_imports_no_torch():
    script = "import sys, tiledsl.onnx; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
