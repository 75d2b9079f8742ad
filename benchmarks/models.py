"""What the model rows share: four architectures with random weights, and a call of each."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

# From the root of a checkout, transformers would take the folder `kernels` for its own package.
sys.modules.setdefault("kernels", None)

LAYERS = int(os.environ.get("TILEDSL_BENCHMARK_LAYERS", "0"))
"""If not 0, each model is cut to this many layers, for a quick profile."""

_SMOL = {
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "num_hidden_layers": 30,
    "vocab_size": 49152,
    "tie_word_embeddings": True,
}
_MINI = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}
_ARCHITECTURES = {
    "GPT-2": ("GPT2LMHeadModel", {}),
    "SmolLM2": ("LlamaForCausalLM", _SMOL),
    "MiniLM": ("BertModel", _MINI),
    "ViT": ("ViTForImageClassification", {"num_labels": 1000}),
}
NAMES = tuple(_ARCHITECTURES)
DECODERS = ("GPT-2", "SmolLM2")


def unavailable() -> str | None:
    return None if importlib.util.find_spec("transformers") else "it needs transformers"


def build(name: str, device: str, dtype: torch.dtype) -> Any:
    import transformers

    kind, settings = _ARCHITECTURES[name]
    model_class = getattr(transformers, kind)
    config = model_class.config_class(**settings)
    config.num_hidden_layers = LAYERS or config.num_hidden_layers
    torch.manual_seed(0)
    with torch.device(device):
        model = model_class(config).eval().requires_grad_(False)
    # Every dtype holds the same weights, so that a wider model is a reference for a narrower one.
    for weight in model.parameters():
        weight.data = weight.bfloat16().to(dtype)
    return model


@dataclass(frozen=True)
class Work:
    """`function(*inputs)` gives one tensor. `before` puts back what a call changes."""

    function: Callable[..., torch.Tensor]
    inputs: tuple[Any, ...]
    model: Any
    before: Callable[[], object] = lambda: None

    @property
    def weight_bytes(self) -> int:
        return sum(each.nbytes for each in self.model.parameters())

    def eager(self) -> torch.Tensor:
        return self._called(self.function)

    def compiled(self, backend: str, mode: str = "default") -> Callable[[], torch.Tensor]:
        function = torch.compile(
            self.function, backend=backend, mode=mode, dynamic=False, fullgraph=True
        )
        return lambda: self._called(function)

    def _called(self, function: Callable[..., torch.Tensor]) -> torch.Tensor:
        self.before()
        with torch.no_grad():
            return function(*self.inputs)


def _tokens(model: Any, *shape: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randint(model.config.vocab_size, shape, generator=generator).to(model.device)


def forward(model: Any, batch: int, tokens: int, images: int) -> Work:
    """Under `torch.compile`, transformers spells out a mask even if nothing is padded, and that
    keeps torch from its fastest attention. It makes none for an attention that it does not know."""
    from transformers import AttentionInterface
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    AttentionInterface.register("unmasked", sdpa_attention_forward)
    model.config._attn_implementation = "unmasked"
    if model.main_input_name == "pixel_values":
        pixels = torch.randn(images, 3, 224, 224, generator=torch.Generator().manual_seed(0))
        return Work(
            lambda x: model(x)[0], (pixels.bfloat16().to(model.device, model.dtype),), model
        )
    return Work(lambda x: model(x, use_cache=False)[0], (_tokens(model, batch, tokens),), model)


def decode(model: Any, batch: int, tokens: int) -> Work:
    """One more token after `tokens`, with a static cache of twice as many."""
    from transformers import StaticCache

    cache = StaticCache(model.config, max_cache_len=2 * tokens)
    with torch.no_grad():
        model(_tokens(model, batch, tokens), past_key_values=cache)
    # Each step moves the cache on, so the next is first moved back.
    lengths = [getattr(layer, "cumulative_length", None) for layer in cache.layers]
    lengths = [each for each in lengths if isinstance(each, torch.Tensor)]
    saved = [each.clone() for each in lengths]
    position = torch.tensor([tokens], device=model.device)
    named = {} if lengths else {"cache_position": position}
    return Work(
        lambda x: model(x, past_key_values=cache, **named)[0],
        (_tokens(model, batch, 1),),
        model,
        lambda: lengths and torch._foreach_copy_(lengths, saved),
    )
