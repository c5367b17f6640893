"""Samples, and what is made of them: a table, JSON and a chart."""

import contextlib
import json
import math
import random
import statistics
import time
from collections import defaultdict
from dataclasses import dataclass, field

from poollet.runtime.domain.markup import tag, text_of

FLOOR, OURS, PAIR, TUNED = "libvirt alone", "poollet", "pair", "tuned pair"
_COLOURS = {FLOOR: "#999999", OURS: "#0072b2", PAIR: "#d55e00", TUNED: "#e69f00"}
NEVER = math.inf


@dataclass
class Row:
    work: str
    unit: str = "ms"
    samples: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def add(self, value, who=OURS):
        self.samples[who].append(value)
        return self

    @contextlib.contextmanager
    def timing(self, who=OURS):
        started = time.perf_counter()
        yield
        self.add((time.perf_counter() - started) * 1000, who)

    def median(self, who):
        return statistics.median(self.samples[who]) if self.samples.get(who) else None

    def p95(self, who):
        """By nearest rank: of fewer than 20 samples, the worst."""
        return sorted(self.samples[who])[math.ceil(len(self.samples[who]) * 0.95) - 1]

    def cell(self, who):
        if not self.samples.get(who):
            return ""
        spread = f" ({_number(self.p95(who))})" if len(self.samples[who]) > 1 else ""
        return _number(self.median(who)) + spread

    def ratio(self, above, below):
        """Of the medians, with its 95% interval by resampling."""
        if not (self.median(above) and self.median(below)) or self.median(above) == NEVER:
            return ""
        text = f"{_number(self.median(above) / self.median(below))}x"
        if min(len(self.samples[above]), len(self.samples[below])) < 3:
            return text
        chance = random.Random(0)
        rounds = list(zip(self.samples[above], self.samples[below], strict=False))

        def resampled():
            """Whole rounds, since the machine's speed drifts for both alike."""
            ours, theirs = zip(*chance.choices(rounds, k=len(rounds)), strict=True)
            return statistics.median(ours) / statistics.median(theirs)

        ratios = sorted(resampled() for _ in range(2000))
        return f"{text} [{_number(ratios[50])}, {_number(ratios[-50])}]"


def table(rows):
    ratios = ((OURS, FLOOR), (PAIR, OURS), (TUNED, OURS))
    compared = any(row.samples.keys() - {OURS} for row in rows)
    columns, ratios = (_COLOURS, ratios) if compared else ([OURS], ())
    lines = [["work", "unit", *columns, *(f"{above} / {below}" for above, below in ratios)]]
    lines.append(["---"] * len(lines[0]))
    for row in rows:
        cells = *map(row.cell, columns), *(row.ratio(*pair) for pair in ratios)
        lines.append([row.work, row.unit, *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def as_json(rows):
    """A job whose end never showed is null."""
    summaries = [
        {"work": row.work, "unit": row.unit, "who": who, "samples": samples}
        | {"median": row.median(who), "p95": row.p95(who)}
        for row in rows
        for who, samples in row.samples.items()
    ]
    return json.dumps(summaries, indent=1).replace("Infinity", "null")


def chart(rows):
    """The medians of all times that have a floor, on a logarithmic scale."""

    def x(milliseconds):
        return round(110 + 100 * math.log10(max(milliseconds, 10) / 10))

    parts, y = [], 8
    for row in (row for row in rows if row.unit == "ms" and FLOOR in row.samples):
        parts.append(tag("text", row.work, x=8, y=(y := y + 24), **{"font-weight": "bold"}))
        for who in (who for who in _COLOURS if row.samples.get(who)):
            median, y = row.median(who), y + 16
            end = 110 if median == NEVER else x(median)
            parts += [
                tag("text", who, x=16, y=y),
                tag("rect", x=110, y=y - 10, width=end - 110, height=12, fill=_COLOURS[who]),
                tag("text", _number(median), x=end + 6, y=y),
            ]
    parts.append(tag("text", "Medians in ms, on a logarithmic scale from 10 ms", x=8, y=y + 28))
    paper = tag("rect", width="100%", height="100%", fill="white")
    size = {"width": 620, "height": y + 40, "style": "font: 12px sans-serif"}
    return text_of(tag("svg", paper, *parts, xmlns="http://www.w3.org/2000/svg", **size))


def _number(value):
    return "never" if value == NEVER else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
