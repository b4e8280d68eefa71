"""What the reports say of truth tables: the verdict on each, and an Exhibit as HTML and SVG.

The toolkit is imported only when it is needed, because it loads numpy.

A picture has no ids and no styles, so any number can share a page under a strict content policy.
That rules out <pattern> and <clipPath>, which is why the hatching is cut to shape here.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from math import ceil
from typing import Any

import msgspec
from markupsafe import Markup

from grader.assignment import Spec, TableSpec
from grader.exhibits import Exhibit, Plane, Point, Tick
from grader.messages import Text, pick, say, verbatim
from grader.reports.html import environment, macro

LEFT, TOP, SIDE = 40, 8, 248
HATCHES = 16
"""How many lines of hatching meet one side of the plot."""
LONG_TICK = 5
"""A tick with more characters than this would not fit beside the plot."""


@dataclass(kw_only=True)
class TableVerdict:
    """Whether one perceptron can produce a table. Numbers are exact fractions, as strings."""

    name: str
    separable: bool
    statement: Text
    """The verdict in one line, with the weights if there are any."""
    threshold: str = "0"
    w: list[str] | None = None
    b: str | None = None
    """w·x + b > threshold on exactly the rows with the larger label."""
    witness: list[str] | None = None
    """A weight for each row, under which both classes have the same mean."""
    exhibit: Exhibit | None = None


def table_verdicts(spec: Spec) -> list[TableVerdict]:
    return [_verdict(name, msgspec.msgpack.encode(table)) for name, table in spec.tables.items()]


@lru_cache(maxsize=256)
def _verdict(name: str, encoded: bytes) -> TableVerdict:
    from grader.toolkit.pictures import table_exhibit
    from grader.toolkit.table import Table

    spec = msgspec.msgpack.decode(encoded, type=TableSpec)
    table = Table(name, spec.rows, spec.threshold)
    exhibit = table_exhibit(table)
    return TableVerdict(
        name=name,
        statement=exhibit.caption,
        threshold=str(table.threshold),
        exhibit=exhibit,
        **table.verdict.certificate(),
    )


def figure(exhibit: Exhibit, language: str, most_rows: int = 64) -> Markup:
    return _figure(msgspec.msgpack.encode(exhibit), language, most_rows)


@lru_cache(maxsize=64)  # Each is on a student's two pages, and some are on everyone's.
def _figure(encoded: bytes, language: str, most_rows: int) -> Markup:
    exhibit = msgspec.msgpack.decode(encoded, type=Exhibit)
    picture = plane_svg(exhibit.plane, language) if exhibit.plane else ""
    return Markup(macro("exhibits.html", "figure", language)(exhibit, picture, most_rows))


def plane_svg(plane: Plane, language: str) -> Markup:
    shared = msgspec.msgpack.encode(replace(plane, regions=[], own_lines=[]))
    frame = _frame(shared, bool(plane.regions), bool(plane.own_lines), language)
    paths = _path(plane.regions, "z"), _path(_hatching(plane.regions)), _path(plane.own_lines)
    return Markup(frame.picture(*paths))


# Students' pictures of one table differ only in their regions and lines, so the rest is drawn once.
@lru_cache(maxsize=256)
def _frame(encoded: bytes, has_regions: bool, has_lines: bool, language: str) -> Any:
    plane = msgspec.msgpack.decode(encoded, type=Plane)
    legend = _legend(plane, has_regions, has_lines)
    values = {
        "plane": plane,
        "title": pick(say("toolkit.plane"), language),
        "legend": {key: pick(text, language) for key, text in legend.items()},
        # Rows that fall on one pixel are drawn once, which bounds the size of a long table's.
        "lows": dict.fromkeys(_pixel(dot.at, 0) for dot in plane.dots if not dot.fires),
        "highs": dict.fromkeys(_pixel(dot.at, 0) for dot in plane.dots if dot.fires),
        "x_axis": _readable(plane.x_ticks),
        "y_axis": _readable(plane.y_ticks),
    }
    sizes = {"left": LEFT, "top": TOP, "side": SIDE, "long_tick": LONG_TICK}
    template = environment(language).get_template("plane.svg")
    return template.make_module({**values, **sizes, "pixel": _pixel, "path": _path})


def _legend(plane: Plane, has_regions: bool, has_lines: bool) -> dict[str, Text]:
    low, high = plane.labels
    entries = [
        ("high", True, verbatim(f"y = {high}")),
        ("low", True, verbatim(f"y = {low}")),
        ("region", has_regions, say("toolkit.region", label=high)),
        ("wrong", any(dot.wrong for dot in plane.dots), say("toolkit.wrong_row")),
        ("own", has_lines, say("toolkit.own_line")),
        ("widest", plane.widest_line, say("toolkit.widest_line")),
        ("meeting", plane.meeting, say("toolkit.meeting")),
    ]
    return {key: text for key, is_drawn, text in entries if is_drawn}


def _readable(ticks: list[Tick]) -> list[Tick]:
    """The ticks to label: long numbers would run into each other."""
    longest = max((len(tick.text) for tick in ticks), default=0)
    if longest <= LONG_TICK:
        return ticks
    return ticks[::2] if longest <= 3 * LONG_TICK else [ticks[len(ticks) // 2]]


def _hatching(regions: list[list[Point]]) -> Iterable[list[Point]]:
    """Each diagonal x - y = step / HATCHES crosses two edges of a convex region."""
    crossings = defaultdict(list)
    for index, region in enumerate(regions):
        for (x, y), (next_x, next_y) in pairwise([*region, *region[:1]]):
            here, there = HATCHES * (x - y), HATCHES * (next_x - next_y)
            for step in range(ceil(min(here, there)), ceil(max(here, there))):
                share = (step - here) / (there - here)
                crossings[index, step].append((x + (next_x - x) * share, y + (next_y - y) * share))
    return crossings.values()


def _pixel(point: Point, digits: int = 1) -> tuple[str, str]:
    x, y = LEFT + SIDE * point[0], TOP + SIDE * (1 - point[1])
    return f"{x:.{digits}f}", f"{y:.{digits}f}"


def _path(shapes: Iterable[Sequence[Point]], close: str = "") -> str:
    # A hot path, so `_pixel` is written out.
    shown = ([f"{LEFT + SIDE * x:.1f},{TOP + SIDE * (1 - y):.1f} " for x, y in s] for s in shapes)
    return "".join(f"M{''.join(points)}{close}" for points in shown if points)
