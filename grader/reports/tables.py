"""What the reports say of truth tables: the verdict on each, and a Plane as inline SVG.

The toolkit is imported only when it is needed, because it loads numpy.

A picture has no ids and no styles, so any number can share a page under a strict content policy.
That rules out <pattern> and <clipPath>, which is why the hatching is cut to shape here.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from importlib.resources import files
from math import ceil

import msgspec
from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup

from grader.assignment import Spec, TableSpec
from grader.exhibits import Exhibit, Plane, Point, Segment, Tick
from grader.messages import Text, pick, say, verbatim

LEFT, TOP, SIDE = 40, 8, 248
HATCHES = 16
"""Across one side."""
CROWD = 40
"""With more rows than this, the marks are small."""
LONG_TICK = 5
"""A tick with more characters than this would not fit beside the plot."""
_A_LINE: list[Segment] = [((0, 0), (1, 1))]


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


def plane_svg(plane: Plane, language: str) -> Markup:
    # Students' pictures of one table differ only in these, so the rest is drawn once.
    own = {
        "outline": _path(plane.regions, "z"),
        "hatching": _path(_hatching(plane.regions)),
        "lines": _path(plane.own_lines),
    }
    shared = replace(
        plane, regions=[[]] * bool(plane.regions), own_lines=_A_LINE * bool(plane.own_lines)
    )
    svg = _frame(msgspec.msgpack.encode(shared), language)
    for name, path in own.items():
        svg = svg.replace(f'd="@{name}"', f'd="{path}"')
    return Markup(svg)


@lru_cache(maxsize=256)
def _frame(encoded: bytes, language: str) -> str:
    plane = msgspec.msgpack.decode(encoded, type=Plane)
    legend = {key: pick(text, language) for key, text in _legend(plane).items()}
    return _template().render(
        plane=plane,
        title=pick(say("toolkit.plane"), language),
        legend=legend,
        legend_rows=ceil(len(legend) / 2),
        left=LEFT,
        top=TOP,
        side=SIDE,
        pixel=_pixel,
        path=_path,
        # Rows that fall on one pixel are drawn once, which bounds the size of a long table's.
        lows=dict.fromkeys(_pixel(dot.at, 0) for dot in plane.dots if not dot.fires),
        highs=dict.fromkeys(_pixel(dot.at, 0) for dot in plane.dots if dot.fires),
        size=2 if len(plane.dots) > CROWD else 6,
        x_axis=_readable(plane.x_ticks),
        y_axis=_readable(plane.y_ticks),
        long_tick=LONG_TICK,
    )


def _legend(plane: Plane) -> dict[str, Text]:
    low, high = plane.labels
    legend = {"high": verbatim(f"y = {high}"), "low": verbatim(f"y = {low}")}
    if plane.regions:
        legend["region"] = say("toolkit.region", label=high)
    if any(dot.wrong for dot in plane.dots):
        legend["wrong"] = say("toolkit.wrong_row")
    if plane.own_lines:
        legend["own"] = say("toolkit.own_line")
    if plane.widest_line:
        legend["widest"] = say("toolkit.widest_line")
    if plane.meeting:
        legend["meeting"] = say("toolkit.meeting")
    return legend


def _readable(ticks: list[Tick]) -> list[Tick]:
    """The ticks to label: long numbers would run into each other."""
    longest = max((len(tick.text) for tick in ticks), default=0)
    if longest <= LONG_TICK:
        return ticks
    return ticks[::2] if longest <= 3 * LONG_TICK else [ticks[len(ticks) // 2]]


def _hatching(regions: list[list[Point]]) -> Iterator[list[Point]]:
    """Each diagonal x - y = step / HATCHES crosses two edges of a convex region."""
    from grader.toolkit.pictures import between, edges

    for region in regions:
        crossings = defaultdict(list)
        for start, end in edges(region):
            here, there = HATCHES * (start[0] - start[1]), HATCHES * (end[0] - end[1])
            for step in range(ceil(min(here, there)), ceil(max(here, there))):
                crossings[step].append(between(start, end, (step - here) / (there - here)))
        yield from crossings.values()


def _pixel(point: Point, digits: int = 1) -> tuple[str, str]:
    x, y = LEFT + SIDE * point[0], TOP + SIDE * (1 - point[1])
    return f"{x:.{digits}f}", f"{y:.{digits}f}"


def _path(shapes: Iterable[Sequence[Point]], close: str = "") -> str:
    words = []
    for shape in filter(None, shapes):
        words.append("M")
        for x, y in shape:  # A hot path, so `_pixel` is written out.
            words.append(f"{LEFT + SIDE * x:.1f},{TOP + SIDE * (1 - y):.1f} ")
        words.append(close)
    return "".join(words)


@cache
def _template() -> Template:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    source = files("grader.reports").joinpath("templates/plane.svg").read_text("utf-8")
    return environment.from_string(source)
