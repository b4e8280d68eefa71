"""`grader release`: write what students get."""

from contextlib import chdir
from pathlib import Path

import click

from grader.assignment import load_assignment
from grader.authoring.release import release_files
from grader.checks.marking import Scheme
from grader.errors import InputError
from grader.files import write_atomically


@click.command()
@click.argument("name", metavar="ASSIGNMENT")
@click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to hand to students.",
)
def command(name: str, out: Path) -> None:
    """Write what students get: starters in each language, the checker, and the data."""
    assignment = load_assignment(Path.cwd(), name)
    target = out.resolve()
    for private in (assignment.folder.parent, assignment.solution_folder.parent):
        if target.is_relative_to(private) or private.is_relative_to(target):
            raise InputError(
                f"{out} would hold hidden files too. Use a new folder, such as build/release."
            )
    with chdir(assignment.folder):
        Scheme(assignment)  # A mistake in a test is the author's to meet, not a student's.
    for path, data in release_files(assignment).items():
        (out / path).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(out / path, data)
        click.echo(out / path)
