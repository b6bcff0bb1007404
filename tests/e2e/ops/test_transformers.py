"""The transformers example, on a tiny model of SmolLM2's architecture with random weights."""

import copy
import sys
from pathlib import Path

import pytest

import wavec

torch = pytest.importorskip("torch")
with (
    pytest.MonkeyPatch.context() as patch
):  # the checkout's `kernels` would hide the one that transformers uses
    patch.setattr(
        sys, "path", [path for path in sys.path if Path(path).resolve() != Path(__file__).parents[3]]
    )
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("transformers.models.llama.modeling_llama")
    gpt_oss = pytest.importorskip("transformers.models.gpt_oss.modeling_gpt_oss")
    t5 = pytest.importorskip("transformers.models.t5.modeling_t5")
example = pytest.importorskip("examples.transformers_llama")


@pytest.fixture(scope="module")
def models():
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=97,
        hidden_size=192,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=3,
        num_key_value_heads=1,
        initializer_range=0.1,
        pad_token_id=0,
        eos_token_id=None,
    )
    stock = transformers.LlamaForCausalLM(config).to(torch.bfloat16).eval()
    return stock, example.use_wavec(copy.deepcopy(stock))


def prompts(padding):
    tokens = torch.randint(1, 97, (2, 19), generator=torch.Generator().manual_seed(1))
    tokens[0, :padding] = 0
    return {"input_ids": tokens, "attention_mask": (tokens != 0).long()}


@pytest.mark.parametrize(("backend", "padding"), [("cpu", 0), ("cpu", 5), ("emulator", 0)])
def test_training_and_decoding_match_stock_pytorch(models, backend, padding):
    stock, ours = models
    batch = prompts(padding)
    with wavec.use(backend):
        for name, (theirs, mine) in example.relative_errors(stock, ours, batch).items():
            assert mine <= 2 * theirs, name
            assert mine != theirs, "the model did not run on wavec"
        decoded = ours.generate(
            **batch, max_new_tokens=3, do_sample=False, output_logits=True, return_dict_in_generate=True
        )
    assert wavec.ops.last_plan().backend == backend
    tokens = decoded.sequences[:, :-1]
    mask = torch.nn.functional.pad(batch["attention_mask"], (0, 2), value=1)
    uncached = stock(tokens, attention_mask=mask, position_ids=(mask.cumsum(1) - 1).clamp(min=0)).logits[
        :, -3:
    ]
    assert (torch.stack(decoded.logits, dim=1) - uncached).norm() <= 0.05 * uncached.norm()


def gpt_oss_model(implementation):
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 16,
        "head_dim": 8,
        "num_hidden_layers": 2,
        "vocab_size": 97,
    }
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "num_local_experts": 4, "sliding_window": 6}
    config = transformers.GptOssConfig(**sizes, initializer_range=0.3, attn_implementation=implementation)
    return gpt_oss.GptOssForCausalLM(config)


def t5_model(implementation):
    sizes = {"d_model": 32, "d_ff": 16, "d_kv": 8, "num_layers": 2, "num_heads": 4, "vocab_size": 97}
    config = transformers.T5Config(**sizes, decoder_start_token_id=0, attn_implementation=implementation)
    return t5.T5ForConditionalGeneration(config)


def test_sinks_and_windows_are_honoured():
    batch, results = prompts(5), []
    for implementation in ("eager", "wavec"):
        torch.manual_seed(0)
        with wavec.use("cpu"):
            results.append(example.training_step(gpt_oss_model(implementation).eval(), batch))
    assert wavec.ops.last_plan().stages[0].name == "attention_bwd"
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


def test_a_position_bias_is_honoured_and_its_gradient_refused():
    batch, results = prompts(5), []
    for implementation in ("eager", "wavec"):
        torch.manual_seed(0)
        with wavec.use("cpu"):
            results.append(t5_model(implementation).eval()(**batch, labels=batch["input_ids"]))
    torch.testing.assert_close(results[0].logits, results[1].logits, rtol=1e-3, atol=1e-4)
    with pytest.raises(wavec.Unsupported, match="gradient of mask"):
        results[1].loss.backward()


@pytest.mark.parametrize("name", ["cu_seq_lens_q", "head_mask", "output_attentions"])
def test_any_other_argument_is_refused(name):
    q = torch.ones(1, 1, 2, 8)
    with pytest.raises(wavec.Unsupported, match=name):
        example.attention(None, q, q, q, None, **{name: torch.ones(2)})
