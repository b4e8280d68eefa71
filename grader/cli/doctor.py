"""`grader doctor`: print which of the sandbox's promises hold."""

import platform

import click

from grader.doctor import breaches
from grader.errors import SandboxUnavailable


@click.command()
def command() -> None:
    """Launch the sandbox, and have code in it try to break each of its promises."""
    found = breaches()
    from grader.sandbox.landlock import kernel_abi  # Only Linux gets this far.

    click.echo(f"Linux {platform.release()}, Landlock ABI {kernel_abi()}, seccomp. Student code:")
    for promise, attempts in found.items():
        click.echo(f"  {'BROKEN' if attempts else 'holds '}  {promise}")
        for attempt in attempts:
            click.echo(f"            this succeeded: {attempt.splitlines()[0]}")
    if any(found.values()):
        raise SandboxUnavailable(
            "Do not grade on this machine. See docs/sandbox.md for what to use."
        )
    click.echo("Grading is safe on this machine.")
