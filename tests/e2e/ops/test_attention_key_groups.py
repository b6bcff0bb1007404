"""On gfx942, pairs of waves halve the keys of heads of 192 and 128, and join their softmaxes at the end."""

import pytest

import wavec
from tests.e2e.ops.attention_trials import Trial, check


@pytest.mark.parametrize(
    "trial",
    [
        Trial(dims=(192, 128), lengths=(150, 200), batch=1, mask="bottom_right", sinks=True),
        Trial("float16", (160, 96), (40, 20), batch=1, mask="causal_window", scale=-0.15),
    ],
    ids=str,
)
def test_halves_join_even_if_one_sees_no_key(trial):
    with wavec.use("emulator", "gfx942"):
        check(trial)
