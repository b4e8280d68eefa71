"""Launch the real sandbox, and have code in it try to break each promise."""

import asyncio
from contextlib import closing
from textwrap import indent

from grader.doctor.attempts import ATTEMPTS, LIMITS, PRELUDE
from grader.doctor.targets import targets
from grader.errors import SandboxUnavailable
from grader.intake.submission import Work
from grader.results import Cell
from grader.runner.program import Program
from grader.runner.settings import new_sandbox_settings
from grader.sandbox.process import WarmProcess

_SUCCEEDED = "succeeded"


def breaches(landlock_abi: int | None = None) -> dict[str, list[str]]:
    """For each promise, the attempts on it that succeeded."""
    settings = new_sandbox_settings(LIMITS, [], [])
    settings.landlock_abi = landlock_abi
    with (
        targets() as constants,
        closing(WarmProcess(settings)) as warm,
        closing(asyncio.new_event_loop()) as loop,
    ):

        def succeeds(attempt: str) -> bool:
            # One statement, so that nothing of it runs on after a refusal.
            source = f"if True:\n{indent(attempt, '    ')}\n    print({_SUCCEEDED!r})"
            cells = [Cell(1, "code", constants + PRELUDE), Cell(2, "code", source)]
            with closing(
                Program(warm, loop, Work("doctor.py", True, cells), {}, LIMITS)
            ) as program:
                program.run()
                return _SUCCEEDED in program.output

        if not succeeds("import numpy, decimal\nPath('mine').write_text('x')"):
            raise SandboxUnavailable(
                "Ordinary code cannot run in the sandbox. See docs/sandbox.md."
            )
        return {promise: list(filter(succeeds, each)) for promise, each in ATTEMPTS.items()}
