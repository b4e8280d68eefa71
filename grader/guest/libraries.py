"""Adjust the libraries that students use, so that they work in a sandbox and give steady results.

Random numbers are seeded and matplotlib draws to PNG outputs.
"""

import io
import logging
import os
import random
import sys
import threading
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from grader.guest.startup.sitecustomize import after_import

_SEED = 0
_BACKEND = "grader_backend"
_DOTS_PER_INCH = 80
_MAX_SIDE_PIXELS = 1400

_entropy = random.Random(_SEED)
_at_fork = getattr(os, "register_at_fork", lambda **_: None)  # The checker also runs on Windows.


# Random numbers: a submission draws the same ones every time that it is graded.


def seed() -> None:
    """Call before each run. Python reseeds `random` at every fork."""
    random.seed(_SEED)
    _entropy.seed(_SEED)
    random.Random.seed = _seed_generator  # type: ignore[method-assign,assignment]
    random.seed = random._inst.seed  # It was bound to the original method.
    after_import("numpy.random", _seed_numpy)
    after_import("torch", lambda torch: torch.manual_seed(_SEED))
    # Each forked child draws numbers of its own, as it would unseeded.
    _at_fork(after_in_parent=_entropy.random, after_in_child=_seed_child)


def _seed_child() -> None:
    _entropy.seed(_entropy.random())
    random.seed(_entropy.random())
    if "numpy.random" not in sys.modules:  # Otherwise it goes on from its parent's state.
        after_import("numpy.random", lambda module: module.seed(_entropy.getrandbits(32)))


def _seed_generator(
    generator: random.Random, a: Any = None, version: int = 2, real: Any = random.Random.seed
) -> None:
    """`random.Random()` would take its seed from the system."""
    real(generator, _entropy.getrandbits(64) if a is None else a, version)


def _seed_numpy(module: Any) -> None:
    module.seed(_SEED)
    # This is where `default_rng()` gets its seed when it is given none.
    module.bit_generator.randbits = _entropy.getrandbits


# Threads: one that ends the process would be blamed on whichever statement was running then.


def keep_threads_from_exiting() -> None:
    """Forked children get the real `os._exit` back."""
    real = os._exit

    def exit_this_process_or_thread(status: int) -> None:
        if threading.current_thread() is not threading.main_thread():
            raise SystemExit(status)
        real(status)

    os._exit = exit_this_process_or_thread  # type: ignore[assignment]
    _at_fork(after_in_child=lambda: setattr(os, "_exit", real))


# Figures: they become PNG outputs, and Hangul has a font.


def use_own_backend(show: Callable[[], None]) -> None:
    """Make `plt.show()` call `show`."""

    def add_backend(_pyplot: ModuleType) -> None:
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        backend: Any = sys.modules[_BACKEND]
        backend.FigureCanvas, backend.show = FigureCanvasAgg, lambda *_, **__: show()

    os.environ["MPLBACKEND"] = f"module://{_BACKEND}"
    sys.modules[_BACKEND] = ModuleType(_BACKEND)
    after_import("matplotlib.font_manager", _fall_back_on_hangul)
    after_import("matplotlib.pyplot", add_backend)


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
