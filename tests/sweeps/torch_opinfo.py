"""Runs torch's OpInfo samples of `scaled_dot_product_attention` in both passes. It needs `expecttest`."""

import sys
from functools import partial

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from torch.testing._internal.common_methods_invocations import op_db

import wavec
from tests.e2e.ops.flex_trials import assert_within_bounds
from tests.sweeps.outside import parser_for, run_all
from wavec.plans.op import HOST_PACKAGES

FLOAT32_TOLERANCE = {"atol": 5e-5, "rtol": 5e-6}  # the OpInfo's own `toleranceOverride`


def check(sample, backend):
    if sample.input.dtype == torch.float64 and backend not in HOST_PACKAGES:
        pytest.skip()
    given, keywords = [sample.input, *sample.args], sample.kwargs

    def results(function, dtype, **changes):
        def converted(x):
            is_float = torch.is_tensor(x) and x.is_floating_point()
            return x.detach().to(dtype).requires_grad_() if is_float else x

        inputs, named = (
            [*map(converted, given)],
            {name: converted(x) for name, x in (keywords | changes).items()},
        )
        out = function(*inputs, **named)
        leaves = [x for x in (*inputs, *named.values()) if torch.is_tensor(x) and x.requires_grad]
        upstream = torch.randn(out.shape, generator=torch.Generator().manual_seed(0)).to(given[0].dtype)
        return [out, *torch.autograd.grad(out, leaves, upstream.to(dtype))]

    dtype, ours = given[0].dtype, wavec.ops.scaled_dot_product_attention
    for found, theirs in zip(results(ours, dtype), results(scaled_dot_product_attention, dtype), strict=True):
        assert (found.shape, found.dtype) == (theirs.shape, theirs.dtype) and found.isfinite().all()
    assert ours(*given, **keywords).stride() == scaled_dot_product_attention(*given, **keywords).stride()
    # Dropout's masks are not torch's, so the values are compared without it.
    found = results(ours, dtype, dropout_p=0.0)
    with sdpa_kernel(SDPBackend.MATH):
        plain = results(scaled_dot_product_attention, dtype, dropout_p=0.0)
    exact = results(scaled_dot_product_attention, torch.float64, dropout_p=0.0)
    if dtype == torch.float32:
        torch.testing.assert_close(found, exact, check_dtype=False, **FLOAT32_TOLERANCE)
    else:
        assert_within_bounds(found, exact, plain, dtype)


def main():
    arguments = parser_for(__doc__).parse_args()
    (info,) = (each for each in op_db if each.name == "nn.functional.scaled_dot_product_attention")
    torch.manual_seed(0)
    # Plain attention rounds its intermediates to the inputs' type, which torch's does only if told to.
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)
    cases = [
        (f"{dtype}[{index}]", partial(check, sample, arguments.backend))
        for dtype in (torch.bfloat16, torch.float16, torch.float32, torch.float64)
        for index, sample in enumerate(info.sample_inputs("cpu", dtype))
    ]
    with wavec.use(arguments.backend, arguments.target):
        return run_all(cases, arguments.k)


if __name__ == "__main__":
    sys.exit(main())
