"""matplotlib's figures become PNG outputs, quickly, and with a font for Hangul."""

import io
import logging
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partialmethod
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from grader.guest.startup.sitecustomize import after_import

_BACKEND = "grader_backend"
_DOTS_PER_INCH = 80
_MAX_SIDE_PIXELS = 1400
_PARTS_OF_A_TICK = {"tick1line", "tick2line", "gridline", "label1", "label2"}


def use_own_backend(show: Callable[[], None]) -> None:
    """Make `plt.show()` call `show`."""

    def add_backend(_pyplot: ModuleType) -> None:
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        backend: Any = sys.modules[_BACKEND]
        backend.FigureCanvas, backend.show = FigureCanvasAgg, lambda *_, **__: show()

    os.environ["MPLBACKEND"] = f"module://{_BACKEND}"
    sys.modules[_BACKEND] = ModuleType(_BACKEND)
    after_import("matplotlib.font_manager", _fall_back_on_hangul)
    after_import("matplotlib.axis", _make_ticks_by_copying)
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
        fits = not any(_is_outside(each, figure.bbox) for each in _loose_parts(figure))
    finally:
        figure.dpi = own_dpi
        figure.set_canvas(own_canvas)
    pixels = numpy.asarray(canvas.buffer_rgba())
    png = io.BytesIO()
    edges = (pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1])
    if fits and all((edge == pixels[0, 0]).all() for edge in edges):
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
            if len(figure.axes) == 1 and _has_nothing_on_top(axes):
                stack.callback(setattr, axes, "_autotitlepos", axes._autotitlepos)
                axes._autotitlepos = False
        yield


def _make_ticks_by_copying(module: Any) -> None:
    """Making ticks takes a third of a plot's time, though those made together are all alike."""

    def get_ticks(axis: Any, numticks: int | None = None, *, kind: str, real: Any) -> Any:
        if numticks is None:
            numticks = len(getattr(axis, f"get_{kind}ticklocs")())
        ticks = getattr(axis, f"{kind}Ticks")
        if 0 < len(ticks) < numticks and type(ticks[0]) in (module.XTick, module.YTick):
            new = real(axis, len(ticks) + 1)[-1]
            ticks += [_copy_of(new) for _ in range(numticks - len(ticks))]
        return real(axis, numticks)

    for kind in ("major", "minor"):
        real = getattr(module.Axis, name := f"get_{kind}_ticks")
        setattr(module.Axis, name, partialmethod(get_ticks, kind=kind, real=real))


def _copy_of(artist: Any) -> Any:
    """Of a tick, or of one of its lines or labels. It shares no part that is changed in place."""
    copy = object.__new__(type(artist))
    parts = vars(copy)
    parts.update(vars(artist))
    for name in parts.keys() & _PARTS_OF_A_TICK:
        parts[name] = _copy_of(parts[name])
    if "_fontproperties" in parts:
        copy._fontproperties = artist._fontproperties.copy()
    copy._callbacks = type(artist._callbacks)(signals=["pchanged"])
    return copy


def _has_nothing_on_top(axes: Any) -> bool:
    sides = {axes.xaxis.get_ticks_position(), axes.xaxis.get_label_position()}
    axes.apply_aspect()
    axes.yaxis._update_ticks()  # Only then is it known whether a factor such as 1e6 is shown there.
    return sides == {"bottom"} and not (axes.child_axes or axes.yaxis.major.formatter.get_offset())


def _loose_parts(figure: Any) -> Iterator[Any]:
    """Those that may lie wholly beyond the figure's edge, where its pixels do not show them."""
    yield from (*figure.texts, *(each.get_frame() for each in figure.legends))
    for axes in figure.axes:
        yield from (axes, axes.title, axes.xaxis.label, axes.yaxis.label)
        yield from (*axes.texts, *axes.tables, *axes.child_axes)
        if legend := axes.get_legend():
            yield legend.get_frame()


def _is_outside(part: Any, page: Any) -> bool:
    box = part.get_window_extent()
    return bool(box.width and box.height) and page.padded(1).count_contains(box.corners()) < 4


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
