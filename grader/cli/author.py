"""The commands that prepare a course: `init`, `new`, `verify`, `release` and `doctor`."""

import platform
from contextlib import chdir
from pathlib import Path

import click

from grader.assignment import load_assignment
from grader.authoring.scaffold import start_assignment, start_course
from grader.cli.gradebook import usable_cores
from grader.errors import InputError, SandboxUnavailable
from grader.files import write_atomically

_FOLDER = click.Path(file_okay=False, path_type=Path)
_MAX_JOBS = 4  # More workers would take longer to start than a few hundred mutants take to grade.


@click.command()
@click.argument("directory", metavar="DIR", type=click.Path(path_type=Path))
def init_command(directory: Path) -> None:
    """Start a course in DIR, with the example assignments as drafts."""
    start_course(directory)
    click.echo(
        f"Made a course in {directory}. In that folder:\n"
        "  make grade        grades an example's sample class\n"
        "  grader new NAME   starts an assignment of your own\n"
        "It holds solutions and hidden tests, so keep it private."
    )


@click.command()
@click.argument("name")
@click.option("--notebook", is_flag=True, help="Write it as one notebook, in Otter's format.")
def new_command(name: str, notebook: bool) -> None:
    """Start a small working assignment called NAME."""
    for path in start_assignment(Path.cwd(), name, "notebook" if notebook else "new"):
        click.echo(f"  {path}")
    click.echo(f"Edit these files, then run: grader verify {name}")


@click.command()
@click.argument("name", metavar="ASSIGNMENT")
@click.option("--jobs", type=click.IntRange(1), help="How many mutants to grade at once.")
@click.option("--all-hints", is_flag=True, help="Show the hints of every mutant, not of a sample.")
def verify_command(name: str, jobs: int | None, all_hints: bool) -> None:
    """Prove an assignment sound, and show where its tests are weak."""
    from grader.authoring.verify import Verification
    from grader.authoring.verify_imported import MasterVerification, SuiteVerification
    from grader.gradebook.totals import load_categories

    assignment = load_assignment(Path.cwd(), name)
    load_categories(assignment.course)  # A mistake in course.toml would later stop the grading.
    kind = MasterVerification if assignment.master else Verification
    verification = (SuiteVerification if assignment.spec.suite else kind)(assignment)
    is_sound = True
    with verification.running(jobs or min(usable_cores(), _MAX_JOBS)):
        for claim, faults in verification.proofs():
            is_sound &= not faults
            click.echo("\n         ".join([f"{'FAILED' if faults else 'ok':7}{claim}", *faults]))
        for paragraph in verification.advice():
            click.echo(f"\n{paragraph}")
        if not is_sound:
            click.echo(f"\n{assignment.name} is not ready. Fix what failed, and verify it again.")
            raise SystemExit(1)
        if hints := verification.hints(in_full=all_hints):
            click.echo(f"\n{hints}")
    click.echo(f"\n{assignment.name} is ready to release.")


@click.command()
@click.argument("name", metavar="ASSIGNMENT")
@click.option("--out", required=True, type=_FOLDER, help="The folder to hand to students.")
def release_command(name: str, out: Path) -> None:
    """Write what students get: starters in each language, the checker, and the data."""
    from grader.authoring.release import release_files
    from grader.checks.scoring import load_suite

    assignment = load_assignment(Path.cwd(), name)
    target = out.resolve()
    for private in (assignment.folder.parent, assignment.solution_folder.parent):
        if target.is_relative_to(private) or private.is_relative_to(target):
            raise InputError(
                f"{out} would hold hidden files too. Use a new folder, such as build/release."
            )
    if not (assignment.master or assignment.spec.suite):
        with chdir(assignment.folder):
            load_suite(assignment)  # Loads the tests, so that a mistake in one stops the release.
    for path, data in release_files(assignment).items():
        (out / path).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(out / path, data)
        if data.startswith(b"#!"):  # A test may run the student's program as `./hw.py`.
            (out / path).chmod(0o755)
        click.echo(out / path)


@click.command()
def doctor_command() -> None:
    """Launch the sandbox, and have code in it try to break each of its promises."""
    from grader.doctor import breaches

    found = breaches()
    from grader.sandbox.confine import kernel_abi
    from grader.sandbox.process import missing_programs
    from grader.sandbox.tree import can_trace

    click.echo(f"Linux {platform.release()}, Landlock ABI {kernel_abi()}, seccomp. Student code:")
    for promise, attempts in found.items():
        click.echo(f"  {'BROKEN' if attempts else 'holds '}  {promise}")
        for attempt in attempts:
            click.echo(f"            this succeeded: {attempt.splitlines()[0]}")
    if any(found.values()):
        raise SandboxUnavailable("Do not grade on this machine. docs/sandbox.md says what to use.")
    if not can_trace():
        click.echo(
            "This machine forbids ptrace, so student code cannot start processes here. Shell lines "
            "and process pools fail, and the class page names each submission that tried one. "
            "docs/sandbox.md says how to allow it."
        )
    if missing := missing_programs():
        click.echo(f"Shell lines often use these, so install them: {', '.join(missing)}.")
    click.echo("Grading is safe on this machine.")
