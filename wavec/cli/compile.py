import argparse
import json
import sys
from pathlib import Path

from wavec.cli import arguments
from wavec.driver.sources import Source
from wavec.files import write_atomically
from wavec.usage import UsageError

_TEXT_STAGES = ("tile", "layouts", "mlir", "machine")
_FORMS_BY_SUFFIX = {
    ".tile": "tile",
    ".mlir": "mlir",
    ".mir": "machine",
    ".s": "asm",
    ".asm": "asm",
    ".hsaco": "hsaco",
    ".co": "hsaco",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_source(parser)
    parser.add_argument(
        "--emit", choices=[*_TEXT_STAGES, "asm", "hsaco"], help="default: by the suffix, else asm"
    )
    parser.add_argument(
        "--block", type=arguments.dimensions, metavar="X,Y,Z", help="in threads, for MLIR that states none"
    )
    parser.add_argument("-o", "--output", type=_file, metavar="FILE", help="default: standard output")
    report = parser.add_mutually_exclusive_group()
    report.add_argument(
        "--stats", action="store_true", help="print registers, LDS and spills as JSON instead"
    )
    report.add_argument(
        "--explain", action="store_true", help="print each slow path, with its line and its reason, instead"
    )


def run(args: argparse.Namespace) -> int:
    from wavec.workloads.compiling import compile_program, open_unit

    form, defines = _form(args), arguments.defines(args)
    if args.block:
        if Source.parse(args.source).kind != "mlir":
            raise UsageError("--block is for .mlir files: other kernels fix their own block size")
        defines["block"] = args.block
    if args.stats or args.explain or form not in _TEXT_STAGES:
        binary = compile_program(args.source, args.target, defines).binary
    if form in _TEXT_STAGES:
        output = open_unit(args.source, args.target, defines).text(form).encode()
    else:
        output = binary.hsaco if form == "hsaco" else binary.asm.encode()
    if args.output:
        write_atomically(args.output, output)
    if args.stats:
        print(json.dumps(binary.stats))
    elif args.explain:
        print("\n".join(map(str, binary.kernel.remarks)) or f"{binary.kernel.name} takes no slow path.")
    elif not args.output and form == "hsaco":
        sys.stdout.buffer.write(output)
    elif not args.output:
        sys.stdout.write(output.decode())
    return 0


def _file(text: str) -> Path | None:
    return None if text == "-" else Path(text)


def _form(args: argparse.Namespace) -> str:
    if args.output is None:
        if args.emit == "hsaco" and not (args.stats or args.explain) and sys.stdout.isatty():
            raise UsageError("a code object is not text: give -o FILE")
        return args.emit or "asm"
    if args.output.resolve() == Path(Source.parse(args.source).path).resolve():
        raise UsageError(f"-o {args.output} would overwrite the source")
    form = args.emit or _FORMS_BY_SUFFIX.get(args.output.suffix.lower() or ".s")
    if form is None:
        raise UsageError(f"give --emit, or end {args.output} in one of {', '.join(_FORMS_BY_SUFFIX)}")
    return form
