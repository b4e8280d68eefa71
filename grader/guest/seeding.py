"""The same submission draws the same random numbers every time that it is graded."""

import random
import sys
from typing import Any

from grader.guest.importing import after_import

_SEED = 0
_entropy = random.Random(_SEED)


def install() -> None:
    after_import("numpy.random", _seed_numpy)


def seed() -> None:
    """Call after the fork, at which Python reseeds `random`."""
    random.seed(_SEED)
    _entropy.seed(_SEED)
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed(_SEED)


def _seed_numpy(module: Any) -> None:
    module.seed(_SEED)
    # This is where `default_rng()` gets its seed when it is given none.
    module.bit_generator.randbits = _entropy.getrandbits
