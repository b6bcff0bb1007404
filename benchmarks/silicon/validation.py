"""The model's errors as Markdown tables, and as a plot."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from benchmarks.silicon.points import Point, pairs
from benchmarks.tables import markdown

Predictions = Mapping[Point, float]

_TIE = 0.01  # two measured times this close have no direction
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#888888")
_SIDE, _MARGIN = 520, 60  # pixels
_LOWEST, _HIGHEST = 0.5, 5.5  # the axes' ends, as powers of ten of microseconds


def errors(predictions: Predictions) -> tuple[float, float]:
    """The median relative error, and that which nine in ten keep within."""
    sizes = [abs(time / point.microseconds - 1) for point, time in predictions.items()]
    return float(np.median(sizes)), float(np.quantile(sizes, 0.9))


def error_table(held_out: Predictions, left_out: Predictions) -> Iterator[str]:
    groups = sorted({(point.family, point.target) for point in held_out})
    rows = []
    for family, target in [
        *groups,
        *(("all", target) for target in sorted({t for _, t in groups})),
        ("all", "both"),
    ]:
        points = [p for p in held_out if family in (p.family, "all") and target in (p.target, "both")]
        cells = [family, target, str(len(points))]
        for predictions in held_out, left_out:
            bias = np.median([predictions[point] / point.microseconds - 1 for point in points])
            median, most = errors({point: predictions[point] for point in points})
            cells += [f"{median:.1%}", f"{most:.1%}", f"{bias:+.1%}"]
        rows.append(cells)
    figures = ["median", "9 in 10", "bias"]
    yield from markdown(
        ["family", "target", "points", *figures, *(f"left out: {name}" for name in figures)], rows, 2
    )


def comparison_table(predictions: Predictions) -> Iterator[str]:
    points, rows = list(predictions), []
    for name, places in pairs(points).items():
        couples = [(points[first], points[second]) for first, second in places]
        measured = np.log([first.microseconds / second.microseconds for first, second in couples])
        modelled = np.log([predictions[first] / predictions[second] for first, second in couples])
        clear, right = abs(measured) > _TIE, measured * modelled > 0
        unseen = clear & [first.is_held_out for first, _ in couples]
        ratios = [f"{math.exp(each.mean()):.3f}" for each in (measured, modelled)]
        rows.append(
            [name, *ratios, *(f"{(right & among).sum()} of {among.sum()}" for among in (clear, unseen))]
        )
    yield from markdown(
        ["ratio of times", "measured", "modelled", "direction right", "of them held out"], rows, 1
    )


def ranking(predictions: Predictions, least: float, most: float) -> tuple[float, int]:
    """Of pairs in one family that are modelled this far apart, the share ranked wrongly, and their number."""
    points = list(predictions)
    modelled, measured = (
        np.array(times) for times in ([*predictions.values()], [p.microseconds for p in points])
    )
    groups = np.array([point.family + point.target for point in points])
    gaps = modelled[:, None] / modelled - 1
    chosen = (groups[:, None] == groups) & (least <= gaps) & (gaps < most)
    return float((measured[:, None] < measured)[chosen].mean()), int(chosen.sum())


def plot(predictions: Predictions) -> str:
    """An SVG picture of predicted against measured times, on logarithmic axes."""

    def place(exponent: float) -> float:
        return round(_SIDE * (exponent - _LOWEST) / (_HIGHEST - _LOWEST), 1)

    def text(x: float, y: float, words: str, attributes: str = "") -> str:
        return f'<text x="{x}" y="{y}" {attributes}>{words}</text>'

    marks, centred = (
        [f'<rect width="{_SIDE}" height="{_SIDE}" fill="none" stroke="#888"/>'],
        'text-anchor="middle"',
    )
    for exponent, label in enumerate(("10 µs", "100 µs", "1 ms", "10 ms", "100 ms"), 1):
        x, y = place(exponent), _SIDE - place(exponent)
        marks.append(f'<path d="M{x} 0V{_SIDE}M0 {y}H{_SIDE}" stroke="#e4e4e4"/>')
        marks += [text(x, _SIDE + 16, label, centred), text(-5, y + 4, label, 'text-anchor="end"')]
    for ratio in 0.8, 1.0, 1.2:
        shift = place(_LOWEST + math.log10(ratio))
        dashes = "" if ratio == 1 else 'stroke-dasharray="4"'
        marks.append(f'<path d="M10 {_SIDE - 10 - shift}L{_SIDE - 10} {10 - shift}" stroke="#999" {dashes}/>')
    families: Sequence[str] = sorted({point.family for point in predictions})
    for row, (family, colour) in enumerate(zip(families, _COLOURS, strict=False)):
        marks.append(text(14, 66 + 17 * row, f"● {family}", f'fill="{colour}"'))
        for point in (point for point in predictions if point.family == family):
            x, y = (place(math.log10(time)) for time in (point.microseconds, predictions[point]))
            marks.append(
                f'<circle cx="{x}" cy="{_SIDE - y:.1f}" r="2.4" fill="{colour}" fill-opacity="0.65"/>'
            )
    median, most = errors(predictions)
    marks.append(text(14, 24, f"{len(predictions)} timings that the fit never saw", 'font-weight="bold"'))
    marks.append(text(14, 42, f"median error {median:.1%}; nine in ten within {most:.1%}; dashes at ±20%"))
    marks.append(text(_SIDE / 2, _SIDE + 36, "measured, as published", centred))
    marks.append(text(-_SIDE / 2, -50, "modelled", f'{centred} transform="rotate(-90)"'))
    box = f"{-_MARGIN - 6} -10 {_SIDE + _MARGIN + 16} {_SIDE + _MARGIN}"
    style = "background: white; font: 13px sans-serif"
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_SIDE + _MARGIN}" viewBox="{box}" style="{style}">'
    )
    return "\n".join([head, *marks, "</svg>\n"])
