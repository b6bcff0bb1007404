"""Runs tiny transformers models on the emulator: `python -m tests.sweeps.transformers_models [TARGET]`."""

import sys

import wavec
from tests.e2e.ops import tiny_models


def main(target="gfx950"):
    cases = [(name, None) for name in tiny_models.ARCHITECTURES] + [
        ("gpt_oss", "fp4"),
        ("deepseek_v3", "fp4"),
    ]
    failures = 0
    print("Errors in bfloat16 against float32, wavec / stock: logits, gradients, decoding")
    for name, quantize in cases:
        try:
            with wavec.use("emulator", target):
                errors = tiny_models.check_bfloat16(name, quantize=quantize)
            result = ", ".join(f"{mine:.4f} / {theirs:.4f}" for mine, theirs in errors)
        except (AssertionError, wavec.Error) as error:
            failures, result = failures + 1, f"FAILED: {error}"
        print(f"{name} {quantize or ''}: {result}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
