"""Why a name that the assignment asks for is not there."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import islice

from grader.checks.failures import StudentError
from grader.checks.remote import Program, RemoteSession
from grader.messages import say
from grader.results import Hint
from grader.wire.tree import Stopped

# Words that people add to a name without changing what it means.
_FILLERS = {"gate", "my", "func", "function", "fn", "f", "is", "get", "answer", "result"}
_SAME_WORDS = {"numpy": "np"}
_TYPO_LIKENESS = 0.85
_MAX_NAMES = 2000
_MAX_NAME = 60


def defined_names(link: Program, seconds: float) -> dict[str, bool] | None:
    """Ask before any hidden test, since a name can be made to spell out an input."""
    try:
        names = RemoteSession(link, seconds).ask("names")
    except (Stopped, StudentError):
        return None
    if not isinstance(names, dict):
        return None
    return {
        name: calls is True
        for name, calls in names.items()
        if isinstance(name, str) and name.isidentifier()
    }


@dataclass
class NameHints:
    defined: dict[str, bool]
    """Each name, with whether it can be called."""
    asked: Collection[str]
    sources: list[str]
    prose: Sequence[str] = ()

    def hints(self, names: list[str], signatures: list[str]) -> list[Hint]:
        """For one exercise. `mean(values)` asks for something to call, and `mean` for anything."""
        missing = [
            pair for pair in zip(names, signatures, strict=True) if pair[0] not in self.defined
        ]
        hints = (self._hint(name, must_be_callable=name != written) for name, written in missing)
        return list(filter(None, hints))

    def _hint(self, name: str, *, must_be_callable: bool) -> Hint | None:
        definition = rf"(?:(?:def|class) +{name}\b|{name} +=(?!=))"
        if any(re.search(f"^{definition}", each, re.M) for each in self.sources):
            return Hint(f"did_not_run:{name}", say("checks.did_not_run", name=name))
        if any(re.search(rf"^[ \t]+{definition}", each, re.M) for each in self.sources):
            return Hint(f"indented:{name}", say("checks.indented", name=name))
        if any(re.match(rf"\s*def +{name}\(", each) for each in self.prose):
            return Hint(f"in_prose:{name}", say("checks.in_prose", name=name))
        for found, is_callable in islice(self.defined.items(), _MAX_NAMES):
            if (is_callable or not must_be_callable) and self._is_near(found, name):
                return Hint(f"near_miss:{name}", say("checks.near_miss", name=name, found=found))
        return None

    def _is_near(self, found: str, name: str) -> bool:
        if found in self.asked or len(found) > _MAX_NAME:
            return False
        likeness = _likeness(found, name)
        # What is nearer to another name of the assignment is no evidence about this one.
        return likeness >= _TYPO_LIKENESS and all(
            likeness >= _likeness(found, each) for each in self.asked
        )


def _likeness(found: str, name: str) -> float:
    ours, theirs = _words(name), _words(found)
    if sorted(ours) == sorted(theirs) or "".join(ours) == "".join(theirs):
        return 1
    first, second = "".join(ours), "".join(theirs)
    if len(first) < 5 or re.findall(r"\d+", first) != re.findall(r"\d+", second):
        return 0
    return SequenceMatcher(None, first, second).ratio()


def _words(name: str) -> list[str]:
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+", re.sub("(?i)gate$", "", name))
    plain = [_SAME_WORDS.get(word.lower(), word.lower()) for word in words]
    return [word for word in plain if word not in _FILLERS] or plain
