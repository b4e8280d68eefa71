"""Everything that `--out` receives: feedback, the class page, and files for other programs."""

from grader.reports.verdicts import TableVerdict

__all__ = ["TableVerdict"]
