"""A program to capture: a few tokens from distilgpt2 in bfloat16. It knows nothing of op-conformance."""

import argparse
import time

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL, PROMPT, TOKENS, FAULTY_BLOCK = "distilbert/distilgpt2", "The kernel passed every test, and then", 4, 3


@torch.library.custom_op("mylib::gelu", mutates_args=())
def gelu(x: torch.Tensor) -> torch.Tensor:
    """Its bfloat16 path leaves out the cubic term."""
    cubic = 0 if x.dtype == torch.bfloat16 else 0.044715
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return (0.5 * wide * (1 + torch.tanh(0.7978845608028654 * (wide + cubic * wide**3)))).to(x.dtype)


class CustomGelu(torch.nn.Module):
    def forward(self, x):
        return gelu(x)


class DoNothing(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return op(*args, **(kwargs or {}))


def best_seconds(work):
    """The first three rounds show a capture every signature often enough."""
    times = []
    for _ in range(13):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times[3:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faulty", action="store_true")
    parser.add_argument("--time", choices=["as-it-is", "under-an-empty-mode"])
    parser.add_argument("--tiny", action="store_true", help="so narrow that only the cost of a call counts")
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16).eval()
    if options.tiny:
        model.config.update({"n_embd": 24, "vocab_size": 100, "bos_token_id": 0, "eos_token_id": 0})
        model = AutoModelForCausalLM.from_config(model.config).eval()
    if options.faulty:
        model.transformer.h[FAULTY_BLOCK].mlp.act = CustomGelu()
    prompt = tokenizer(PROMPT, return_tensors="pt")
    prompt["input_ids"] %= model.config.vocab_size

    def generate():
        return model.generate(**prompt, max_new_tokens=TOKENS, min_new_tokens=TOKENS, do_sample=False, pad_token_id=0)

    if options.time == "under-an-empty-mode":
        with DoNothing():
            print(best_seconds(generate))
    else:
        print(best_seconds(generate) if options.time else tokenizer.decode(generate()[0]))


if __name__ == "__main__":
    main()
