"""Why a name that the assignment asks for is not there."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from itertools import islice

from grader.checks.failures import StudentError
from grader.checks.remote import Opening, RemoteSession
from grader.messages import Text, say
from grader.results import Hint, Result
from grader.source import Block, split_blocks
from grader.wire.tree import Stopped

# Words that people add to a name without changing what it means, as they do those of its title.
_FILLERS = {"my", "func", "function", "fn", "f", "is", "get", "answer", "result"}
_SAME_WORDS = {"numpy": "np"}
_TYPO_LIKENESS = 0.85
_MAX_NAMES = 2000
_MAX_MISSING = 20
_MAX_NAME = 60


def defined_names(session: RemoteSession, seconds: float) -> dict[str, bool] | None:
    """Ask before any hidden test, since a name can be made to spell out an input."""
    session.begin(seconds, Opening())
    with suppress(Stopped, StudentError):
        if isinstance(names := session.ask("names", copies=True), dict):
            valid = (name for name in names if isinstance(name, str) and name.isidentifier())
            return {name: names[name] is True for name in valid}
    return None


def hint_at_missing_names(result: Result, asked: Collection[str]) -> None:
    """For names that no exercise `defines`, and that a public test did not find."""
    sources = [cell.source for cell in result.cells if cell.kind == "code"]
    prose = [cell.source for cell in result.cells if cell.kind == "markdown"]
    missing = {
        key: [
            check.failure.undefined
            for check in exercise.checks
            if check.outcome == "missing" and check.failure and not check.hidden
        ]
        for key, exercise in result.exercises.items()
    }
    if not (unasked := {name for names in missing.values() for name in names} - {"", *asked}):
        return
    written = (name for each in sources for block in split_blocks(each) for name in block.names)
    defined = {name: True for name in written if name not in unasked}
    evidence = NameHints(defined, [*asked, *sorted(unasked)[:_MAX_MISSING]], sources, prose)
    for key, exercise in result.exercises.items():
        names = [name for name in dict.fromkeys(missing[key]) if name in unasked][:_MAX_MISSING]
        exercise.hints += evidence.hints(names, names, {})


@dataclass
class NameHints:
    defined: dict[str, bool]
    """Each name, with whether it can be called."""
    asked: Collection[str]
    sources: list[str]
    prose: Sequence[str] = ()

    def hints(self, names: list[str], signatures: list[str], title: Text) -> list[Hint]:
        """For one exercise. `mean(values)` asks for something to call, and `mean` for anything."""
        hints = (
            self._hint(name, title, must_be_callable=name != signature)
            for name, signature in zip(names, signatures, strict=True)
            if name not in self.defined
        )
        return list(filter(None, hints))

    def _hint(self, name: str, title: Text, *, must_be_callable: bool) -> Hint | None:
        # An indented `name=` is most likely a keyword argument.
        lines = [line for line in self._lines if name in line and f"{name}=" not in line[1:]]
        defining = [line for line in lines if name in Block(1, line.lstrip()).names]
        if any(not line[0].isspace() for line in defining):
            return Hint(f"did_not_run:{name}", say("checks.did_not_run", name=name))
        if defining:
            return Hint(f"indented:{name}", say("checks.indented", name=name))
        if any(each.lstrip().startswith(f"def {name}(") for each in self.prose):
            return Hint(f"in_prose:{name}", say("checks.in_prose", name=name))
        in_title = re.findall(r"[a-z]{3,}", " ".join(title.values()).lower())
        topic = {word.removesuffix("s") for word in in_title}
        topic = {word for word in topic if word not in name.lower() and word not in _SAME_WORDS}
        for found, is_callable in islice(self.defined.items(), _MAX_NAMES):
            if (is_callable or not must_be_callable) and self._is_near(found, name, topic):
                return Hint(f"near_miss:{name}", say("checks.near_miss", name=name, found=found))
        return None

    @cached_property
    def _lines(self) -> list[str]:
        return "\n".join(self.sources).split("\n")

    def _is_near(self, found: str, name: str, topic: set[str]) -> bool:
        if found in self.asked or len(found) > _MAX_NAME:
            return False
        likeness = _likeness(found, name, topic)
        # What is nearer to another name of the assignment is no evidence about this one.
        return likeness >= _TYPO_LIKENESS and all(
            likeness >= _likeness(found, each, topic) for each in self.asked
        )


def _likeness(found: str, name: str, topic: set[str]) -> float:
    ours, theirs = _words(name, topic), _words(found, topic)
    first, second = "".join(ours), "".join(theirs)
    if sorted(ours) == sorted(theirs) or first == second:
        return 1
    if len(first) < 5 or re.findall(r"\d+", first) != re.findall(r"\d+", second):
        return 0
    ratio = SequenceMatcher(None, first, second).ratio()
    # The ratio counts two letters that changed places as two mistakes.
    is_swap = sorted(first) == sorted(second) and sum(map(str.__ne__, first, second)) == 2
    return max(ratio, _TYPO_LIKENESS) if is_swap else ratio


def _words(name: str, topic: set[str]) -> list[str]:
    # A word of the title may be run on to the name, as in `meanvalue`.
    name = re.sub(f"(?i)(?:{'|'.join(sorted(topic))})$", "", name)
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+", name)
    plain = [_SAME_WORDS.get(word.lower(), word.lower()) for word in words]
    return [word for word in plain if word not in _FILLERS and word not in topic] or plain
