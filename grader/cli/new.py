"""`grader new`: start an assignment."""

from pathlib import Path

import click

from grader.authoring.course import start_assignment


@click.command()
@click.argument("name")
def command(name: str) -> None:
    """Start a small working assignment called NAME."""
    for path in start_assignment(Path.cwd(), name):
        click.echo(f"  {path}")
    click.echo(f"Edit these files, then run: grader verify {name}")
