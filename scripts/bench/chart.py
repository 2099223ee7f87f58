"""Draws Paddock's advantage in each row that has a target, as bars on a logarithmic scale."""

import math
from collections.abc import Iterable
from xml.sax.saxutils import escape

from bench.table import Comparison, show

WIDTH, LABEL_WIDTH, RIGHT_MARGIN, TOP, ROW_HEIGHT = 820, 380, 60, 56, 24
GRID = (0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)
MET, MISSED = "#2a7f62", "#c2571a"
TITLE = "How many times better than ZooKeeper or Eureka. A black mark is the target."


def draw(comparisons: Iterable[Comparison]) -> str:
    bars = [(it, it.advantage) for it in comparisons if it.target and it.advantage]
    largest = max([GRID[4], *(advantage for _, advantage in bars)])
    grid = [step for step in GRID if step < 2.5 * largest]
    bottom = TOP + ROW_HEIGHT * len(bars)

    def x(ratio: float) -> int:
        share = math.log(ratio / grid[0], grid[-1] / grid[0])
        return round(LABEL_WIDTH + min(max(share, 0), 1) * (WIDTH - LABEL_WIDTH - RIGHT_MARGIN))

    shapes = [_box(0, 0, WIDTH, bottom + 12, "white")]
    shapes.append(_text(WIDTH // 2, 22, TITLE if bars else "No peer was measured.", "middle"))
    for step in grid:
        shapes.append(_box(x(step), TOP - 4, 1, bottom - TOP + 4, "#888" if step == 1 else "#ddd"))
        shapes.append(_text(x(step), TOP - 10, f"{step:g}", "middle"))
    for index, (row, advantage) in enumerate(bars):
        y, (start, end) = TOP + ROW_HEIGHT * index, sorted([x(1), x(advantage)])
        target = x(row.times or (row.theirs or 1) / (row.at_most or 1))
        shapes += [
            _text(LABEL_WIDTH - 8, y + 16, row.label, "end"),
            _box(start, y + 5, end - start, 14, MISSED if row.is_missed else MET),
            _box(target - 1, y + 2, 2, 20, "black"),
            _text(max(end, target) + 6, y + 16, show(advantage), "start"),
        ]
    size = f'viewBox="0 0 {WIDTH} {bottom + 12}" width="{WIDTH}"'
    font = 'font-family="sans-serif" font-size="13"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>', *shapes, "</svg>\n"]
    )


def _box(x: int, y: int, width: int, height: int, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{colour}"/>'


def _text(x: int, y: int, text: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'
