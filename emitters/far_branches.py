"""Relays branches whose target is beyond their reach of 128 KiB, through islands of jumps on the way.

Unlike a jump through a register, this needs no SGPR and leaves SCC alone.
"""

from collections import defaultdict
from itertools import accumulate

_STRETCH = 48 * 1024  # bytes between islands; a branch may span two stretches, and the islands in them
_LONGEST = 16  # bytes of an instruction


def _most_bytes(line: str) -> int:
    if line.startswith(("  .", ".")):  # a directive or a label
        return 0
    return _LONGEST if "v_mfma_scale" in line else 8


def relay_far_branches(lines: list[str]) -> list[str]:
    if len(lines) * _LONGEST < 2 * _STRETCH:
        return lines
    stretches = [offset // _STRETCH for offset in accumulate(map(_most_bytes, lines), initial=0)]
    homes = {line[:-1]: stretch for line, stretch in zip(lines, stretches, strict=False) if line[-1] == ":"}
    islands: dict[int, dict[str, str]] = defaultdict(dict)  # before each stretch: where each label jumps

    def hop(stretch: int, target: str) -> str:
        if abs(homes[target] - stretch) < 2:
            return target
        island = stretch + (1 if homes[target] > stretch else -1)
        islands[island].setdefault(f"{target}_relay{island}", hop(island, target))
        return f"{target}_relay{island}"

    relayed = []
    for line, stretch in zip(lines, stretches, strict=False):
        mnemonic, _, target = line.rpartition(" ")
        relayed.append(f"{mnemonic} {hop(stretch, target)}" if target in homes else line)
    result = []
    for line, stretch in zip(relayed, stretches, strict=False):
        if jumps := islands.pop(stretch, None):
            result.append(f"  s_branch .Lpast_island{stretch}")
            for label, target in jumps.items():
                result += [f"{label}:", f"  s_branch {target}"]
            result.append(f".Lpast_island{stretch}:")
        result.append(line)
    return result
