"""Generates text with a model whose every operation runs on our kernels, and compares with eager.

pip install "tiledsl[torch]" transformers
python examples/generate.py "Why is the sky blue?"
"""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def main(question="What is the capital of France?"):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32, use_kernels=False)
    model.to(device)
    chat = [{"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(
        chat, add_generation_prompt=True, return_dict=True, return_tensors="pt"
    ).to(device)

    def answer():
        # A cache of a fixed size is written in place, and gives every step the same shapes.
        options = {"cache_implementation": "static", "disable_compile": True}
        tokens = model.generate(**prompt, **options, max_new_tokens=40, do_sample=False)
        return tokens[0, prompt["input_ids"].shape[1] :].tolist()

    expected = answer()
    model.compile(backend="tiledsl", fullgraph=True, dynamic=False, options={"strict": True})
    tokens = answer()
    print(tokenizer.decode(tokens, skip_special_tokens=True))
    if tokens != expected:
        sys.exit(f"eager says otherwise: {tokenizer.decode(expected)}")
    print(f"All {len(tokens)} tokens are the same as eager's.")


if __name__ == "__main__":
    main(*sys.argv[1:])
