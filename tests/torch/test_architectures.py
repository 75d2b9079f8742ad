"""Small models of many kinds, with random weights, beside eager."""

import copy

import pytest

import tiledsl as tile

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
nn, functional = torch.nn, torch.nn.functional

pytestmark = pytest.mark.sweep


def tokens(batch, length):
    padding = torch.arange(length) < torch.arange(length, length - batch, -1)[:, None]
    return {"input_ids": torch.randint(3, 90, (batch, length)), "attention_mask": padding.long()}


def translation(batch, length):
    return {**tokens(batch, length), "decoder_input_ids": torch.randint(90, (batch, length - 2))}


def speech(batch, length):
    ids = torch.randint(90, (batch, length))
    return {"input_features": torch.randn(batch, 10, 24), "decoder_input_ids": ids}


def images(batch, _):
    return {"pixel_values": torch.randn(batch, 3, 32, 32)}


def sequences(batch, length):
    return {"x": torch.randn(batch, 4, length)}


def from_config(kind, **settings):
    def build():
        model_class = getattr(transformers, kind)
        return model_class(model_class.config_class(**settings))

    return build


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.down = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 16, 3, padding=1)
        self.norm, self.up = nn.GroupNorm(4, 16), nn.ConvTranspose2d(16, 8, 2, 2)
        self.last = nn.Conv2d(32, 2, 1)

    def forward(self, pixel_values):
        skip = self.first(pixel_values).relu()
        low = functional.silu(self.norm(self.down(functional.max_pool2d(skip, 2))))
        wide = functional.interpolate(low, scale_factor=2, mode="bilinear")
        return (self.last(torch.cat([skip, self.up(low), wide], 1)),)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTMCell(4, 12), nn.GRUCell(12, 12)

    def forward(self, x):
        state, out = None, None
        for step in x[..., :4].unbind(-1):
            state = self.lstm(step, state)
            out = self.gru(state[0], out)
        return (out,)


TEXT = {
    "vocab_size": 96, "hidden_size": 48, "intermediate_size": 80, "num_hidden_layers": 1,
    "num_attention_heads": 4, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2,
}  # fmt: skip
DECODER = {**TEXT, "num_key_value_heads": 2, "head_dim": 16, "use_cache": False}
MODELS = {
    "Mistral": (from_config("MistralForCausalLM", **DECODER, sliding_window=4), tokens),
    "T5": (
        from_config(
            "T5ForConditionalGeneration", vocab_size=96, d_model=32, d_kv=8, d_ff=48, num_layers=1,
            num_heads=4, use_cache=False,
        ),
        translation,
    ),
    "ConvNeXt": (
        from_config(
            "ConvNextForImageClassification", num_stages=2, hidden_sizes=[8, 16], depths=[1, 1]
        ),
        images,
    ),
    "Swin": (
        from_config(
            "SwinForImageClassification", image_size=32, embed_dim=16, depths=[2, 1],
            num_heads=[2, 4], window_size=4,
        ),
        images,
    ),
    "U-Net": (UNet, images),
    "LSTM": (Recurrent, sequences),
    "Mixtral": (from_config("MixtralForCausalLM", **DECODER, num_local_experts=4), tokens),
    "Gemma2": (
        from_config("Gemma2ForCausalLM", **DECODER, attn_implementation="eager"), tokens
    ),
    "Whisper": (
        from_config(
            "WhisperForConditionalGeneration", vocab_size=96, num_mel_bins=10, d_model=32,
            encoder_layers=1, decoder_layers=1, encoder_attention_heads=2,
            decoder_attention_heads=2, encoder_ffn_dim=48, decoder_ffn_dim=48,
            max_source_positions=12, pad_token_id=0, bos_token_id=1, eos_token_id=2,
            decoder_start_token_id=1, use_cache=False,
        ),
        speech,
    ),
    "MobileNet": (
        from_config(
            "MobileNetV2ForImageClassification", depth_multiplier=0.1, initializer_range=0.4
        ),
        images,
    ),
    "Qwen2": (from_config("Qwen2ForCausalLM", **DECODER), tokens),
}  # fmt: skip


def built(name):
    torch.compiler.reset()
    torch.manual_seed(0)
    build, inputs = MODELS[name]
    return build().eval(), inputs


def with_gradients(call, model, inputs):
    result = call(**inputs)[0]
    weights = torch.arange(result.numel()).cos().view(result.shape)
    trained = [each for each in model.parameters() if each.requires_grad]
    return result, torch.autograd.grad(result, trained, weights, materialize_grads=True)


@pytest.mark.parametrize("name", MODELS)
def test_values_and_gradients_are_eagers_at_two_sizes(name):
    model, inputs_for = built(name)
    compiled = torch.compile(model, backend="tiledsl")
    for inputs in inputs_for(3, 9), inputs_for(5, 14):
        # Torch itself takes minutes to trace images whose every size is a symbol.
        for x in inputs.values():
            torch._dynamo.maybe_mark_dynamic(x, [0] if x.is_floating_point() else [0, 1])
        (ours, found), (theirs, wanted) = (
            with_gradients(f, model, inputs) for f in (compiled, model)
        )
        torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4 * theirs.abs().max().item())
        largest = max(each.abs().max().item() for each in wanted)
        torch.testing.assert_close(found, wanted, rtol=1e-3, atol=1e-5 * largest)


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_bf16_is_as_near_to_f32_as_eager_is_and_compiles_for_gpus(name):
    model, inputs_for = built(name)
    inputs = {k: x.bfloat16() if x.is_floating_point() else x for k, x in inputs_for(3, 9).items()}
    wide = {k: x.float() if x.is_floating_point() else x for k, x in inputs.items()}
    exact = copy.deepcopy(model.bfloat16()).float()(**wide)[0]
    compiled = torch.compile(model, backend="tiledsl")
    ours, eager = ((each(**inputs)[0] - exact).norm() for each in (compiled, model))
    assert ours < 2 * eager
    for target in "sm_90", "gfx942":
        report = tile.torch.report(model, target=target, **inputs)
        assert report.ok, report
