"""Divide a solution among the exercises of a handout, as if a student had written it there."""

import ast
from collections import defaultdict
from contextlib import suppress

from grader.authoring.leaks import normalised
from grader.authoring.mutants import Solution, Statement
from grader.authoring.release import AnswerPlace, Given, Starter
from grader.source import split_blocks


def answers_for(handout: Starter, solution: Solution) -> dict[str, str]:
    """Code for each exercise, by its id. The solution's statements stay in their order.

    What is no student's job is left out, so the starter has to supply it: the given code, and any
    name that the starter's code uses though no exercise asks for it.
    """
    places = [each for each in handout.parts if isinstance(each, AnswerPlace)]
    given = [each.code for each in handout.parts if isinstance(each, Given)]
    repeated = {normalised(it.text.split("\n")) for code in given for it in split_blocks(code)}
    promised = _names_taken_for_granted([*given, *(each.scaffold or "" for each in places)])
    promised -= {name for each in places for name in each.exercise.names}

    def is_supplied(statement: Statement) -> bool:
        binds = statement.names | _imported(statement.tree)
        return normalised(statement.text.split("\n")) in repeated or bool(binds & promised)

    answers: dict[str, str] = defaultdict(str)
    left = solution.main
    for place in places:
        names = set(place.exercise.names)
        if place is places[-1]:
            end = len(left)
        elif names:
            end = max((at for at, each in enumerate(left, 1) if each.names & names), default=0)
        else:  # It may be about anything, so it runs on to the next given code.
            start = next((at for at, each in enumerate(left) if not is_supplied(each)), 0)
            end = next((at for at in range(start, len(left)) if is_supplied(left[at])), len(left))
        own = (each.text for each in left[:end] if not is_supplied(each))
        answers[place.exercise.id] += "".join(f"{text}\n" for text in own)
        left = left[end:]
    return answers


def _names_taken_for_granted(sources: list[str]) -> set[str]:
    """Those that this code reads, and binds nowhere."""
    nodes: list[ast.AST] = []
    for block in (each for source in sources for each in split_blocks(source)):
        with suppress(SyntaxError, ValueError):
            nodes += ast.walk(ast.parse(block.text))
    names = [each for each in nodes if isinstance(each, ast.Name)]
    bound = {each.id for each in names if not isinstance(each.ctx, ast.Load)}
    bound |= {each.arg for each in nodes if isinstance(each, ast.arg)}
    bound |= {each.name for each in nodes if isinstance(each, ast.FunctionDef | ast.ClassDef)}
    return {each.id for each in names}.difference(bound, *map(_imported, nodes))


def _imported(node: ast.AST | None) -> set[str]:
    aliases = node.names if isinstance(node, ast.Import | ast.ImportFrom) else []
    return {each.asname or each.name.partition(".")[0] for each in aliases}
