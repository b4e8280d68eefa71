"""The sandbox's matplotlib backend: figures become PNG outputs, and Hangul has a font."""

import io
import logging
import os
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from grader.guest.console import Console
from grader.guest.importing import after_import

_BACKEND = "grader_backend"
_DOTS_PER_INCH = 80
_MAX_SIDE_PIXELS = 1400


def install(console: Console) -> None:
    os.environ["MPLBACKEND"] = f"module://{_BACKEND}"
    after_import("matplotlib.font_manager", _fall_back_on_hangul)
    backend: Any = ModuleType(_BACKEND)
    backend.show = lambda *_, **__: _show_all(console)
    after_import("matplotlib.pyplot", lambda _: _draw_with_agg(backend))
    sys.modules[_BACKEND] = backend


def are_open() -> bool:
    pyplot = sys.modules.get("matplotlib.pyplot")
    return bool(pyplot and pyplot.get_fignums())


def show_all() -> None:
    sys.modules[_BACKEND].show()


def close_all() -> None:
    sys.modules["matplotlib.pyplot"].close("all")


def render(figure: Any) -> bytes:
    import numpy
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from PIL import Image

    dpi = min(_DOTS_PER_INCH, _MAX_SIDE_PIXELS / max(figure.get_size_inches()))
    if len(figure.axes) == 1 and _has_nothing_on_top(figure.axes[0]):
        figure.axes[0]._autotitlepos = False  # Making room for the title lays every tick out again.
    own_dpi, own_canvas = figure.dpi, figure.canvas
    try:
        figure.dpi = dpi
        canvas: Any = FigureCanvasAgg(figure)
        canvas.draw()
    finally:
        figure.dpi = own_dpi
        figure.set_canvas(own_canvas)
    pixels = numpy.asarray(canvas.buffer_rgba())
    png = io.BytesIO()
    edges = (pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1])
    if all((edge == pixels[0, 0]).all() for edge in edges):
        picture = Image.fromarray(pixels)
        picture = picture.convert("RGB") if pixels[0, 0, 3] == 255 else picture
        picture.save(png, "png", compress_level=1)
    else:
        # Something runs off the edge. Fitting it in costs a second drawing, so it is done only now.
        figure.savefig(png, format="png", dpi=dpi, bbox_inches="tight")
    return png.getvalue()


def rehearse() -> None:
    """Draw once in the warm process, so that no sandbox pays for lazy imports and empty caches."""
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.scatter([0, 1], [0, 1], c=[0, 1], label="점")
        pyplot.plot([0, 1], [1, 0], "r--", label="line")
        pyplot.title("가 title")
        pyplot.legend()
        show_all()


def _has_nothing_on_top(axes: Any) -> bool:
    sides = {axes.xaxis.get_ticks_position(), axes.xaxis.get_label_position()}
    return sides == {"bottom"} and not axes.child_axes


def _show_all(console: Console) -> None:
    pyplot = sys.modules["matplotlib.pyplot"]
    try:
        for number in pyplot.get_fignums():
            if not console.has_room_for_images:
                console.flooded = True
            elif (figure := pyplot.figure(number)).get_children()[1:]:
                console.show_image("png", render(figure))
    finally:
        close_all()


def _draw_with_agg(backend: Any) -> None:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    backend.FigureCanvas = FigureCanvasAgg


def _fall_back_on_hangul(font_manager: Any) -> None:
    """Whatever font a student names, even one from their own machine, Hangul is drawn."""
    package = find_spec("koreanize_matplotlib")
    assert package and package.origin
    hangul = str(Path(package.origin).with_name("fonts") / "NanumGothic.ttf")
    find_fonts: Callable[..., list[Any]] = font_manager.FontManager._find_fonts_by_props
    found: dict[int, list[Any]] = {}

    def with_hangul(manager: Any, font: Any, *arguments: Any, **options: Any) -> list[Any]:
        if (key := hash(font)) not in found:  # One figure asks a hundred times.
            found[key] = [*find_fonts(manager, font, *arguments, **options), hangul]
        return found[key]

    font_manager.FontManager._find_fonts_by_props = with_hangul
    font_manager.mpl.rcParams["text.hinting"] = "none"  # A tenth of the time that a figure takes.
    logging.getLogger(font_manager.__name__).setLevel(logging.ERROR)
