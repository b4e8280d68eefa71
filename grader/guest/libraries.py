"""Adjust the libraries that students use, so that they work in a sandbox and give steady results.

Random numbers are seeded, process pools become threads, and matplotlib draws to PNG outputs.
"""

import io
import logging
import multiprocessing
import os
import queue
import random
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, process
from contextlib import nullcontext
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from multiprocessing import context, dummy, pool
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

_SEED = 0
_BACKEND = "grader_backend"
_DOTS_PER_INCH = 80
_MAX_SIDE_PIXELS = 1400

_entropy = random.Random(_SEED)


def _after_import(name: str, adjust: Callable[[Any], None]) -> None:
    """Adjust a module as soon as it is imported, whether by the warm process or by a student."""

    def find(wanted: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if wanted == name else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_adjust(module: ModuleType) -> None:
                execute(module)
                adjust(module)

            spec.loader.exec_module = execute_and_adjust  # type: ignore[method-assign]
        return spec

    if name in sys.modules:
        adjust(sys.modules[name])
    else:
        sys.meta_path.insert(0, SimpleNamespace(find_spec=find))


# Random numbers: a submission draws the same ones every time that it is graded.


def seed() -> None:
    """Call before each run. Python reseeds `random` at every fork."""
    random.seed(_SEED)
    _entropy.seed(_SEED)
    random.Random.seed = _seed_generator  # type: ignore[method-assign,assignment]
    random.seed = random._inst.seed  # It was bound to the original method.
    _after_import("numpy.random", _seed_numpy)
    _after_import("torch", lambda torch: torch.manual_seed(_SEED))


def _seed_generator(
    generator: random.Random, a: Any = None, version: int = 2, real: Any = random.Random.seed
) -> None:
    """`random.Random()` would take its seed from the system."""
    real(generator, _entropy.getrandbits(64) if a is None else a, version)


def _seed_numpy(module: Any) -> None:
    module.seed(_SEED)
    # This is where `default_rng()` gets its seed when it is given none.
    module.bit_generator.randbits = _entropy.getrandbits


# Processes: the sandbox has only one, so whatever asks for more gets threads.


class OneThreadPool(pool.ThreadPool):
    """One thread: tasks that were written for separate processes must not race over globals."""

    def __init__(
        self,
        processes: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
        maxtasksperchild: int | None = None,
        context: object = None,
    ) -> None:
        super().__init__(1, initializer, initargs)


class OneThreadExecutor(ThreadPoolExecutor):
    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: object = None,
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
        max_tasks_per_child: int | None = None,
    ) -> None:
        super().__init__(1, initializer=initializer, initargs=initargs)


class Process(threading.Thread):
    @property
    def pid(self) -> int | None:
        return self.native_id

    @property
    def exitcode(self) -> int | None:
        return 0 if self.ident and not self.is_alive() else None

    def close(self) -> None:
        """A thread holds nothing that needs closing."""

    terminate = kill = close  # Nor can it be stopped; it ends with the sandbox.


class Value:
    def __init__(self, kind: object, value: object = 0, lock: object = True) -> None:
        self.value = value
        self._lock = threading.RLock()

    def get_lock(self) -> object:
        return self._lock


class Manager(nullcontext[Any]):
    def __enter__(self) -> "Manager":
        return self

    def __getattr__(self, name: str) -> Any:
        shared = {"list": list, "dict": dict, "Namespace": SimpleNamespace}
        return shared.get(name) or getattr(dummy, name)


def _exit_this_process_or_thread(status: int, real: Callable[[int], None] = os._exit) -> None:
    """From a thread, `os._exit` would be blamed on whichever statement was running then."""
    if threading.current_thread() is not threading.main_thread():
        raise SystemExit(status)
    real(status)


def _find_no_thread_pools(threadpoolctl: Any) -> None:
    """scikit-learn would look for them in /proc, and they have one thread each already."""
    threadpoolctl.ThreadpoolController._load_libraries = lambda _: None


def use_threads() -> None:
    _after_import("threadpoolctl", _find_no_thread_pools)
    os._exit = _exit_this_process_or_thread  # type: ignore[assignment]
    replacements: dict[str, Any] = {
        "Pool": OneThreadPool,
        "Process": Process,
        "Manager": Manager,
        "Value": Value,
        "Array": dummy.Array,
        "Queue": queue.Queue,
        "JoinableQueue": queue.Queue,
        **{
            name: getattr(threading, name)
            for name in ("Lock", "RLock", "Semaphore", "Condition", "Event", "Barrier")
        },
    }
    for name, replacement in replacements.items():
        setattr(multiprocessing, name, replacement)
        for kind in (context.BaseContext, *context.BaseContext.__subclasses__()):
            setattr(kind, name, staticmethod(replacement))
    process.ProcessPoolExecutor = OneThreadExecutor  # type: ignore[misc,assignment]


# Figures: they become PNG outputs, and Hangul has a font.


def use_own_backend(show: Callable[[], None]) -> None:
    """Make `plt.show()` call `show`."""

    def add_backend(_pyplot: ModuleType) -> None:
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        backend: Any = sys.modules[_BACKEND]
        backend.FigureCanvas, backend.show = FigureCanvasAgg, lambda *_, **__: show()

    os.environ["MPLBACKEND"] = f"module://{_BACKEND}"
    sys.modules[_BACKEND] = ModuleType(_BACKEND)
    _after_import("matplotlib.font_manager", _fall_back_on_hangul)
    _after_import("matplotlib.pyplot", add_backend)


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
