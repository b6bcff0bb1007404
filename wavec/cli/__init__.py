"""The `wavec` command. Each command is a module with `add_arguments` and `run`, imported when chosen."""

import argparse
import atexit
import gc
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module

from wavec.errors import Error
from wavec.usage import UsageError

COMMANDS = {
    "compile": "Compile a kernel to assembly, a code object or an earlier stage.",
    "run": "Compile and run a kernel, and compare it with its reference.",
    "opt": "Run named passes on MLIR or machine IR.",
    "check": "Find missing waits and wait states in code from any compiler.",
    "profile": "Show a kernel's modelled time, and where it goes.",
    "triton": "Run a Triton or Gluon script on the emulator, with no GPU.",
    "tune": "Search a kernel's configurations, and write the best as a registry row.",
    "bench": "Time a kernel on a real GPU.",
    "selftest": "Check and time the library on a real GPU, and write one report.",
    "build": "Compile the library ahead of time into a bundle.",
    "info": "Show versions, back ends and the cache folder.",
}

FAILED, WRONG_CALL, INTERRUPTED = 1, 2, 130
_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000
_RUNS_A_SCRIPT = "triton"
_NEGATIVE_NUMBER = r"-(\.?\d|inf$)"


def main(argv: Sequence[str] | None = None) -> int:
    chosen = _top_parser().parse_args(argv)
    if argv is None and chosen.command != _RUNS_A_SCRIPT:
        # The process is ours, and it is short: collecting garbage would only slow it.
        gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
    try:
        status = _run(chosen.command, chosen.rest)
        sys.stdout.flush()
    except Error as error:
        print(error if error.location else f"wavec: error: {error}", file=sys.stderr)
        return WRONG_CALL if isinstance(error, UsageError) else FAILED
    except MemoryError as error:
        print(f"wavec: error: out of memory. {error}", file=sys.stderr)
        return FAILED
    except BrokenPipeError:  # as under `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        if os.environ.get("WAVEC_TRACEBACK"):
            raise
        advice = "This is a fault in wavec. WAVEC_TRACEBACK=1 shows where, for a report."
        print(f"wavec: error: {type(error).__name__}: {error}\n{advice}", file=sys.stderr)
        return FAILED
    return status


def _run(command: str, arguments: Sequence[str]) -> int:
    module = import_module(f"wavec.cli.{command}")
    parser = argparse.ArgumentParser(f"wavec {command}", description=COMMANDS[command])
    parser._negative_number_matcher = re.compile(_NEGATIVE_NUMBER)  # its own knows no exponents
    module.add_arguments(parser)
    parse = parser.parse_args if command == _RUNS_A_SCRIPT else parser.parse_intermixed_args
    status: int = module.run(parse(arguments))
    return status


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print("wavec", import_module("wavec").__version__)
        parser.exit()


def _top_parser() -> argparse.ArgumentParser:
    listing = "\n".join(f"  {name:10}{summary}" for name, summary in COMMANDS.items())
    parser = argparse.ArgumentParser(
        "wavec",
        usage="wavec [-h] [--version] COMMAND ...",
        description=f"A kernel compiler for AMD Instinct GPUs.\n\ncommands:\n{listing}",
        epilog="`wavec COMMAND --help` lists a command's options.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help=argparse.SUPPRESS)
    parser.add_argument("rest", nargs=argparse.REMAINDER, help=argparse.SUPPRESS).required = False
    return parser
