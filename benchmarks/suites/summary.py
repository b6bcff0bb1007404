"""A suite's results as a Markdown table, with their geometric mean and worst case."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from benchmarks.suites.rows import Time
from benchmarks.tables import markdown
from wavec.emulator.timing.fitted import ERRORS


class Result(NamedTuple):
    name: str
    target: str
    bound: Time
    times: dict[str, Time]  # by contender
    failures: dict[str, str]

    @property
    def best_peer(self) -> str | None:
        peers = [name for name in self.times if name != "wavec"]
        return min(peers, key=self.times.__getitem__, default=None)

    @property
    def speedup(self) -> float | None:
        if self.best_peer is None or "wavec" not in self.times:
            return None
        return self.times[self.best_peer].microseconds / self.times["wavec"].microseconds

    def share_of_bound(self, contender: str) -> float:
        return self.bound.cycles / self.times[contender].cycles

    def reaches_goal(self) -> bool:
        """Half of the best peer's time above the bound."""
        ours, theirs = (self.times[str(name)].microseconds for name in ("wavec", self.best_peer))
        return ours - self.bound.microseconds <= (theirs - self.bound.microseconds) / 2


def render(results: Sequence[Result]) -> str:
    contenders = list(dict.fromkeys(name for result in results for name in result.times))
    lines = [
        [
            result.name,
            result.target,
            *(_cell(result, name) for name in contenders),
            "" if result.speedup is None else _ratio(result.speedup, result.target),
        ]
        for result in results
    ]
    text = ["Modelled microseconds, and the share of the bound in cycles. Nothing ran on a GPU.", ""]
    text += [*markdown(["row", "target", *contenders, "best peer ÷ wavec"], lines, labels=2), ""]
    for target in dict.fromkeys(result.target for result in results):
        text += _summaries(target, [result for result in results if result.target == target])
    for result in results:
        text += [f"- FAILED: {who}, {result.name}: {why}" for who, why in result.failures.items()]
    return "\n".join(text)


def _cell(result: Result, name: str) -> str:
    if name not in result.times:
        return "FAILED" if name in result.failures else ""
    return f"{result.times[name].microseconds:,.1f} ({result.share_of_bound(name):.0%})"


def _verdict(speedup: float, target: str) -> str:
    """A lead smaller than the model's median error is a tie."""
    error, _ = ERRORS[target]
    return "tie" if max(speedup, 1 / speedup) < 1 + error else "win" if speedup > 1 else "loss"


def _ratio(speedup: float, target: str) -> str:
    return f"{speedup:.2f}{' (tie)' * (_verdict(speedup, target) == 'tie')}"


def _summaries(target: str, results: Sequence[Result]) -> Iterator[str]:
    if contested := [(result.speedup, result) for result in results if result.speedup]:
        worst, row = min(contested)
        mean = statistics.geometric_mean(speedup for speedup, _ in contested)
        counts = Counter(_verdict(speedup, target) for speedup, _ in contested)
        yield (
            f"- {target}, best peer ÷ wavec: geometric mean {_ratio(mean, target)}, "
            f"worst {_ratio(worst, target)} ({row.name}); {counts['win']} wins, {counts['tie']} ties, "
            f"{counts['loss']} losses; "
            f"{sum(result.reaches_goal() for _, result in contested)} at the goal"
        )
    for label in ("wavec", "best peer"):
        named = ((label if label == "wavec" else result.best_peer, result) for result in results)
        if shares := [
            (result.share_of_bound(name), result) for name, result in named if name in result.times
        ]:
            mean, (least, row) = statistics.geometric_mean(share for share, _ in shares), min(shares)
            yield (
                f"- {target}, {label}'s share of the bound: geometric mean {mean:.0%}, "
                f"worst {least:.0%} ({row.name})"
            )
