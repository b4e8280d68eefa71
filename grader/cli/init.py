"""`grader init`: start a course."""

from pathlib import Path

import click

from grader.authoring.course import start_course


@click.command()
@click.argument("directory", metavar="DIR", type=click.Path(path_type=Path))
def command(directory: Path) -> None:
    """Start a course in DIR, with the example assignments."""
    start_course(directory)
    click.echo(
        f"Made a course in {directory}. In that folder:\n"
        "  make grade        grades an example's sample class\n"
        "  grader new NAME   starts an assignment of your own\n"
        "It holds solutions and hidden tests, so keep it private."
    )
