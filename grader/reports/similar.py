"""The page that shows staff the most alike pairs, side by side."""

from markupsafe import Markup

from grader.assignment import Spec
from grader.messages import pick, say
from grader.reports.html import clip, document, render
from grader.reports.listing import highlight
from grader.similarity import MAX_PASSAGES, MAX_STATEMENTS, MIN_SCORE, Passage, Similarity

LONGEST_LINE = 200
MOST_LINES = 60
CONTEXT_LINES = 8


def similar_page(spec: Spec, found: Similarity, language: str) -> str:
    title = pick(say("similar.title", assignment=spec.title), language)
    return document(similar_body(spec, found, language, {}), title, language)


def similar_body(spec: Spec, found: Similarity, language: str, links: dict[str, str]) -> Markup:
    """`links` gives the address that a work's label leads to."""
    limits = {"score": MIN_SCORE, "statements": MAX_STATEMENTS, "passages": MAX_PASSAGES}
    values = {"spec": spec, "found": found, "limits": limits, "links": links}
    return render("similar.html", language, excerpt=_excerpt, **values)


def _excerpt(passage: Passage) -> list[tuple[int, Markup, bool]]:
    """The lines around the matches: each one's number, its HTML, and whether it matches."""
    first = max(passage.lines[0], passage.matching[0][0] - CONTEXT_LINES)
    last = min(passage.lines[-1], passage.matching[-1][-1] + CONTEXT_LINES, first + MOST_LINES - 1)
    lines = passage.listing.code.split("\n", last)[first - 1 : last]
    coloured = highlight("\n".join(clip(line, LONGEST_LINE) for line in lines))
    return [
        (number, Markup(html), any(number in span for span in passage.matching[:MOST_LINES]))
        for number, html in enumerate(coloured, first)
    ]
