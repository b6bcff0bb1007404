"""`attn_implementation="wavec"` and `wavec.nn.convert`, against stock PyTorch."""

from unittest import mock

import pytest

import wavec
from tests.e2e.ops import tiny_models
from tests.e2e.ops.tiny_models import (
    decoded,
    error,
    on_wavec,
    prompts,
    step,
    stock_model,
    torch,
    transformers,
)


@pytest.fixture(autouse=True)
def on_cpu():
    with wavec.use("cpu"):
        yield


@pytest.fixture
def calls(monkeypatch):
    """The layout and the mask's shape in each call of attention. Building a dense mask fails."""
    found, call = [], wavec.ops.attention.call

    def spy(record, options, inputs):
        found.append((options.layout, None if inputs["mask"] is None else tuple(inputs["mask"].shape)))
        return call(record, options, inputs)

    monkeypatch.setattr(wavec.ops.attention, "call", spy)
    return found


def without_dense_masks():
    return mock.patch.object(transformers.masking_utils, "sdpa_mask", side_effect=AssertionError)


@pytest.mark.parametrize("name", tiny_models.ARCHITECTURES)
def test_logits_gradients_and_generation(name):
    tiny_models.check(name)


@pytest.mark.parametrize(
    ("name", "padding"),
    [(name, padding) for name in ("gpt_oss", "t5", "modernbert") for padding in ("none", "right", "holes")]
    + [("gemma2", "packed"), ("modernbert", "packed")],
)
def test_other_paddings(name, padding):
    tiny_models.check(name, padding)


@pytest.mark.parametrize(
    ("name", "format"), [("gpt_oss", "fp4"), ("deepseek_v3", "fp4"), ("t5", "fp6_e2m3"), ("gpt2", "fp8_e4m3")]
)
def test_quantised_weights(name, format):
    tiny_models.check(name, quantize=format)


@pytest.mark.parametrize(("name", "quantize"), [("llama", None), ("gpt_oss", "fp4")])
def test_on_the_emulator(name, quantize):
    with wavec.use("emulator", "gfx950"):
        tiny_models.check_bfloat16(name, quantize=quantize)
    assert wavec.ops.last_plan().backend == "emulator"


@pytest.mark.parametrize(
    ("name", "padding", "expected"),
    [
        ("gpt_oss", "none", ("bshd", None)),
        ("gpt_oss", "left", ("shd", None)),
        ("gemma2", "right", ("shd", None)),
        ("gemma2", "packed", ("shd", None)),
        ("bert", "holes", ("shd", None)),
        ("llama", "holes", ("bshd", (2, 1, 1, 19))),
    ],
)
def test_no_dense_mask_is_built(name, padding, expected, calls):
    model = on_wavec(stock_model(name))
    with without_dense_masks():
        model(**prompts(model, padding))
        assert calls == [expected] * 2
        if model.can_generate() and padding != "packed":
            decoded(model, prompts(model, padding))


def test_a_position_bias_is_passed_as_it_is(calls):
    model = on_wavec(stock_model("t5"))
    with without_dense_masks():
        model.encoder(**prompts(model, "right"))
    assert calls == [("shd", (1, 2, 19, 19))] * 2


def test_cumulative_lengths_are_honoured():
    stock = stock_model("mistral")
    batch, bounds = prompts(stock, "packed"), torch.tensor([0, 4, 19, 28, 29, 38])
    lengths = {"cu_seq_lens_q": bounds, "cu_seq_lens_k": bounds, "max_length_q": 15, "max_length_k": 15}
    found = on_wavec(stock)(**batch | {"use_cache": True}, **lengths).logits
    assert error(found.detach(), stock(**batch).logits.detach()) < 1e-4


def test_a_static_cache():
    stock = stock_model("gemma2")
    batch = prompts(stock, "left")
    found = decoded(on_wavec(stock), batch, cache_implementation="static")
    assert error(found[1], decoded(stock, batch)[1]) < 1e-4


def test_other_masks_are_dense_and_right():
    stock, masks = stock_model("llama"), transformers.masking_utils
    ours, embeddings = on_wavec(stock), torch.randn(2, 9, 64)
    made = [
        masks.create_causal_mask(
            model.config, embeddings, None, None, or_mask_function=lambda b, h, q, k: k < 3
        )
        for model in (ours, stock)
    ]
    assert torch.equal(*made)
    made = [masks.create_causal_mask(model.config, embeddings, None, None) for model in (ours, stock)]
    for mask in made:  # as a model's own code might
        mask[:, :, 4, 1] = -torch.inf
    pairs = zip((ours, stock), made, strict=True)
    torch.testing.assert_close(
        *(m(inputs_embeds=embeddings, attention_mask=mask).logits for m, mask in pairs)
    )


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_builds_no_dense_mask(reentrant):
    stock = stock_model("llama").train()
    ours, batch = on_wavec(stock), prompts(stock, "right")
    ours.gradient_checkpointing_enable({"use_reentrant": reentrant})
    with without_dense_masks():
        ours(**batch, labels=batch["input_ids"]).loss.backward()
    stock(**batch, labels=batch["input_ids"]).loss.backward()
    assert error(*(model.model.embed_tokens.weight.grad for model in (ours, stock))) < 1e-4


@pytest.mark.parametrize(("padding", "mask"), [("left", (2, 1, 1, 19)), ("packed", None)])
def test_a_model_compiles_whole(padding, mask):
    stock, masks = stock_model("mistral", num_hidden_layers=1), []

    def backend(graph, _inputs):
        found = [node.args[3] for node in graph.graph.nodes if "attention_fwd" in str(node.target)]
        masks.extend(each and tuple(each.meta["example_value"].shape) for each in found)
        return graph

    ours, batch = on_wavec(stock), prompts(stock, padding) | {"use_cache": False}
    ours.compile(backend=backend, fullgraph=True)
    assert all(error(*pair) < 1e-4 for pair in zip(step(ours, batch), step(stock, batch), strict=True))
    assert masks == [mask]


def test_a_mask_from_outside_serves_a_compiled_model():
    stock, embeddings = stock_model("llama", num_hidden_layers=1), torch.randn(2, 9, 64)
    ours = on_wavec(stock)
    mask = transformers.masking_utils.create_causal_mask(ours.config, embeddings, None, None)
    found = torch.compile(ours, backend="aot_eager")(inputs_embeds=embeddings, attention_mask=mask).logits
    torch.testing.assert_close(found, stock(inputs_embeds=embeddings).logits, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["cu_seq_lens_q", "head_mask", "output_attentions", "indices"])
def test_any_other_argument_is_refused(name):
    q = torch.ones(1, 1, 2, 8)
    with pytest.raises(wavec.Unsupported, match=name):
        wavec.integrations.transformers.attention(None, q, q, q, None, **{name: torch.ones(2)})


def test_attention_weights_that_the_configuration_asks_for_are_refused():
    model = on_wavec(stock_model("llama", output_attentions=True))
    with pytest.raises(wavec.Unsupported, match="output_attentions"):
        model(**prompts(model))
    assert model(**prompts(model), output_attentions=False).attentions is None


def kinds(model):
    return {name: type(module).__name__ for name, module in model.named_modules()}


@pytest.mark.parametrize("name", ["llama", "gemma2", "gpt_oss", "t5", "bert"])
def test_every_norm_is_swapped_and_keeps_its_types(name):
    stock = stock_model(name)
    ours = on_wavec(stock)
    assert list(ours.state_dict()) == list(stock.state_dict())
    norms = [path for path, kind in kinds(stock).items() if "Norm" in kind]
    assert all(isinstance(ours.get_submodule(path), wavec.nn.RMSNorm | wavec.nn.LayerNorm) for path in norms)
    x = torch.randn(3, 64, dtype=torch.bfloat16)
    assert ours.get_submodule(norms[0])(x).dtype == stock.get_submodule(norms[0])(x).dtype


def test_what_must_stay_precise_is_not_quantised():
    found = kinds(on_wavec(stock_model("t5"), quantize="fp4", skip=["decoder.block.1", "*.q"]))
    linear = {path for path, kind in found.items() if kind == "Linear" and "decoder.block.1" not in path}
    assert {path.rpartition(".")[2] for path in linear} == {"lm_head", "wo", "q"}
    assert found["decoder.block.1.layer.0.SelfAttention.k"] == "Linear"
    assert (
        kinds(on_wavec(stock_model("gpt_oss"), quantize="fp4"))["model.layers.0.mlp.experts"] == "MXExperts"
    )
