"""Everything that `--out` receives: feedback, the class page, and files for other programs."""

from grader.reports.feedback import Pages, Reader, feedback_page
from grader.reports.folder import ClassReport
from grader.reports.names import page_name
from grader.reports.overview import class_body, class_page, class_script
from grader.reports.rendering import stylesheet
from grader.reports.rows import Row, row_of
from grader.reports.verdicts import TableVerdict

__all__ = [
    "ClassReport",
    "Pages",
    "Reader",
    "Row",
    "TableVerdict",
    "class_body",
    "class_page",
    "class_script",
    "feedback_page",
    "page_name",
    "row_of",
    "stylesheet",
]
