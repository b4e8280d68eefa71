"""The verdicts on an assignment's tables, which are the same for the whole class."""

from grader.assignment import Spec, TableSpec
from grader.reports.verdicts import TableVerdict
from grader.toolkit.pictures import table_exhibit
from grader.toolkit.separability import Separable
from grader.toolkit.table import Table


def verdicts(spec: Spec) -> list[TableVerdict]:
    return [_verdict(name, table) for name, table in spec.tables.items()]


def _verdict(name: str, spec: TableSpec) -> TableVerdict:
    table = Table(name, spec.rows, spec.threshold)
    exhibit = table_exhibit(table)
    verdict = TableVerdict(
        name=name,
        separable=table.separable,
        statement=exhibit.caption,
        threshold=str(table.threshold),
        exhibit=exhibit,
    )
    if isinstance(table.verdict, Separable):
        verdict.w, verdict.b = list(map(str, table.verdict.w)), str(table.verdict.b)
    else:
        verdict.witness = list(map(str, table.verdict.witness))
    return verdict
