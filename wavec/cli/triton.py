"""Runs a script or a module, as `python` does, with its Triton kernels on the emulator."""

import argparse
import contextlib
import runpy
import sys
import traceback
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from wavec.cli.arguments import add_assignments, add_target
from wavec.errors import Error
from wavec.integrations.triton import use
from wavec.literals import parse_assignments
from wavec.usage import UsageError

if TYPE_CHECKING:
    from wavec.profiler.launches import ModelledLaunches

_FULL_REPORTS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "wavec triton [OPTION ...] (SCRIPT | -m MODULE) [ARG ...]"
    add_target(parser)
    parser.add_argument(
        "--profile", action="store_true", help="also model each launch, and report at the end"
    )
    parser.add_argument("--html", type=Path, metavar="FILE", help="profile, and write a self-contained page")
    parser.add_argument(
        "--no-run",
        action="store_true",
        help="profile without running the kernels: fast, but computes nothing",
    )
    parser.add_argument("--no-autotune", action="store_true", help="take each first configuration that fits")
    add_assignments(parser, "-E", "settings", "an emulator setting")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, such as pytest")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="a Python file, and its arguments")


def run(args: argparse.Namespace) -> int:
    is_module = args.module is not None
    command = [*args.module, *args.script] if is_module else args.script[args.script[:1] == ["--"] :]
    if not command:
        raise UsageError("name a script, or a module after -m")
    sys.path.insert(0, str(Path.cwd() if is_module else Path(command[0]).resolve().parent))
    if is_module and find_spec(command[0].partition(".")[0] or "?") is None:
        raise UsageError(f"there is no module {command[0]}")
    if not is_module and not Path(command[0]).exists():
        raise UsageError(f"there is no file {command[0]}")
    if args.html and not args.html.parent.is_dir():
        raise UsageError(f"there is no folder {args.html.parent}")
    if args.no_run and args.settings:
        raise UsageError("-E sets how the emulator runs kernels, and --no-run runs none")
    with contextlib.ExitStack() as stack:
        stack.enter_context(
            use(args.target, autotune=not args.no_autotune, **parse_assignments(",".join(args.settings)))
        )
        if not (args.profile or args.html or args.no_run):
            return _execute(command, is_module)
        from wavec.profiler.launches import profile

        launches = stack.enter_context(profile(run=not args.no_run))
        status = _execute(command, is_module)
    _report(launches, args.html)
    return status


def _execute(command: list[str], is_module: bool) -> int:
    """The exit status that `python` would give."""
    sys.argv = command
    try:
        if is_module:
            runpy.run_module(command[0], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(command[0], run_name="__main__")
    except SystemExit as request:
        if isinstance(request.code, int | None):
            return request.code or 0
        print(request.code, file=sys.stderr)
        return 1
    except Exception as error:
        sys.stdout.flush()
        sys.stderr.write(_describe(error))
        return 1
    return 0


def _describe(error: Exception) -> str:
    """Python's traceback. For an error of wavec's, only the frames of the user's own code."""
    described = traceback.TracebackException.from_exception(error)
    libraries = ["wavec", *(["triton", "torch"] if isinstance(error, Error) else [])]
    hidden = (*(path for name in libraries for path in _paths(name)), "<frozen runpy>", contextlib.__file__)
    described.stack[:] = [frame for frame in described.stack if not frame.filename.startswith(hidden)]
    if not isinstance(error, Error):
        return "".join(described.format())
    message = error if error.location else f"wavec: error: {error}"
    return "".join(["Traceback (most recent call last):\n", *described.stack.format(), f"{message}\n"])


def _paths(package: str) -> list[str]:
    return [f"{folder}/" for folder in getattr(sys.modules[package], "__path__", ())]


def _report(launches: "ModelledLaunches", html: Path | None) -> None:
    if not launches:
        print("wavec: no kernel was launched, so there is no profile", file=sys.stderr)
        return
    typical = type(launches)(group[0] for group in launches.by_kernel())
    print("", *typical[:_FULL_REPORTS], launches, sep="\n\n")
    if html:
        typical.write_html(html)
