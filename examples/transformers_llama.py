"""A Hugging Face model on wavec's attention, norms and MX weights, compared with stock PyTorch.

python examples/transformers_llama.py --backend emulator --quantize fp4
"""

import argparse
import copy
import sys
from typing import Any

import torch
import transformers

import wavec


def round_weights(stock: Any, ours: Any) -> None:
    """Gives the stock model the values that our codes stand for, and freezes them as ours are."""
    for name, layer in ours.named_modules():
        if isinstance(layer, wavec.nn.MXLinear):
            values = wavec.ops.dequantize_mx(layer.weight, layer.weight_scale, layer.format)
            stock.get_submodule(name).weight.requires_grad_(False).copy_(values)


def training_step(model: Any, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """The logits of all tokens, and the gradients of all trained parameters as one vector."""
    real = batch["attention_mask"].bool()
    labels = batch["input_ids"].masked_fill(~(real & real.roll(1, dims=1)), -100)
    result = model(**batch, labels=labels)
    gradients = torch.autograd.grad(result.loss, [each for each in model.parameters() if each.requires_grad])
    return {
        "logits": result.logits.detach().float(),
        "gradients": torch.cat([gradient.flatten().float() for gradient in gradients]),
    }


def relative_errors(stock: Any, ours: Any, batch: dict[str, torch.Tensor]) -> dict[str, list[float]]:
    """How far each of the two bfloat16 models is from stock PyTorch in float32, in the L2 norm."""
    exact = training_step(copy.deepcopy(stock).float(), batch)
    steps = [training_step(model, batch) for model in (stock, ours)]
    return {
        name: [float((step[name] - right).norm() / right.norm()) for step in steps]
        for name, right in exact.items()
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompt", default="What is the capital of France?")
    parser.add_argument("--tokens", type=int, default=12)
    parser.add_argument("--quantize", metavar="FORMAT", help="of the linear layers' weights, such as fp4")
    parser.add_argument("--backend")
    parser.add_argument("--target")
    arguments = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    load = transformers.AutoModelForCausalLM.from_pretrained
    stock = load(arguments.model, dtype=torch.bfloat16)
    chat = [{"role": "user", "content": arguments.prompt}]
    batch = dict(tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt"))
    with wavec.use(arguments.backend, arguments.target):
        wavec.integrations.transformers.register()
        ours = load(arguments.model, dtype=torch.bfloat16, attn_implementation="wavec")
        wavec.nn.convert(ours, quantize=arguments.quantize)

        round_weights(stock, ours)
        errors = relative_errors(stock, ours, batch)
        for name, (theirs, mine) in errors.items():
            print(f"{name}, error against float32: stock {theirs:.4f}, wavec {mine:.4f}")
        for name, model in (("stock", stock), ("wavec", ours)):
            tokens = model.generate(**batch, max_new_tokens=arguments.tokens, do_sample=False)
            print(f"{name}: {tokenizer.decode(tokens[0, batch['input_ids'].shape[1] :])}")
    return int(not all(mine <= 2 * theirs for theirs, mine in errors.values()))


if __name__ == "__main__":
    sys.exit(main())
