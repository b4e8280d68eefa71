"""How long each statement may take, so that endless ones leave time for the answers after them.

The student's checker keeps to the same budget.
"""

from collections.abc import Callable, Collection
from typing import TypeAlias

Step: TypeAlias = tuple[int, int]
"""A cell's number, and a statement's count in it. Count 0 is the parsing of the cell."""

# In the last sixth of the submission's time, each statement gets a twentieth of its usual time.
_RATIONED_SHARE = 1 / 6
_RATIONED_FRACTION = 1 / 20
# What replays may cost, in multiples of the submission's time, before each thing happens.
_REPLAYS_BEFORE_WARNING = 0.5
_REPLAYS_BEFORE_RATIONING = 3
_REPLAYS_BEFORE_CUTTING_SHORT = 4  # The last replay then meets nothing new that could stop it.
_REPLAYS_BEFORE_STOPPING = 5
_LEAST_CHARGE = 0.002


class TimeBudget:
    def __init__(self, statement_seconds: float, submission_seconds: float) -> None:
        self._statement, self._submission = statement_seconds, submission_seconds
        self._ration = self._statement * _RATIONED_FRACTION
        self._charged: dict[Step, float] = {}
        self._spent = self._replayed = self._to_finish = 0.0
        self._needed: Collection[str] | None = None
        self._long_tries_failed = 0

    def allowance(self, step: Step, place: str = "") -> float:
        """`place` names the statement as `needed_places` does."""
        was_quick = step in self._charged and self._charged[step] <= self._ration
        if self._replayed > self._submission * _REPLAYS_BEFORE_RATIONING and not was_quick:
            return self._ration
        if step in self._charged:  # It has finished once, and must not fail by chance now.
            return max(self._statement, self._charged[step]) * 2
        if place not in (self._needed or ()):
            return self._usual_allowance
        # Halving it bounds what any number of endless statements can cost.
        left = (self._submission - self._spent) * 0.5**self._long_tries_failed
        return max(left, self._usual_allowance)

    def reconsider(self, step: Step, place: str, find_needed: Callable[[], list[str]]) -> bool:
        """Whether a statement that ran out of time gets another try, with more.

        Most submissions have no slow statement, so only now is it worked out which are needed.
        """
        if self._needed is not None:
            return False
        self._needed = set(find_needed())
        if place in self._needed:
            self._spent -= self._charged.pop(step, 0)
        return place in self._needed

    def charge(self, step: Step, seconds: float, *, fatal: bool = False) -> None:
        # A minimum charge limits how many statements and restarts there can be.
        seconds = max(seconds, self._ration if fatal else _LEAST_CHARGE)
        if step in self._charged:
            self._replayed += seconds
            return
        if fatal and self._needed and seconds > 2 * self._usual_allowance:
            # A long try that came to nothing must not take the time of the answers after it.
            self._long_tries_failed += 1
            seconds = self._usual_allowance
        self._spent += seconds
        self._to_finish += 0 if fatal else seconds
        self._charged[step] = seconds

    def for_a_run(self, test_seconds: float) -> "TimeBudget":
        """A test's run of the whole program may be as slow as the first run, and then some."""
        seconds = max(self._statement, test_seconds) + self._to_finish
        return TimeBudget(seconds, max(self._submission, 2 * seconds))

    def excuse_a_replay(self) -> None:
        """One that the tests make necessary is not the student's doing."""
        self._replayed -= self._to_finish

    @property
    def _usual_allowance(self) -> float:
        unrationed = self._submission * (1 - _RATIONED_SHARE) - self._spent
        return min(self._statement, max(unrationed, self._ration))

    def allows(self, step: Step) -> bool:
        return not self.ran_out or step in self._charged

    @property
    def ran_out(self) -> bool:
        is_cut_short = self._replayed > self._submission * _REPLAYS_BEFORE_CUTTING_SHORT
        return self._spent >= self._submission or is_cut_short

    @property
    def replays_are_costly(self) -> bool:
        return self._replayed > self._submission * _REPLAYS_BEFORE_WARNING

    @property
    def is_beyond_replay(self) -> bool:
        return self._replayed > self._submission * _REPLAYS_BEFORE_STOPPING
