import copy
from functools import partial

import pytest

import tiledsl as tile
from tiledsl.graph import sites

torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    torch.manual_seed(0)


def strictly(function, dynamic=None, **options):
    options = {"strict": True, **options}
    return torch.compile(
        function, backend="tiledsl", fullgraph=True, dynamic=dynamic, options=options
    )


def assert_close(actual, expected, tolerance=1e-4):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, x):
        q, k, v = self.qkv(self.first(x)).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(self.second(x))


def transformer(layers):
    return nn.Sequential(
        nn.Embedding(50, 32), *(Block(32) for _ in range(layers)), nn.Linear(32, 50)
    )


@pytest.mark.parametrize("device", DEVICES)
def test_twenty_training_steps_follow_eagers_loss(device):
    def losses(model, wrap):
        def loss_of(tokens):
            return functional.cross_entropy(
                model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten()
            )

        step, optimizer = wrap(loss_of), torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(20):
            optimizer.zero_grad()
            (loss := step(tokens)).backward()
            optimizer.step()
            yield loss.item()

    model, tokens = transformer(1).to(device), torch.randint(50, (4, 13), device=device)
    expected = list(losses(copy.deepcopy(model), lambda function: function))
    assert expected[-1] < expected[0] - 1
    assert list(losses(model, strictly)) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@torch.no_grad()
def test_another_batch_or_length_needs_no_new_graph_or_kernel(device):
    model = transformer(1).to(device)
    compiled = strictly(model, dynamic=True)
    compiled(torch.randint(50, (3, 9), device=device))
    kernels = sites._loaded.cache_info().misses
    with torch.compiler.set_stance("fail_on_recompile"):
        for shape in [(2, 17), (5, 40), (7, 7)]:
            tokens = torch.randint(50, shape, device=device)
            assert_close(compiled(tokens), model(tokens))
    assert sites._loaded.cache_info().misses == kernels


@torch.no_grad()
def test_equal_layers_share_their_kernels_and_their_buffers():
    tokens = torch.randint(50, (3, 9))
    two, three = (tile.torch.report(transformer(layers), tokens) for layers in (2, 3))
    assert three.launches - two.launches == 7
    assert {each.source for each in three.kernels} == {each.source for each in two.kernels}
    assert three.buffer_bytes == two.buffer_bytes


@torch.no_grad()
def test_a_product_its_bias_and_its_activation_are_one_kernel_that_a_user_can_run():
    layer, x = nn.Sequential(nn.Linear(24, 40), nn.ReLU()), torch.randn(7, 24)
    report = tile.torch.report(layer, x)
    (kernel,) = report.kernels
    assert (report.launches, report.bytes_saved) == (1, 4 * 7 * 40 * 4)
    edited = tile.from_source(kernel.source.replace("maximum", "minimum"))
    assert_close(edited(x, layer[0].weight.T, layer[0].bias), layer[0](x).clamp(max=0))


@torch.no_grad()
def test_a_report_says_whether_a_target_that_is_absent_can_run_a_model(tmp_path):
    layer, x = nn.Linear(64, 64).double(), torch.randn(8, 64).double()
    assert tile.torch.report(layer, x, target="gfx942").ok
    (table := tmp_path / "small.yaml").write_text("name: small\nextends: sm_80\ndtypes: [f32]\n")
    report = tile.torch.report(layer, x, target=table)
    assert not report.ok
    assert "does not run on small" in str(report) and "f64" in report.kernels[0].error


def with_a_sort(x):
    return (x * 2).sort(-1)[0].T + 1


def test_an_operation_that_we_lack_runs_in_torch_and_is_listed():
    x = torch.randn(5, 7)
    assert_close(torch.compile(with_a_sort, backend="tiledsl")(x), with_a_sort(x))
    (fallback,) = tile.torch.report(with_a_sort, x).fallbacks
    assert (fallback.operation, fallback.reason) == (
        "aten.sort.default",
        "no kernel is made for it",
    )


def test_the_strict_option_makes_a_fallback_an_error():
    with pytest.raises(Exception, match=r"FallbackError.*\n  aten.sort.default: no kernel"):
        strictly(with_a_sort)(torch.randn(5, 7))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"mode": "max-autotune"}, "no mode 'max-autotune'"),
        ({"options": {"fast": 1}}, "no option 'fast'"),
    ],
)
def test_an_unknown_mode_or_option_is_refused(keywords, message):
    with pytest.raises(Exception, match=message):
        torch.compile(lambda x: x + 1, backend="tiledsl", **keywords)(torch.ones(2))


def test_complex_numbers_random_numbers_and_sizes_that_are_data_pass_through_torch():
    def function(x):
        spectrum = torch.fft.rfft(functional.dropout(x + 1, 0.5)).abs() + 1
        return spectrum[spectrum > 2] + 1

    x = torch.randn(4, 16)
    compiled = torch.compile(function, backend="tiledsl", fullgraph=True)
    results = [(torch.manual_seed(1), each(x))[1] for each in (compiled, function)]
    assert_close(*results)


def test_results_have_eagers_strides_and_alias_as_eagers_do():
    def function(x):
        y = x.T + 1
        return y, y[1:], y.clone(), x.clone(), x[0]

    x = torch.randn(5, 7)
    ours, theirs = strictly(function)(x), function(x)
    assert_close(ours, theirs)
    assert [each.stride() for each in ours] == [each.stride() for each in theirs]
    places = [each.untyped_storage().data_ptr() for each in (*ours, x)]
    assert [places.index(place) for place in places] == [0, 0, 2, 3, 4, 4]


def test_inputs_that_are_written_get_values_made_from_their_old_ones():
    def function(a, b):
        flipped = a.flip(0)
        a.add_(b)
        b.copy_(flipped)

    a, b = torch.arange(70.0), torch.ones(70)
    strictly(function)(a, b)
    assert_close([a, b], [torch.arange(70.0) + 1, torch.arange(70.0).flip(0)])


def test_a_row_is_written_into_a_cache_without_copying_the_cache():
    def function(cache, place, row):
        cache.index_copy_(0, place, row + 1)

    cache, arguments = torch.zeros(1000, 8), (torch.tensor([3]), torch.ones(1, 8))
    strictly(function)(cache, *arguments)
    assert cache.sum() == 16 == cache[3].sum()
    assert tile.torch.report(function, cache, *arguments).bytes_moved < 100


def test_weights_may_start_at_any_byte_as_those_mapped_from_a_file_do():
    weight, x = torch.randn(40, 24), torch.randn(9, 24)
    memory = bytearray(b"odd" + weight.numpy().tobytes())
    mapped = torch.frombuffer(memory, dtype=torch.float32, offset=3).view(40, 24)
    assert_close(strictly(functional.linear)(x, mapped), x @ weight.T)


def test_an_index_out_of_range_is_an_error_on_the_cpu():
    with pytest.raises(tile.ExecutionError, match="an index is out of range"):
        strictly(functional.embedding)(torch.tensor([1, 5]), torch.ones(5, 3))


def test_one_value_for_each_row_of_zeros_is_a_comparison_that_still_checks_its_index():
    def one_hot(x, labels):
        return torch.zeros_like(x).scatter(1, labels, -1.0) * x

    x, labels = torch.randn(3, 5), torch.tensor([[4], [0], [2]])
    assert_close(strictly(one_hot)(x, labels), one_hot(x, labels))
    assert tile.torch.report(one_hot, x, labels).launches == 1
    with pytest.raises(tile.ExecutionError, match="out of range"):
        strictly(one_hot)(x, labels + 1)


def test_an_integer_argument_may_change_its_sign():
    compiled = strictly(lambda x, n: (x + n).clamp(min=n * 2), dynamic=True)
    for n in (5, -7, 3):
        assert_close(compiled(torch.arange(-9, 9), n), (torch.arange(-9, 9) + n).clamp(min=n * 2))


MASKS = {
    "padding": lambda i, j, data: (j <= i) & (data[j] > 0),
    "a bound that is data": lambda i, j, data: j <= data[0] * 5,
    "a row that sees nothing": lambda i, j, data: j < i + data[0] - 1,
    "the least float": lambda i, j, data: torch.where(j < i, 0, torch.finfo(torch.float32).min),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("mask", MASKS)
def test_attention_with_a_mask_and_shared_heads_is_one_kernel(mask, device):
    def function(q, k, v, data):
        places = torch.arange(20, device=q.device)
        seen = MASKS[mask](places[:, None], places[None, :], data).expand(20, 20)
        k, v = k.repeat_interleave(2, 1), v.repeat_interleave(2, 1)
        return functional.scaled_dot_product_attention(q, k, v, seen)

    inputs = [*(torch.randn(2, heads, 20, 16) for heads in (4, 2, 2)), torch.arange(1, 21) % 4]
    on_device = [each.to(device) for each in inputs]
    assert_close(strictly(function)(*on_device).cpu(), function(*inputs))
    assert tile.torch.report(function, *on_device).launches == 1


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("mask", ["none", "a length", "one for each head"])
@pytest.mark.parametrize("repeat", ["neighbours", "whole"])
def test_a_decoding_step_reads_each_head_of_keys_once(mask, repeat, device):
    def function(q, k, v, length, bias):
        masks = {"a length": torch.arange(50, device=q.device)[None] <= length, "none": None}
        k, v = (
            x.repeat(1, 3, 1, 1) if repeat == "whole" else x.repeat_interleave(3, 1) for x in (k, v)
        )
        return functional.scaled_dot_product_attention(q, k, v, masks.get(mask, bias))

    inputs = [torch.randn(2, *sizes, 16) for sizes in ((6, 1), (2, 50), (2, 50))]
    inputs += [torch.tensor(30), torch.randn(1, 6, 1, 50)]
    on_device = [each.to(device) for each in inputs]
    assert_close(strictly(function)(*on_device).cpu(), function(*inputs))
    (kernel,) = tile.torch.report(function, *on_device).kernels
    assert ("3, 16]" in kernel.arguments) == (repeat == "neighbours")


@pytest.mark.gpu
def test_a_mask_that_torch_has_prepared_for_cudnn_still_bounds_the_loop():
    def function(q, length):
        seen = torch.arange(256, device="cuda").expand(256, 256) <= length
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.CUDNN_ATTENTION):
            return functional.scaled_dot_product_attention(q, q, q, seen)

    inputs = torch.randn(2, 4, 256, 64).cuda().bfloat16(), torch.tensor(99).cuda()
    assert_close(strictly(function)(*inputs).float(), function(*inputs).float(), 3e-2)
    (kernel,) = tile.torch.report(function, *inputs).kernels
    assert "tile.blocks(min(" in kernel.source


def attended(causal, compile=lambda function: function):
    """Gives the gradients of queries, keys and values."""
    attend = compile(
        partial(functional.scaled_dot_product_attention, is_causal=causal, enable_gqa=True)
    )

    def gradients(*arrays):
        *leaves, weights = (each.detach().requires_grad_() for each in arrays)
        return torch.autograd.grad(attend(*leaves), leaves, weights)

    return gradients


def attention_arrays(queries, keys, groups):
    return [
        torch.randn(2, h, n, 16)
        for h, n in ((4, queries), (groups, keys), (groups, keys), (4, queries))
    ]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("queries", "keys", "groups", "causal"),
    [(70, 150, 2, True), (150, 70, 4, True), (33, 9, 1, False)],
)
def test_attention_has_eagers_gradients(device, queries, keys, groups, causal):
    arrays = [each.bfloat16().float() for each in attention_arrays(queries, keys, groups)]
    dtype, tolerance = (torch.float32, 1e-4) if device == "cpu" else (torch.bfloat16, 6e-2)
    found = attended(causal, strictly)(*(each.to(device, dtype) for each in arrays))
    assert_close([each.cpu().float() for each in found], attended(causal)(*arrays), tolerance)


def test_the_gpus_code_for_attentions_gradients_agrees_in_the_simulator():
    arrays = [each.bfloat16() for each in attention_arrays(70, 90, 2)]
    found = attended(True, partial(strictly, simulate="sm_90"))(*arrays)
    expected = attended(True)(*(each.float() for each in arrays))
    assert_close([each.float() for each in found], expected, 6e-2)


def test_the_gradients_of_attention_hold_no_matrix_of_weights():
    q = torch.randn(1, 2, 1024, 16, requires_grad=True)
    report = tile.torch.report(
        lambda: functional.scaled_dot_product_attention(q, q * 2, q * 3).sum().backward()
    )
    assert any(kernel.name.startswith("gradient") for kernel in report.kernels)
    assert report.buffer_bytes < 1024 * 1024


def by_hand(q, k, v, seen):
    scores = (q @ k.mT / 4).masked_fill(~seen, -torch.inf)
    return scores.softmax(-1, dtype=torch.float32).to(v.dtype) @ v + q


def by_torchs_math(q, k, v, seen):
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        return functional.scaled_dot_product_attention(q, k, v, seen)


@pytest.mark.parametrize("function", [by_hand, by_torchs_math])
def test_attention_that_is_spelled_out_is_one_kernel_on_the_narrow_floats(function):
    inputs = [*torch.randn(3, 2, 4, 20, 16).bfloat16(), torch.ones(20, 20).tril().bool()]
    (kernel,) = tile.torch.report(function, *inputs).kernels
    assert kernel.name.startswith("attention") and "weights.astype(bf16)" in kernel.source
    assert_close(strictly(function)(*inputs), function(*inputs), 2e-2)


def test_the_gelu_of_every_bf16_is_within_one_step_or_negligible():
    x = torch.arange(-(2**15), 2**15).short().view(torch.bfloat16)
    x = x[x.isfinite()]
    exact = x.double() * torch.special.ndtr(x.double())
    torch.testing.assert_close(strictly(functional.gelu)(x).double(), exact, atol=5e-7, rtol=5e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.sweep
def test_a_convolutional_net_has_eagers_gradients_and_running_statistics(device):
    model = nn.Sequential(
        nn.Conv2d(4, 6, 3, 2, 1, groups=2, bias=False), nn.BatchNorm2d(6), nn.ReLU(),
        nn.MaxPool2d(3, 2, 1), nn.ConvTranspose2d(6, 2, 3, 2, 1, 1),
    )  # fmt: skip
    ours, x = copy.deepcopy(model).to(device), torch.randn(2, 4, 11, 12)
    strictly(ours)(x.to(device)).square().mean().backward()
    model(x).square().mean().backward()
    assert_close(ours.cpu().state_dict(), model.state_dict())
    assert_close(*([each.grad for each in net.parameters()] for net in (ours, model)))


def separable():
    """Its layers run by taps, and with channels innermost in plain and in grouped windows."""
    return nn.Sequential(
        nn.Conv2d(16, 32, 3, padding=1),
        nn.Conv2d(32, 32, (3, 5), 2, (2, 1), (2, 1), groups=32),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(32, 4, (2, 3), groups=2),
    )


@pytest.mark.parametrize("device", DEVICES)
@torch.no_grad()
def test_windows_are_right_by_taps_and_by_products(device):
    model, x = separable(), torch.randn(2, 16, 13, 18)
    expected = model(x)
    assert_close(strictly(model.to(device))(x.to(device)).cpu(), expected, 2e-3)


@torch.no_grad()
def test_the_gpus_code_for_windows_agrees_in_the_simulator():
    model, x = separable(), torch.randn(2, 16, 9, 14)
    expected = model(x)
    assert_close(strictly(model.bfloat16(), simulate="sm_90")(x.bfloat16()).float(), expected, 5e-2)


@torch.no_grad()
def test_a_filter_for_each_channel_needs_no_product_and_no_copy_of_its_windows():
    x = torch.randn(2, 32, 20, 20)
    report = tile.torch.report(nn.Conv2d(32, 32, 7, groups=32), x)
    sources = "".join(kernel.source for kernel in report.kernels)
    assert "tile.dot" not in sources and "tile.sum" not in sources
    assert report.buffer_bytes <= x.nbytes


@torch.no_grad()
def test_the_gpus_code_for_a_block_agrees_in_the_simulator():
    block, x = Block(32), torch.randn(2, 20, 32)
    expected = block(x)
    compiled = strictly(block.bfloat16(), simulate="sm_90")
    assert_close(compiled(x.bfloat16()).float(), expected, 5e-2)


@pytest.mark.gpu
@torch.no_grad()
def test_a_cuda_graph_follows_its_inputs_and_keeps_earlier_results(monkeypatch):
    from tiledsl.runtime.cuda import driver

    calls, call = [], driver.call
    monkeypatch.setattr(driver, "call", lambda name, *a: calls.append(name) or call(name, *a))
    model, tokens = transformer(2).cuda(), torch.zeros((4, 33), dtype=torch.long, device="cuda")
    compiled, kept = strictly(model, cuda_graphs=True), []
    # It takes a while for the allocator's addresses to repeat.
    for step in range(48):
        tokens.random_(50)
        pair = compiled(tokens), model(tokens)
        kept += [pair] * (step == 6)
        assert_close(*pair)
    assert_close(*kept[0])
    assert calls.count("cuGraphLaunch") > calls.count("cuGraphInstantiate") > 0


@pytest.mark.sweep
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("sizes", [(1, 1, 1, 1), (1, 3, 1, 40), (2, 1, 40, 1), (3, 2, 130, 67)])
def test_attention_has_eagers_gradients_at_its_edges(sizes, causal, dynamic):
    batch, heads, queries, keys = sizes
    arrays = [torch.randn(batch, heads, n, 8) for n in (queries, keys, keys, queries)]

    def compiled(function):
        return strictly(lambda *leaves: function(*leaves, scale=0.3), dynamic)

    eager = attended(causal, lambda function: partial(function, scale=0.3))
    assert_close(attended(causal, compiled)(*arrays), eager(*arrays))
