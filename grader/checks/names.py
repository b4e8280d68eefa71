"""Why a name that the assignment asks for is not there."""

import re
from collections.abc import Collection
from difflib import SequenceMatcher

from grader.checks.conversation import Conversation
from grader.checks.failures import StudentError
from grader.checks.link import Link
from grader.messages import say
from grader.results import Hint
from grader.sandbox.stopped import Stopped

# Words that people add to a name without changing what it means.
_FILLERS = {"gate", "my", "func", "function", "fn", "f", "is", "get", "answer", "result"}
_SAME_WORDS = {"numpy": "np"}
_TYPO_LIKENESS = 0.85
_MAX_NAMES = 2000
_MAX_NAME = 60


def defined_names(link: Link, seconds: float) -> list[str] | None:
    """Ask before any hidden test, since a name can be made to spell out an input."""
    try:
        names = Conversation(link, seconds).ask("names")
    except (Stopped, StudentError):
        return None
    if not isinstance(names, list):
        return None
    return [name for name in names if isinstance(name, str) and name.isidentifier()]


def hint_for(
    name: str, defined: list[str], asked: Collection[str], sources: list[str]
) -> Hint | None:
    if any(
        re.search(rf"^(?:(?:def|class) +{name}\b|{name} *=(?!=))", each, re.M) for each in sources
    ):
        return Hint(f"did_not_run:{name}", say("checks.did_not_run", name=name))
    if any(re.search(rf"^[ \t]++def +{name}\b", each, re.M) for each in sources):
        return Hint(f"indented:{name}", say("checks.indented", name=name))
    spare = [each for each in defined[:_MAX_NAMES] if each not in asked and len(each) <= _MAX_NAME]
    for found in spare:
        # What is nearer to another name of the assignment is no evidence about this one.
        if _likeness(found, name) >= max(
            _TYPO_LIKENESS, *(_likeness(found, each) for each in asked)
        ):
            return Hint(f"near_miss:{name}", say("checks.near_miss", name=name, found=found))
    return None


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
