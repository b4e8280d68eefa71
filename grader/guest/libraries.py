"""Adjust the libraries that students use, so that they give steady results."""

import os
import random
import sys
import threading
from typing import Any

from grader.guest.startup.sitecustomize import after_import

_SEED = 0

_entropy = random.Random(_SEED)
_at_fork = getattr(os, "register_at_fork", lambda **_: None)  # The checker also runs on Windows.


# Random numbers: a submission draws the same ones every time that it is graded.


def seed() -> None:
    """Call before each run."""
    seed_libraries()
    seed_forks()


def seed_libraries() -> None:
    seed_random()
    after_import("numpy.random", _seed_numpy)
    after_import("torch", lambda torch: torch.manual_seed(_SEED))


def seed_forks() -> None:
    """Each forked child draws numbers of its own, as it would unseeded."""
    _at_fork(after_in_parent=_entropy.random, after_in_child=_seed_child)


def seed_random() -> None:
    random.seed(_SEED)
    _entropy.seed(_SEED)
    random.Random.seed = _seed_generator  # type: ignore[method-assign,assignment]
    random.seed = random._inst.seed  # It was bound to the original method.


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
