"""Draw a Plane as inline SVG.

It has no ids and no styles, so any number can share a page under a strict content policy.
That rules out <pattern> and <clipPath>, which is why the hatching is cut to shape here.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files
from math import ceil

from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup

from grader.exhibits import Plane, Point, Segment, Tick
from grader.messages import Text, pick, say, verbatim
from grader.toolkit.geometry import chord

LEFT, TOP, SIDE = 40, 8, 248
HATCHES = 20
"""Across one side."""
CROWD = 40
"""With more rows than this, the marks are small."""
LONG_TICK = 5
"""A tick with more characters than this would not fit beside the plot."""


def plane_svg(plane: Plane, language: str) -> Markup:
    legend = {key: pick(text, language) for key, text in _legend(plane).items()}
    svg = _template().render(
        plane=plane,
        title=pick(say("toolkit.plane"), language),
        legend=legend,
        legend_rows=ceil(len(legend) / 2),
        left=LEFT,
        top=TOP,
        side=SIDE,
        pixel=_pixel,
        path=_path,
        hatching=_hatching(plane.regions),
        # Rows that fall on one pixel are drawn once, which bounds the size of a long table's.
        lows=dict.fromkeys(_pixel(dot.at, 0) for dot in plane.dots if not dot.fires),
        highs=dict.fromkeys(_pixel(dot.at, 0) for dot in plane.dots if dot.fires),
        size=2 if len(plane.dots) > CROWD else 6,
        x_axis=_readable(plane.x_ticks),
        y_axis=_readable(plane.y_ticks),
        long_tick=LONG_TICK,
    )
    return Markup(svg)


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


def _hatching(regions: list[list[Point]]) -> list[Segment]:
    strokes = []
    for region in regions:
        reach = [HATCHES * (x - y) for x, y in region]
        for step in range(ceil(min(reach, default=0)), ceil(max(reach, default=0))):
            strokes.append(chord(region, (1, -1, -step / HATCHES)))
    return [stroke for stroke in strokes if stroke]


def _pixel(point: Point, digits: int = 1) -> tuple[str, str]:
    x, y = LEFT + SIDE * point[0], TOP + SIDE * (1 - point[1])
    return f"{round(x, digits):g}", f"{round(y, digits):g}"


def _path(shapes: Iterable[Sequence[Point]], close: str = "") -> str:
    return "".join(
        f"M{' '.join(','.join(_pixel(point)) for point in shape)}{close}"
        for shape in shapes
        if shape
    )


@cache
def _template() -> Template:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    source = files("grader.reports").joinpath("templates/plane.svg").read_text("utf-8")
    return environment.from_string(source)
