"""The `grader` command. Each subcommand is the `command` of the module that has its name."""

import errno
import io
import sys
from importlib import import_module

import click

from grader.errors import GraderFault, InputError

# Listed here so that `grader --help` imports none of them.
COMMANDS = {
    "grade": "Grade a folder, an LMS zip or one file.",
    "override": "Set a mark by hand.",
    "extend": "Give one student a later deadline.",
    "export": "Fill in the grade sheet downloaded from the LMS.",
    "init": "Start a course, with the example assignments.",
    "new": "Start an assignment.",
    "verify": "Prove an assignment sound before students see it.",
    "release": "Write what students get.",
    "invite": "Make personal links to the service.",
    "serve": "Run the service.",
    "separable": "Decide whether one straight cut divides a table.",
    "doctor": "Say which protections this machine has.",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except (InputError, GraderFault) as error:
            message, status = str(error), error.exit_status
        except BrokenPipeError:
            raise
        except OSError as error:
            message, status = str(error), GraderFault.exit_status
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                message = f"{error.strerror}. Free some disk space and run again."
        click.echo(f"Error: {message}", err=True)
        raise SystemExit(status)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="grader")
def main() -> None:
    """Grade Python coursework in a sandbox. Run commands from a course's root folder."""
    # A pipe on Windows may have a code page without Hangul.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
