"""matplotlib's figures become PNG outputs, quickly, and with a font for Hangul."""

import io
import logging
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from grader.guest.startup.sitecustomize import after_import

_BACKEND = "grader_backend"
_DOTS_PER_INCH = 80
_MAX_SIDE_PIXELS = 1400


def use_own_backend(show: Callable[[], None]) -> None:
    """Make `plt.show()` call `show`."""

    def add_backend(_pyplot: ModuleType) -> None:
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        backend: Any = sys.modules[_BACKEND]
        backend.FigureCanvas, backend.show = FigureCanvasAgg, lambda *_, **__: show()

    os.environ["MPLBACKEND"] = f"module://{_BACKEND}"
    sys.modules[_BACKEND] = ModuleType(_BACKEND)
    after_import("matplotlib.font_manager", _fall_back_on_hangul)
    after_import("matplotlib.markers", _copy_markers_lightly)
    after_import("matplotlib.pyplot", add_backend)


def render(figure: Any) -> bytes:
    import numpy
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from PIL import Image

    dpi = min(_DOTS_PER_INCH, _MAX_SIDE_PIXELS / max(figure.get_size_inches()))
    own_dpi, own_canvas = figure.dpi, figure.canvas
    try:
        figure.dpi = dpi
        canvas: Any = FigureCanvasAgg(figure)
        with _laying_ticks_out_once(figure):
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
        picture.save(png, "png", compress_level=1, compress_type=zlib.Z_RLE)
    else:
        # Something runs off the edge. Fitting it in costs a second drawing, so it is done only now.
        figure.savefig(png, format="png", dpi=dpi, bbox_inches="tight")
    return png.getvalue()


@contextmanager
def _laying_ticks_out_once(figure: Any) -> Iterator[None]:
    """matplotlib would do it again to make room for the title, and for each axis's label."""
    if len(figure.axes) == 1 and _has_nothing_on_top(figure.axes[0]):
        figure.axes[0]._autotitlepos = False
    is_fixed = figure.get_layout_engine() is None
    plain = [axes for axes in figure.axes if is_fixed and axes.name == "rectilinear"]
    with ExitStack() as stack:
        # An axes with a locator, such as a colour bar, may move while it is drawn.
        for axes in (each for each in plain if not each.get_axes_locator()):
            for axis in (axes.xaxis, axes.yaxis):
                axis._update_ticks = cache(axis._update_ticks)
                stack.callback(delattr, axis, "_update_ticks")
                stack.callback(setattr, axis, "_autolabelpos", axis._autolabelpos)
                axis._autolabelpos &= bool(axis.label.get_text())
        yield


def _copy_markers_lightly(markers: Any) -> None:
    """Every tick makes deep copies of three markers, though their parts are never changed."""
    set_marker = markers.MarkerStyle._set_marker

    def set_or_copy(style: Any, marker: Any) -> None:
        if isinstance(marker, markers.MarkerStyle):
            vars(style).update(vars(marker))
            style._marker_function = getattr(style, marker._marker_function.__name__)
        else:
            set_marker(style, marker)

    markers.MarkerStyle._set_marker = set_or_copy


def _has_nothing_on_top(axes: Any) -> bool:
    sides = {axes.xaxis.get_ticks_position(), axes.xaxis.get_label_position()}
    return sides == {"bottom"} and not axes.child_axes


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
    font_manager.mpl.rcParams["text.hinting"] = "none"  # Hinting takes a tenth of drawing time.
    logging.getLogger(font_manager.__name__).setLevel(logging.ERROR)
