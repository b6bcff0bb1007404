"""Tiny transformers models with random weights, on wavec and on stock PyTorch."""

import copy
import sys
from importlib import import_module
from pathlib import Path
from unittest import mock

import pytest

import wavec

torch = pytest.importorskip("torch")

VOCABULARY = 97
_SIZES = {"vocab_size": VOCABULARY, "hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 2}
_SIZES |= {"num_attention_heads": 2, "initializer_range": 0.15, "pad_token_id": 0}
_DECODER = _SIZES | {"num_key_value_heads": 1, "head_dim": 32, "bos_token_id": 1, "eos_token_id": None}
_LAYERS = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 6}
_LATENT = {
    "q_lora_rank": 32,
    "kv_lora_rank": 32,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 16,
    "v_head_dim": 16,
}
_LATENT |= {"n_routed_experts": 4, "num_experts_per_tok": 2, "n_group": 1, "topk_group": 1}
_LATENT |= {"moe_intermediate_size": 32, "first_k_dense_replace": 1, "num_key_value_heads": 2, "head_dim": 8}
_T5 = {"d_model": 64, "d_ff": 32, "d_kv": 32, "num_layers": 2, "num_heads": 2, "vocab_size": VOCABULARY}
_NO_SPECIAL_TOKENS = dict.fromkeys(f"{name}_token_id" for name in ("bos", "eos", "cls", "sep"))
_GPT2 = {"n_embd": 64, "n_layer": 2, "n_head": 2, "vocab_size": VOCABULARY, "initializer_range": 0.15}

# The model's type, its class and its configuration.
ARCHITECTURES = {
    "llama": ("LlamaForCausalLM", _DECODER),
    "mistral": ("MistralForCausalLM", _DECODER | {"sliding_window": 6}),
    "qwen3": ("Qwen3ForCausalLM", _DECODER),
    "gemma2": ("Gemma2ForCausalLM", _DECODER | _LAYERS | {"attn_logit_softcapping": 0.5}),
    "gpt_oss": ("GptOssForCausalLM", _DECODER | _LAYERS | {"num_local_experts": 4, "num_experts_per_tok": 2}),
    "deepseek_v3": ("DeepseekV3ForCausalLM", _DECODER | _LATENT),
    "gpt2": ("GPT2LMHeadModel", _GPT2 | {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None}),
    "t5": ("T5ForConditionalGeneration", _T5 | {"decoder_start_token_id": 0, "eos_token_id": None}),
    "bert": ("BertForMaskedLM", _SIZES),
    "modernbert": ("ModernBertForMaskedLM", _SIZES | _LAYERS | {"local_attention": 8} | _NO_SPECIAL_TOKENS),
    "vit": ("ViTForImageClassification", _SIZES | {"image_size": 16, "patch_size": 4, "num_labels": 7}),
}

# The checkout's `kernels` would hide the one that transformers uses.
with mock.patch.object(sys, "path", [p for p in sys.path if Path(p).resolve() != Path(__file__).parents[3]]):
    transformers = pytest.importorskip("transformers")
    import_module("transformers.models.llama.modeling_llama")
    wavec.integrations.transformers.register()


def stock_model(name, **changes):
    kind, settings = getattr(transformers, ARCHITECTURES[name][0]), ARCHITECTURES[name][1]
    torch.manual_seed(0)
    model = kind(kind.config_class(**copy.deepcopy(settings | changes), attn_implementation="eager"))
    for parameter in model.parameters():  # norms and biases start as ones and zeros, which hide mistakes
        if parameter.ndim == 1 or parameter.std() == 0:
            parameter.data += torch.randn_like(parameter) / 8
    return model.eval()


def on_wavec(stock, **conversion):
    model = copy.deepcopy(stock)
    model.set_attn_implementation("wavec")
    return wavec.nn.convert(model, **conversion)


def round_weights_as(stock, ours):
    """Gives the stock model the very values that the other's codes stand for."""
    for name, layer in ours.named_modules():
        if isinstance(layer, wavec.nn.MXLinear):
            values = wavec.ops.dequantize_mx(layer.weight, layer.weight_scale, layer.format)
            if values.ndim == 3:
                home, _, side = name.rpartition(".")
                experts = stock.get_submodule(home)
                weight = experts.gate_up_proj if side == "up" else experts.down_proj
                is_transposed = experts.is_transposed
            else:
                weight, is_transposed = (module := stock.get_submodule(name)).weight, hasattr(module, "nf")
            weight.requires_grad_(False).copy_(values.mT if is_transposed else values)


def prompts(model, padding="none"):
    generator = torch.Generator().manual_seed(1)
    if model.main_input_name == "pixel_values":
        return {"pixel_values": torch.randn(2, 3, 16, 16, generator=generator).to(model.dtype)}
    tokens = torch.randint(1, VOCABULARY, (2, 19), generator=generator)
    if padding == "packed":
        positions = [[*range(4), *range(15)], [*range(9), *range(1), *range(9)]]
        return {"input_ids": tokens, "position_ids": torch.tensor(positions), "use_cache": False}
    tokens[0, {"none": [], "left": range(5), "right": range(15, 19), "holes": [3, 4, 9]}[padding]] = 0
    return {"input_ids": tokens, "attention_mask": (tokens != 0).long()}


def step(model, batch):
    """The logits at real tokens, and the gradients of a loss on those as one vector."""
    inputs = dict(batch)
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = batch["input_ids"][:, 5:16]
    logits = model(**inputs).logits
    if "attention_mask" in batch and not model.config.is_encoder_decoder:
        logits = logits[batch["attention_mask"].bool()]
    named = {_stock_name(name): each for name, each in model.named_parameters() if each.requires_grad}
    learned = [named[name] for name in sorted(named)]
    loss = logits.float().log_softmax(-1)[..., 3].sum()
    gradients = torch.autograd.grad(loss, learned, materialize_grads=True)
    return logits.detach().float(), torch.cat([each.flatten() for each in gradients]).float()


def _stock_name(name):
    return name.replace("experts.up.", "experts.gate_up_proj_").replace("experts.down.", "experts.down_proj_")


def decoded(model, batch, **options):
    """The tokens and logits of greedy decoding, with the key cache."""
    options |= {
        "max_new_tokens": 4,
        "do_sample": False,
        "output_logits": True,
        "return_dict_in_generate": True,
    }
    result = model.generate(**batch, **options)
    return result.sequences, torch.stack(result.logits).float()


def error(found, right):
    return float((found - right).norm() / right.norm())


def check(name, padding="left", quantize=None):
    """In float32, where both sides agree to rounding."""
    stock = stock_model(name)
    ours, batch = on_wavec(stock, quantize=quantize), prompts(stock, padding)
    round_weights_as(stock, ours)
    for found, right in zip(step(ours, batch), step(stock, batch), strict=True):
        assert 0 < error(found, right) < 1e-4
    if stock.can_generate() and padding != "packed":
        (tokens, logits), (right_tokens, right_logits) = decoded(ours, batch), decoded(stock, batch)
        assert torch.equal(tokens, right_tokens)
        assert error(logits, right_logits) < 1e-4


def check_bfloat16(name, padding="left", quantize=None):
    """wavec may be twice as far from float32 as stock bfloat16 is. It gives both distances."""
    # Every token takes every expert: where rounding changes a router's choice, that hides any other error.
    routed = "num_experts_per_tok" in ARCHITECTURES[name][1]
    stock = stock_model(name, **{"num_experts_per_tok": 4} if routed else {}).bfloat16()
    ours, batch = on_wavec(stock, quantize=quantize), prompts(stock, padding)
    round_weights_as(stock, ours)
    exact = copy.deepcopy(stock).float()
    results = [[*step(model, batch)] for model in (ours, stock, exact)]
    if stock.can_generate():  # each model is made to continue with the same tokens
        script = decoded(exact, batch)[0]
        forced = {"prefix_allowed_tokens_fn": lambda row, so_far: [int(script[row, len(so_far)])]}
        for found, model in zip(results, (ours, stock, exact), strict=True):
            found.append(decoded(model, batch, **forced)[1])
    errors = [
        (error(mine, right), error(theirs, right)) for mine, theirs, right in zip(*results, strict=True)
    ]
    assert all(mine <= 2 * theirs for mine, theirs in errors), errors
    return errors
