"""An assignment's limits, as the warm process is told them."""

import math
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from grader.assignment import Limits
from grader.errors import SandboxUnavailable
from grader.sandbox.protocol import Settings

# Far beyond anything that the limits let a submission take, even on a busy machine.
_BACKSTOP_IN_SUBMISSIONS = 60


def new_sandbox_settings(limits: Limits, packages: list[str], private: Sequence[Path]) -> Settings:
    """This makes the scratch folder, which the caller must see removed."""
    if sys.platform != "linux":
        raise SandboxUnavailable(
            "Student code runs only in the sandbox, which needs Linux. "
            "Use the Dockerfile or WSL2: see docs/sandbox.md."
        )
    longest = max(limits.submission_seconds, limits.test_seconds, Limits().submission_seconds)
    return Settings(
        scratch=str(Path(tempfile.mkdtemp(prefix="grader-")).resolve()),
        packages=packages,
        private=[str(path.resolve()) for path in private],
        memory_bytes=limits.memory_mb * 2**20,
        disk_bytes=limits.disk_mb * 10**6,
        output_bytes=limits.output_kb * 1000,
        cpu_seconds=math.ceil(_BACKSTOP_IN_SUBMISSIONS * longest),
    )
