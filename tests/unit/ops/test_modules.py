"""`wavec.nn`."""

import pytest

import wavec

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def on_cpu():
    torch.manual_seed(0)
    with wavec.use("cpu"):
        yield


@pytest.mark.parametrize("name", ["RMSNorm", "LayerNorm"])
@pytest.mark.parametrize("affine", [False, True])
def test_a_norm_is_torchs(name, affine):
    ours, theirs = (getattr(home, name)((2, 8), elementwise_affine=affine) for home in (wavec.nn, torch.nn))
    for parameter in theirs.parameters():
        parameter.data.normal_()
    ours.load_state_dict(theirs.state_dict())
    x, residual = torch.randn(2, 3, 2, 8)
    torch.testing.assert_close(ours(x), theirs(x))
    torch.testing.assert_close(ours(x, residual), (theirs(x + residual), x + residual))
    converted = wavec.nn.convert(theirs)
    assert type(converted) is type(ours) and converted.weight is theirs.weight


def test_a_linear_layer_converts_saves_and_loads():
    linear, x = torch.nn.Linear(64, 5), torch.randn(2, 3, 64)
    layer, blank = (
        wavec.nn.MXLinear.from_linear(linear, "fp6_e3m2"),
        wavec.nn.MXLinear(64, 5, format="fp6_e3m2"),
    )
    blank.load_state_dict(layer.state_dict())
    weight = wavec.ops.dequantize_mx(*wavec.ops.quantize_mx(linear.weight, "fp6_e3m2"), "fp6_e3m2")
    torch.testing.assert_close(blank(x), x @ weight.T + linear.bias)
    assert layer.bfloat16()(x.bfloat16()).dtype == torch.bfloat16


class MeanlessNorm(torch.nn.Module):
    """It has all the looks of an RMSNorm."""

    def __init__(self):
        super().__init__()
        self.weight, self.eps = torch.nn.Parameter(torch.ones(32)), 1e-6

    def forward(self, x):
        return torch.nn.functional.layer_norm(x, (32,), self.weight, eps=self.eps)


def test_what_would_change_a_models_meaning_stays():
    shared, hooked, odd = torch.nn.Linear(32, 32), torch.nn.LayerNorm(32), torch.nn.Linear(33, 32)
    hooked.register_forward_hook(lambda *_: None)
    staying = [MeanlessNorm(), hooked, odd]
    model = wavec.nn.convert(torch.nn.Sequential(shared, shared, *staying), quantize="fp4")
    assert isinstance(model[0], wavec.nn.MXLinear) and list(model) == [model[0], model[0], *staying]


@pytest.mark.parametrize(
    ("keywords", "reason"),
    [
        ({"quantize": "fp5"}, "format"),
        ({"activations": "fp4"}, "give quantize"),
        ({"skip": "1"}, "matches '1'"),
    ],
)
def test_bad_arguments_are_refused(keywords, reason):
    with pytest.raises(wavec.Unsupported, match=reason):
        wavec.nn.convert(torch.nn.Sequential(torch.nn.Linear(32, 1)), **keywords)


@pytest.mark.parametrize(("format", "dtype"), [("fp4", "float4_e2m1fn_x2"), ("fp8_e4m3", "float8_e4m3fn")])
def test_a_typed_checkpoint_loads_as_its_bytes(format, dtype):
    linear, x = torch.nn.Linear(64, 5), torch.randn(3, 64)
    layer, blank = wavec.nn.MXLinear.from_linear(linear, format), wavec.nn.MXLinear(64, 5, format=format)
    codes, scales = layer.weight.view(getattr(torch, dtype)), layer.weight_scale.view(torch.float8_e8m0fnu)
    blank.load_state_dict({"weight": codes, "weight_scale": scales, "bias": layer.bias})
    assert torch.equal(blank(x), layer(x))
    for weight in (linear.weight, layer.weight.view(torch.float8_e5m2)):
        with pytest.raises(wavec.Unsupported, match="codes"):
            blank.load_state_dict({"weight": weight}, strict=False)


def test_torchs_encoder_runs_its_quantised_layers_in_inference():
    layer = torch.nn.TransformerEncoderLayer(32, 2, 32, dropout=0.0, batch_first=True)
    model = wavec.nn.convert(torch.nn.TransformerEncoder(layer, 1), quantize="fp4")
    x, padding = torch.randn(2, 3, 32), torch.tensor([[False, False, True], [False] * 3])
    expected = model(x, src_key_padding_mask=padding)
    with torch.no_grad():
        torch.testing.assert_close(model.eval()(x, src_key_padding_mask=padding), expected)


def test_only_a_linear_layer_is_taken_for_one():
    with pytest.raises(wavec.Unsupported, match="not Conv1d"):
        wavec.nn.MXLinear.from_linear(torch.nn.Conv1d(32, 32, 32))


def test_an_fp8_state_loads_into_no_other_kind_of_layer():
    linear, x = torch.nn.Linear(64, 5), torch.randn(3, 64)
    layer, blank = (
        wavec.nn.MXLinear.from_linear(linear, "fp8_e5m2"),
        wavec.nn.MXLinear(64, 5, format="fp8_e5m2"),
    )
    blank.load_state_dict(layer.state_dict())
    assert torch.equal(blank(x), layer(x))
    with pytest.raises(wavec.Unsupported, match="codes"):
        wavec.nn.MXLinear(64, 5, format="fp8_e4m3").load_state_dict(layer.state_dict())
    with pytest.raises(RuntimeError, match="size mismatch"):
        linear.load_state_dict(layer.state_dict(), strict=False)


@pytest.mark.parametrize("other", ["fp6_e3m2", "fp4"])
def test_an_fp6_state_loads_only_into_its_own_format(other):
    def model(format):
        return torch.nn.Sequential(wavec.nn.MXLinear(64, 5, format=format))

    saved, x = wavec.nn.convert(torch.nn.Sequential(torch.nn.Linear(64, 5)), "fp6_e2m3"), torch.randn(3, 64)
    wrong = model(other)
    with pytest.raises(wavec.Unsupported, match=f"0.weight are fp6_e2m3, but the layer is {other}"):
        wrong.load_state_dict(saved.state_dict(), strict=False)
    assert not wrong[0].weight.any()
    plain = dict(saved.named_buffers()) | dict(saved.named_parameters())
    for state in (saved.state_dict(), plain):
        right = model("fp6_e2m3")
        right.load_state_dict(state)
        assert torch.equal(right(x), saved(x))
