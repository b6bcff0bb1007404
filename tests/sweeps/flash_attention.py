"""Runs a seeded sample of `test_flash_attn_ck.py`, from a checkout of flash-attention, on wavec."""

import contextlib
import importlib
import io
import random
import sys
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace

import pytest
import torch

import wavec
from tests.sweeps.outside import parser_for, run_all
from wavec.integrations import triton

# It repeats a batch of 60 for 250 times. The emulator finds races directly, in every other test.
LEFT_OUT = "test_flash_attn_race_condition"


def with_random_bytes(function, *args, **keywords):
    """Composable Kernel returns dropout's random bytes, where wavec has signed probabilities."""
    results = function(*args, **keywords)
    if not keywords.get("return_attn_probs") or not results[2].numel():
        return results
    draws = results[2].signbit().to(torch.uint8) * 255
    if "varlen" in function.__name__:
        bounds = next(each for each in args if torch.is_tensor(each) and each.dtype == torch.int32)
        draws = torch.cat(
            [own[:, :length] for own, length in zip(draws, bounds.diff().tolist(), strict=True)], 1
        )
    return *results[:2], draws


def import_tests(checkout):
    """With `flash_attn`'s attention functions replaced. Its padding and its Triton rotary kernel stay."""
    package = ModuleType("flash_attn")
    package.__path__ = [str(checkout / "flash_attn")]
    for name in (name for name in wavec.ops.__all__ if name.startswith("flash_attn_")):
        setattr(package, name, partial(with_random_bytes, getattr(wavec.ops, name)))
    interface = SimpleNamespace(_get_block_size_n=None, USE_TRITON_ROCM=False)
    sys.modules.update({"flash_attn": package, "flash_attn.flash_attn_interface": interface})
    sys.path.insert(0, str(checkout / "tests"))
    return importlib.import_module("test_flash_attn_ck")


def draw(test, generator, longest):
    """One of a test's cases, with no sequence over `longest` where it has such a case."""
    case = {}
    for mark in (mark for mark in test.pytestmark if mark.name == "parametrize"):
        names = mark.args[0].replace(",", " ").split()
        choices = [dict(zip(names, each if len(names) > 1 else [each], strict=True)) for each in mark.args[1]]
        if names[0] in ("seqlen", "seqlen_q"):
            choices = [each for each in choices if max(each.values()) <= longest] or choices[:1]
        case |= generator.choice(choices)
    return case


def run(test, generator, longest):
    """Draws again where the test skips a combination that means nothing."""
    for _ in range(100):
        case = draw(test, generator, longest)
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                return test(**case)
        except pytest.skip.Exception:
            continue
        except Exception as error:
            raise AssertionError(f"{case}: {error!r}") from error
    return pytest.skip()


def main():
    parser = parser_for(__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--count", type=int, default=4, help="of cases for each test function")
    parser.add_argument("--longest", type=int, default=256, help="the most tokens in a sequence")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with triton.use(arguments.target), wavec.use(arguments.backend, arguments.target):
        module = import_tests(arguments.checkout)
        cases = [
            (
                f"{name}[{index}]",
                partial(run, test, random.Random(f"{arguments.seed} {name} {index}"), arguments.longest),
            )
            for name, test in vars(module).items()
            if name.startswith("test_") and name != LEFT_OUT
            for index in range(arguments.count)
        ]
        return run_all(cases, arguments.k)


if __name__ == "__main__":
    sys.exit(main())
