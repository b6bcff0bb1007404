"""A Hugging Face Llama model on wavec's attention and RMSNorm, compared with stock PyTorch.

python examples/transformers_llama.py --backend emulator
"""

import argparse
import copy
import sys
from typing import Any

import torch
import transformers
from transformers.masking_utils import sdpa_mask
from transformers.models.llama.modeling_llama import LlamaRMSNorm

import wavec

# Models pass these on to attention. The first two are in the mask already, and the rest are not about it.
IRRELEVANT = {
    "sliding_window",
    "position_ids",
    "cache_position",
    "use_cache",
    "return_dict",
    "logits_to_keep",
}
IRRELEVANT |= {"labels", "shift_labels", "num_items_in_batch", "output_hidden_states", "output_router_logits"}


def attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: torch.Tensor | None = None,  # attention sinks: a logit for each head, which has no value
    position_bias: torch.Tensor | None = None,
    deterministic: bool = False,
    **others: Any,
) -> tuple[torch.Tensor, None]:
    asked = {name for name, given in others.items() if given is not None and given is not False}
    if refused := asked - IRRELEVANT:
        raise wavec.Unsupported(f"this attention function cannot honour {', '.join(sorted(refused))}")
    causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    # `sdpa_mask` gives None where top-left causal is the same, or no mask is for a single query.
    causal = causal and attention_mask is None and query.shape[2] > 1
    if position_bias is None or attention_mask is None:
        mask = attention_mask if position_bias is None else position_bias
    elif attention_mask.dtype == torch.bool:
        mask = position_bias.where(attention_mask, -torch.inf)
    else:
        mask = position_bias + attention_mask
    out = wavec.ops.flash_attn_func(
        *(tensor.transpose(1, 2) for tensor in (query, key, value)),
        dropout,
        scaling,
        causal,
        softcap=softcap or 0.0,
        deterministic=deterministic,
        return_attn_probs=s_aux is not None,
        attn_mask=mask,
        bottom_right=False,
    )
    if s_aux is not None:
        out, lse, _ = out
        out = (out * torch.sigmoid(lse.transpose(1, 2) - s_aux)[..., None]).to(out.dtype)
    return out, None


transformers.AttentionInterface.register("wavec", attention)
transformers.AttentionMaskInterface.register("wavec", sdpa_mask)


class RMSNorm(torch.nn.Module):
    def __init__(self, stock: LlamaRMSNorm) -> None:
        super().__init__()
        self.weight, self.eps = stock.weight, stock.variance_epsilon

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return wavec.ops.rms_norm(x, self.weight.shape, self.weight, self.eps)


def use_wavec(model: Any) -> Any:
    """Switch a model to wavec's ops, in place."""
    model.set_attn_implementation("wavec")
    for name, module in list(model.named_modules()):
        if isinstance(module, LlamaRMSNorm):
            model.set_submodule(name, RMSNorm(module))
    return model


def training_step(model: Any, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """The next token's logits, and the gradients of all parameters as one vector."""
    real = batch["attention_mask"].bool()
    labels = batch["input_ids"].masked_fill(~(real & real.roll(1, dims=1)), -100)
    result = model(**batch, labels=labels)
    gradients = torch.autograd.grad(result.loss, list(model.parameters()))
    return {
        "logits": result.logits[:, -1].detach().float(),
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
    parser.add_argument("--backend")
    parser.add_argument("--target")
    arguments = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    stock = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.bfloat16)
    ours = use_wavec(copy.deepcopy(stock))
    chat = [{"role": "user", "content": arguments.prompt}]
    batch = dict(tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt"))
    with wavec.use(arguments.backend, arguments.target):
        errors = relative_errors(stock, ours, batch)
        for name, (theirs, mine) in errors.items():
            print(f"{name}, error against float32: stock {theirs:.4f}, wavec {mine:.4f}")
        for name, model in (("stock", stock), ("wavec", ours)):
            tokens = model.generate(**batch, max_new_tokens=arguments.tokens, do_sample=False)
            print(f"{name}: {tokenizer.decode(tokens[0, batch['input_ids'].shape[1] :])}")
    return int(not all(mine <= 2 * theirs for theirs, mine in errors.values()))


if __name__ == "__main__":
    sys.exit(main())
