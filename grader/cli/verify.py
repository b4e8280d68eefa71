"""`grader verify`: print each proof, and the mutants that survive."""

from pathlib import Path

import click

from grader.assignment import load_assignment
from grader.authoring.verify import Survivors, Verification
from grader.cli.shared import usable_cores

# Each worker takes seconds to start, and there are only some hundred mutants to share.
_MOST_JOBS = 4


@click.command()
@click.argument("name", metavar="ASSIGNMENT")
@click.option("--jobs", type=click.IntRange(1), help="How many mutants to grade at once.")
def command(name: str, jobs: int | None) -> None:
    """Prove an assignment sound, and show where its tests are weak."""
    assignment = load_assignment(Path.cwd(), name)
    verification = Verification(assignment, jobs or min(usable_cores(), _MOST_JOBS))
    is_sound = True
    for proof in verification.proofs():
        is_sound &= not proof.faults
        click.echo(f"{'FAILED' if proof.faults else 'ok':7}{proof.claim}")
        for fault in proof.faults:
            click.echo(f"{'':9}{fault}")
    _list_survivors(verification.survivors)
    if not is_sound:
        click.echo(f"\n{assignment.name} is not ready. Fix what failed, and verify it again.")
        raise SystemExit(1)
    click.echo(f"\n{assignment.name} is ready to release.")


def _list_survivors(survivors: Survivors) -> None:
    if not survivors.tried:
        return
    sample = f" (a sample of {survivors.possible})" if survivors.tried < survivors.possible else ""
    caught = survivors.tried - len(survivors.mutants)
    click.echo(f"\nThe tests caught {caught} of {survivors.tried} mutants of the solution{sample}.")
    if survivors.mutants:
        click.echo("These still earn full marks. Add a test for each that is a wrong answer:")
    for mutant in survivors.mutants:
        click.echo(f"  {mutant.where}: {mutant.change}")
