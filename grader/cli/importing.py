"""The command that brings in an assignment which was written for another tool."""

from pathlib import Path

import click

from grader.authoring.importing import Converted, add_assignment
from grader.authoring.scaffold import check_new_name
from grader.errors import InputError


@click.command()
@click.argument("source", metavar="NOTEBOOK|FOLDER", type=click.Path(exists=True, path_type=Path))
@click.argument("more_students", metavar="", nargs=-1)
@click.option("--name", required=True, help="The new assignment's name.")
@click.option(
    "--student",
    "students",
    metavar="PATH...",
    multiple=True,
    help="The modules or packages in FOLDER that students write. They hold the solution now.",
)
def import_command(
    source: Path, more_students: tuple[str, ...], name: str, students: tuple[str, ...]
) -> None:
    """Make an assignment of an nbgrader or Otter notebook, or of a folder in which pytest passes.

    The source is left as it is.
    """
    if more_students and not students:
        raise click.UsageError(f"Got unexpected extra argument ({more_students[0]})")
    course = Path.cwd()
    check_new_name(course, name)
    if students:
        imported = _read_suite(source, [*students, *more_students])
    else:
        imported = _read_notebook(source)
    click.echo("\n".join(add_assignment(course, name, imported)))


def _read_suite(source: Path, students: list[str]) -> Converted:
    raise InputError("A folder of tests cannot be imported yet.")


def _read_notebook(source: Path) -> Converted:
    raise InputError("A notebook cannot be imported yet.")
