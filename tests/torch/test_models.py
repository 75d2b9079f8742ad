"""Whole models, beside eager, with no fallback."""

import copy
import subprocess
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

TEXTS = ["A kernel means what the same Python would mean on NumPy slices.", "So it does."]
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MODELS = {
    MINILM: "AutoModel",
    "openai-community/gpt2": "AutoModelForCausalLM",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "AutoModelForCausalLM",
    "google/vit-base-patch16-224": "AutoModelForImageClassification",
    "microsoft/resnet-18": "AutoModelForImageClassification",
}
ARCHITECTURES = {
    "BertModel": {"hidden_size": 384, "intermediate_size": 1536},
    "GPT2LMHeadModel": {},
    "LlamaForCausalLM": {
        "hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9,
        "num_key_value_heads": 3,
    },
    "ViTForImageClassification": {"num_labels": 1000},
    "ResNetForImageClassification": {
        "layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512],
        "num_labels": 1000,
    },
}  # fmt: skip


def compiled(model):
    torch.compiler.reset()
    return torch.compile(model, backend="tiledsl", fullgraph=True, options={"strict": True})


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[] if n == MINILM else pytest.mark.sweep) for n in MODELS]
)
@torch.no_grad()
def test_a_model_with_its_real_weights_matches_eager(name):
    model = getattr(transformers, MODELS[name]).from_pretrained(
        name, dtype=torch.float32, use_kernels=False
    )
    if model.main_input_name == "pixel_values":
        inputs = {"pixel_values": torch.rand(2, 3, 224, 224, generator=torch.manual_seed(0))}
    else:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        inputs = tokenizer(TEXTS, padding=True, return_tensors="pt")
    expected = model(**inputs)[0]
    tolerance = 1e-4 * float(expected.abs().max())
    torch.testing.assert_close(compiled(model)(**inputs)[0], expected, atol=tolerance, rtol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ARCHITECTURES)
@torch.no_grad()
def test_an_architecture_in_bf16_is_as_near_to_f32_as_eager_is(kind):
    torch.manual_seed(0)
    model_class = getattr(transformers, kind)
    config = model_class.config_class(**ARCHITECTURES[kind], num_hidden_layers=2)
    with torch.device("cuda"):
        model = model_class(config).eval().bfloat16()
        if model.main_input_name == "pixel_values":
            x, named = torch.rand(4, 3, 224, 224).bfloat16(), {}
        else:
            padding = torch.arange(77) < torch.tensor([[77], [40], [3]])
            x, named = torch.randint(30000, (3, 77)), {"attention_mask": padding.long()}
    exact = copy.deepcopy(model).float()(x.float() if x.is_floating_point() else x, **named)[0]
    ours, eager = ((each(x, **named)[0] - exact).norm() for each in (compiled(model), model))
    assert ours < 1.5 * eager


@pytest.mark.sweep
def test_the_example_generates_eagers_tokens():
    example = Path(__file__).parents[2] / "examples" / "generate.py"
    ran = subprocess.run([sys.executable, example], check=True, capture_output=True, text=True)
    assert "Paris" in ran.stdout and "the same as eager's" in ran.stdout
