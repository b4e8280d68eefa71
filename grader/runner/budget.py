"""How long each statement may take, so that stray ones starve neither answers nor tests."""

from typing import TypeAlias

from grader.assignment import Limits

Step: TypeAlias = tuple[int, int]
"""A cell's number, and a statement's count in it. Count 0 is the reading of the cell."""

# The last of the time is rationed, and is enough for the definitions that remain.
_RATIONED_SHARE = 1 / 6
_RATIONED_FRACTION = 1 / 20
# Replays are free to the student until they cost this many times the submission's limit.
_FREE_REPLAYS = 3
_CAREFREE_REPLAYS = 0.5
_ALL_REPLAYS = 5
_LEAST_CHARGE = 0.002


class Budget:
    def __init__(self, limits: Limits) -> None:
        self._statement = limits.statement_seconds
        self._submission = limits.submission_seconds
        self._ration = self._statement * _RATIONED_FRACTION
        self._charged: set[Step] = set()
        self._spent = self._replayed = 0.0

    def allowance(self, step: Step) -> float:
        if self._replayed > self._submission * _FREE_REPLAYS:
            return self._ration
        if step in self._charged:
            return self._statement * 2  # It has finished once; noise must not fail it now.
        unrationed = self._submission * (1 - _RATIONED_SHARE) - self._spent
        return min(self._statement, max(unrationed, self._ration))

    def charge(self, step: Step, seconds: float, *, fatal: bool = False) -> None:
        # The least charges bound how many statements and restarts there can be.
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
        return self._replayed > self._submission * _CAREFREE_REPLAYS

    @property
    def is_beyond_replay(self) -> bool:
        return self._replayed > self._submission * _ALL_REPLAYS
