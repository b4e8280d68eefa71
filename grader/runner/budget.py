"""How long each statement may take, so that endless ones leave time for the answers after them."""

from typing import TypeAlias

from grader.assignment import Limits

Step: TypeAlias = tuple[int, int]
"""A cell's number, and a statement's count in it. Count 0 is the parsing of the cell."""

# In the last sixth of the submission's time, each statement gets a twentieth of its usual time.
_RATIONED_SHARE = 1 / 6
_RATIONED_FRACTION = 1 / 20
# What replays may cost, in multiples of the submission's time, before each thing happens.
_REPLAYS_BEFORE_WARNING = 0.5
_REPLAYS_BEFORE_RATIONING = 3
_REPLAYS_BEFORE_STOPPING = 5
_LEAST_CHARGE = 0.002


class TimeBudget:
    def __init__(self, limits: Limits) -> None:
        self._statement = limits.statement_seconds
        self._submission = limits.submission_seconds
        self._ration = self._statement * _RATIONED_FRACTION
        self._charged: set[Step] = set()
        self._spent = self._replayed = 0.0

    def allowance(self, step: Step) -> float:
        if self._replayed > self._submission * _REPLAYS_BEFORE_RATIONING:
            return self._ration
        if step in self._charged:
            return self._statement * 2  # It has finished once, and must not fail by chance now.
        unrationed = self._submission * (1 - _RATIONED_SHARE) - self._spent
        return min(self._statement, max(unrationed, self._ration))

    def charge(self, step: Step, seconds: float, *, fatal: bool = False) -> None:
        # A minimum charge limits how many statements and restarts there can be.
        seconds = max(seconds, self._ration if fatal else _LEAST_CHARGE)
        if step in self._charged:
            self._replayed += seconds
        else:
            self._spent += seconds
            self._charged.add(step)

    def allows(self, step: Step) -> bool:
        return self._spent < self._submission or step in self._charged

    @property
    def ran_out(self) -> bool:
        return self._spent >= self._submission or self.is_beyond_replay

    @property
    def replays_are_costly(self) -> bool:
        return self._replayed > self._submission * _REPLAYS_BEFORE_WARNING

    @property
    def is_beyond_replay(self) -> bool:
        return self._replayed > self._submission * _REPLAYS_BEFORE_STOPPING
