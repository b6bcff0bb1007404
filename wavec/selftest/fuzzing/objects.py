"""Random kernels that keep run-time values in Python objects, and change and alias those at run time."""

from wavec.selftest.fuzzing.kernels import Value, Writer

_SETUP = """\
u, v = [1, n], [group, 4]
d, e = {'x': 5, 'y': n}, {'x': 7, 'y': 8}
o, r = Record(x=9, y=group), Record(x=n, y=11)
box, pair, k = [u, [12, 13]], (v, [14, 15]), 16
def bump(items, by):
    items[0] = (items[0] + by) % 100
    return items
def tick():
    nonlocal k
    k += 1
    return k""".splitlines()
_LISTS = ("u", "v", "box[0]", "box[1]", "pair[0]", "pair[1]")
_CELLS = (
    *(f"{items}[{index}]" for items in _LISTS for index in (0, 1)),
    *("d['x']", "d['y']", "e['x']", "o.x", "o.y", "r.x", "k"),
)


class ObjectWriter(Writer):
    longest = (4000,)
    waves_choices = (1, 1, 1, 4)
    may_be_refused = True  # where wavec cannot give Python's result

    def statements(self) -> None:
        self.lines += _SETUP
        self.aliasing = self.pick(0, 0.1, 0.3)
        self.block("", self.random.randint(2, 4), 0, can_leave=False)
        self.lines.append(f"for place, cell in enumerate([{', '.join(_CELLS)}]):")
        self.lines.append("    wl.store(results[group, 0].at(0, place), wl.full((), cell, wl.i32))")

    def scalar(self, depth: int = 1) -> str:
        if depth == 0 or self.chance(0.5):
            return self.pick(*_CELLS, "n", "group", *self.counters, str(self.random.randrange(4)))
        left, right, items = self.scalar(0), self.scalar(0), self.pick(*_LISTS)
        return self.pick(
            f"({left} {self.pick('+', '-', '^')} {right})",
            f"({left} if {self.condition(0)} else {right})",
            f"{self.pick('sum', 'max', 'min', 'len')}({items})",
            f"sum(each * 2 for each in {self.pick(items, 'd.values()')})",
            f"int({self.condition()})",
            f"bump({items}, {left})[1]",
            "tick()",
            self.pick(
                f"{{1: {left}, 2: 20}}.get({right}, -1)",
                f"{items}[{left} % 2]",
                f"{items}.count({left})",
                f"sorted({items})[0]",
                f"len({{{left}, {right}}})",
            ),
        )

    def condition(self, depth: int = 1) -> str:
        if depth and self.chance(0.3):
            first, second, left = self.pick(*_LISTS), self.pick(*_LISTS), self.scalar(0)
            return self.pick(
                f"{first} {self.pick('is', '==', '<', '!=')} {second}",
                f"{left} in {self.pick(first, '{1, 2, 4}', 'd.values()', 'range(1, 9, 2)')}",
                f"({left}, n) in {{(1, 1), (4, 4), (2, 2)}}",
                self.pick("o is r", "d == e"),
            )
        return (
            f"{self.pick('n', 'group', *self.counters)} {self.pick('<', '>=', '!=', '==')} {self.scalar(0)}"
        )

    def define(self, indent: str) -> None:
        self.lines.append(f"{indent}{self.pick(*_CELLS)} {self.pick('=', '+=')} {self.scalar()} % 100")

    count = write = define

    def update(self, indent: str, _among: list[Value] | None = None) -> None:
        target, other = self.pick(*_LISTS[:4]), self.pick(*_LISTS)
        if self.chance(self.aliasing):
            line = self.pick(
                f"{target} = {other}",
                f"{target} = {other} if {self.condition(0)} else {self.pick(*_LISTS)}",
                f"{target} = bump({other}, 1)",
                *("u, v = v, u", "d, e = e, d", "o, r = r, o", "o = r", "box.reverse()", "pair = pair[::-1]"),
            )
        else:
            line = self.pick(
                f"{target} = [{self.scalar()}, {self.scalar(0)}]",
                f"{target} = {self.pick(f'list({other})', f'{other}[::-1]')}",
                f"{other}[:] = [{self.scalar(0)}, {self.scalar(0)}]",
                f"{other}.append({other}.pop(0))",
                f"d.update(x={self.scalar()})",
                f"bump({other}, {self.scalar()})",
                f"r = Record(x={self.scalar(0)}, y=o.y)",
                f"o.x, {other}[1] = {other}[1], o.x",
            )
        self.lines.append(indent + line)
