"""The command that brings in an assignment which was written for another tool."""

from pathlib import Path
from tempfile import TemporaryDirectory

import click

from grader.authoring.importing import add_assignment
from grader.authoring.notebook_import import NbgraderCourse, read_notebook
from grader.authoring.scaffold import check_course, check_new_name
from grader.authoring.suite_import import read_suite
from grader.cli.gradebook import author, open_database
from grader.errors import InputError
from grader.lms.roster import enrol, read_roster


@click.command()
@click.argument("source", metavar="NOTEBOOK|FOLDER", type=click.Path(exists=True, path_type=Path))
@click.argument("more_students", metavar="", nargs=-1)
@click.option("--name", default="", help="The new assignment's name. A whole course needs none.")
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

    A FOLDER with no --student is a whole nbgrader course. The source is left as it is.
    """
    if more_students and not students:
        raise click.UsageError(f"Got unexpected extra argument ({more_students[0]})")
    course = Path.cwd()
    if source.is_dir() and not students:
        _import_course(course, source, name)
        return
    if not name:
        raise click.UsageError("Missing option '--name'.")
    check_new_name(course, name)
    if students:
        imported = read_suite(source, [*students, *more_students], course, name)
    else:
        imported = read_notebook(source)
    click.echo("\n".join(add_assignment(course, name, imported)))


def _import_course(course: Path, source: Path, prefix: str) -> None:
    """One notebook that fails does not stop the others, and a second run brings only the rest."""
    check_course(course)
    if source.samefile(course):
        raise InputError("Both tools keep a gradebook.db. Run this in a new course: `grader init`.")
    theirs, failed = NbgraderCourse(source), []
    for notebook in theirs.notebooks:
        name = "-".join(filter(None, (prefix, theirs.name_for(notebook))))[:60]
        if (course / "assignments" / name / notebook.name).is_file():
            click.echo(f"assignments/{name} is there already.\n")
            continue
        try:
            converted = read_notebook(notebook, theirs.deadline_for(notebook))
            click.echo("\n".join(add_assignment(course, name, converted)) + "\n")
        except InputError as error:
            failed.append(name)
            click.echo(f"{name} was not imported. {error}\n")
    if len(failed) < len(theirs.notebooks) and (roster := theirs.roster()):
        with TemporaryDirectory() as folder, open_database(create=True) as database:
            (file := Path(folder, "students.csv")).write_bytes(roster)
            students = enrol(database, read_roster(file), author())
        click.echo(f"Students on the roster: {len(students)}.")
    click.echo("Submissions and grades are not copied.")
    if failed:
        raise InputError(f"Not imported: {', '.join(failed)}. Correct those, and run this again.")
