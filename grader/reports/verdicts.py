"""What the reports say of an assignment's truth tables. The toolkit works it out."""

from dataclasses import dataclass

from grader.exhibits import Exhibit
from grader.messages import Text


@dataclass(kw_only=True)
class TableVerdict:
    """Whether one perceptron can produce a table. Numbers are exact fractions, as strings."""

    name: str
    separable: bool
    statement: Text
    """The verdict in one line, with the weights if there are any."""
    threshold: str = "0"
    w: list[str] | None = None
    b: str | None = None
    """w·x + b > threshold on exactly the rows with the larger label."""
    witness: list[str] | None = None
    """A weight for each row, under which both classes have the same mean."""
    exhibit: Exhibit | None = None
