"""Results, and how they read as Markdown."""

import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from bench.load import Run
from bench.server import Server

T = TypeVar("T")


@dataclass(frozen=True)
class Comparison:
    label: str
    ours: float | None
    theirs: float | None
    more_is_better: bool = False
    times: float | None = None
    """A target: Paddock must be at least this many times better."""
    at_most: float | None = None
    """A target: Paddock's own figure must not exceed this."""

    @property
    def advantage(self) -> float | None:
        if not (self.ours and self.theirs):
            return None
        return self.ours / self.theirs if self.more_is_better else self.theirs / self.ours

    @property
    def is_missed(self) -> bool:
        if self.at_most and self.ours:
            return self.ours > self.at_most
        return bool(self.times and self.advantage and self.advantage < self.times)

    @property
    def target(self) -> str:
        if not (figure := self.times or self.at_most):
            return ""
        wanted = f"{figure:g} times" if self.times else f"at most {figure:g}"
        return f"{wanted}: **missed**" if self.is_missed else wanted


@dataclass
class Table:
    title: str
    header: list[str]
    rows: list[list[str]] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)

    def to_markdown(self) -> str:
        widths = [max(map(len, column)) for column in zip(self.header, *self.rows, strict=True)]
        rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
        lines = [f"### {self.title}", ""]
        for label, *figures in [self.header, rule, *self.rows]:
            cells = [label.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]
            lines.append(f"| {' | '.join(cells)} |")
        return "\n".join(lines) + "\n"


class Figures(Table):
    """A table of figures for which less is better, such as memory and waiting."""

    def __init__(self, title: str, peer: str) -> None:
        super().__init__(title, ["", "Paddock", peer, "Advantage", "Target"])

    def add(
        self,
        label: str,
        results: Mapping[Server, Sequence[T]],
        figure: Callable[[T], float | None],
        times: float | None = None,
        at_most: float | None = None,
    ) -> None:
        ours, theirs = (median(map(figure, each)) for each in _sides(results))
        row = Comparison(label, ours, theirs, times=times, at_most=at_most)
        self.comparisons.append(row)
        self.rows.append([label, show(ours), show(theirs), show(row.advantage), row.target])


class Rates(Table):
    def __init__(self, title: str, peer: str) -> None:
        costs = ["CPU µs", "p99 ms"]
        ours = ["Paddock/s", *costs, "Kernel %", "Generator %"]
        super().__init__(title, ["", *ours, f"{peer}/s", *costs, "Advantage", "Target"])

    def add(self, label: str, results: Mapping[Server, Sequence[Run]], times: float | None) -> None:
        """Each server's figures are those of its round with the median rate."""
        ours, theirs = (
            sorted(runs, key=lambda run: run.rate)[len(runs) // 2] if runs else None
            for runs in _sides(results)
        )
        rates = [run.rate if run else None for run in (ours, theirs)]
        row = Comparison(label, rates[0], rates[1], more_is_better=True, times=times)
        self.comparisons.append(row)
        shares = [ours.kernel_percent, ours.generator_percent] if ours else [None, None]
        percents = ["-" if share is None else f"{share:.0f}" for share in shares]
        cells = [*_costs(ours), *percents, *_costs(theirs)]
        self.rows.append([label, *cells, show(row.advantage), row.target])


def _costs(run: Run | None) -> list[str]:
    figures = [run.rate, run.server_cpu_us, run.latency_ms("p99")] if run else [None] * 3
    return [show(figure) for figure in figures]


def _sides(results: Mapping[Server, Sequence[T]]) -> tuple[Sequence[T], Sequence[T]]:
    by_side = {server.is_paddock: each for server, each in results.items()}
    return by_side.get(True, []), by_side.get(False, [])


def median(figures: Iterable[float | None]) -> float | None:
    known = [figure for figure in figures if figure is not None]
    return statistics.median(known) if known else None


def show(figure: float | None) -> str:
    if figure is None:
        return "-"
    if isinstance(figure, int) or figure >= 100:
        return f"{figure:,.0f}"
    return f"{figure:.1f}" if figure >= 2 else f"{figure:.2f}"
