"""The `grader` command. A subcommand NAME is the function NAME_command of one module here."""

import errno
import gc
import io
import os
import sys
from importlib import import_module

import click

from grader.errors import GraderFault, InputError

# Each command's module and summary, listed here so that `grader --help` imports none of them.
COMMANDS = {
    "grade": ("grade", "Grade a folder, an LMS zip or one file."),
    "override": ("gradebook", "Set a mark by hand."),
    "extend": ("gradebook", "Give one student a later deadline."),
    "export": ("course", "Fill in the grade sheet downloaded from the LMS."),
    "people": ("people", "List the course's people, or load a roster."),
    "drop": ("people", "Take a student out of the course, and keep their work."),
    "waiting": ("people", "List the files that match nobody."),
    "assign": ("people", "Say whose a file is."),
    "discard": ("people", "Take a file off the waiting list."),
    "attempts": ("people", "List a student's attempts, choose one, or allow more."),
    "group": ("people", "Put students into a group."),
    "history": ("people", "List what staff have done."),
    "undo": ("people", "Undo an import, a roster, a mark or any other act."),
    "accept": ("people", "Let an import count that was held back."),
    "totals": ("course", "Add up each student's total for the course."),
    "similar": ("course", "Show the most alike submissions side by side."),
    "init": ("author", "Start a course, with the example assignments."),
    "new": ("author", "Start an assignment."),
    "import": ("importing", "Make an assignment of a notebook, or of a folder of tests."),
    "verify": ("author", "Prove an assignment sound before students see it."),
    "release": ("author", "Write what students get."),
    "invite": ("serve", "Make personal links to the service."),
    "serve": ("serve", "Run the service."),
    "separable": ("separable", "Decide whether one straight cut divides a table."),
    "doctor": ("author", "Say which protections this machine has."),
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        gc.set_threshold(50_000)  # With the usual 700, collecting slows every command.
        module = import_module(f"{__name__}.{COMMANDS[cmd_name][0]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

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
    os.umask(os.umask(0o077) & 0o077)  # We must be able to read back what we write.
    # A pipe on Windows may have a code page without Hangul.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
