"""Refits the model to published timings, and prints its errors on those that the fit never saw."""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import track

from benchmarks.cache import ROOT, write_whole
from benchmarks.cases import Unavailable
from benchmarks.silicon import points as published
from benchmarks.silicon import validation
from benchmarks.silicon.fit import TARGETS, Values, calibrated, fit, linearize
from benchmarks.silicon.modelled import microseconds
from benchmarks.silicon.points import Point
from benchmarks.tables import markdown
from wavec.emulator.timing.fitted import FITTED
from wavec.selftest.microkernels import FACTS

_SOURCE = '''"""Written by `python -m benchmarks.validate_model --write`."""

from wavec.emulator.timing.calibration import Calibration

_GFX950 = Calibration(
{fields})
FITTED = {{"gfx942": _GFX950._replace({changes}), "gfx950": _GFX950}}

# The median relative error, and that of nine in ten, on a family of kernels that the fit never saw.
ERRORS = {errors}
'''


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.validate_model", description=__doc__)
    parser.add_argument(
        "--aiter", type=Path, metavar="DIR", help="a checkout of ROCm/aiter; needed for a fit"
    )
    parser.add_argument("--moonmath", type=Path, metavar="DIR", help="a checkout of moonmath-ai/amd-kernels")
    parser.add_argument("--gluon", type=Path, metavar="DIR", help="a checkout of ROCm/gfx950-gluon-tutorials")
    parser.add_argument("--write", action="store_true", help="make the fit the model's, and redraw the plot")
    args = parser.parse_args(arguments)
    if not args.aiter and (args.moonmath or args.gluon or args.write):
        parser.error("a fit needs --aiter")
    try:
        points = (
            published.aiter_gemms(args.aiter) + published.aiter_attention(args.aiter) if args.aiter else []
        )
        points += published.moonmath_attention(args.moonmath, args.aiter) if args.moonmath else ()
        points += published.gluon_gemms(args.gluon) if args.gluon else ()
    except Unavailable as reason:
        parser.error(str(reason))
    facts = [[f.target, f.name, f.source, str(f.published), f"{f.modelled():.3g}"] for f in FACTS]
    print(*markdown(["target", "microkernel", "source", "published cycles", "modelled"], facts, 3), sep="\n")
    if points:
        _fit_and_validate(points, args.write)


def _fit_and_validate(points: Sequence[Point], write: bool) -> None:
    seen = [point for point in points if not point.is_held_out]
    unseen = [point for point in points if point.is_held_out]
    for point in _shown(seen, "Simulating"):
        linearize(point)
    values = fit(seen)
    held_out, left_out = _predict(_shown(unseen, "Validating"), values), {}
    for family in sorted({point.family for point in unseen}):
        without = fit([point for point in seen if point.family != family])
        left_out |= _predict([point for point in unseen if point.family == family], without)
    compared = {
        points[place] for places in published.pairs(points).values() for pair in places for place in pair
    }

    print(f"\nFitted to {len(seen)} points, and validated on {len(unseen)} others.\n")
    print(
        *markdown(["parameter", "value"], [[name, f"{value:g}"] for name, value in values.items()], 1),
        "",
        sep="\n",
    )
    print(*validation.error_table(held_out, left_out), "", sep="\n")
    print(*validation.comparison_table(_predict([p for p in points if p in compared], values)), "", sep="\n")
    for least, most in (0.03, 0.1), (0.1, 0.25):
        wrong, count = validation.ranking(held_out, least, most)
        print(f"Of {count:,} pairs modelled {least:.0%} to {most:.0%} apart, {wrong:.0%} are ranked wrongly.")
    if write:
        write_whole(ROOT / "emulator" / "timing" / "fitted.py", _source(values, left_out).encode())
        write_whole(ROOT / "docs" / "model.svg", validation.plot(held_out).encode())
    elif any(calibrated(target, values).calibration != FITTED[target] for target in TARGETS):
        print("This fit differs from the model's. --write replaces that.")


def _shown(points: Sequence[Point], description: str) -> Iterable[Point]:
    return track(points, description, console=Console(stderr=True), transient=True)


def _predict(points: Iterable[Point], values: Values) -> dict[Point, float]:
    return {point: microseconds(point, calibrated(point.target, values)) for point in points}


def _source(values: Values, left_out: validation.Predictions) -> str:
    older, newer = (calibrated(target, values).calibration._asdict() for target in TARGETS)
    fields = "".join(f"    {name}={value},\n" for name, value in newer.items())
    changes = ", ".join(f"{name}={value}" for name, value in older.items() if value != newer[name])
    errors = {}
    for target in TARGETS:
        own = {point: time for point, time in left_out.items() if point.target == target}
        errors[target] = tuple(round(error, 3) for error in validation.errors(own))
    return _SOURCE.format(fields=fields, changes=changes, errors=repr(errors).replace("'", '"'))


if __name__ == "__main__":
    main()
