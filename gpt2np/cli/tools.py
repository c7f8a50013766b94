"""The commands that look at prompts, run folders, weights and this machine."""

from typing import Any

import click

import gpt2np
from gpt2np.cli.shell import (
    FAILED,
    main,
    model_option,
    prompt_options,
    prompt_source,
    refuse_seed,
    require_one_source,
    say,
    seed_option,
    threads_option,
)
from gpt2np.show.layout import Section, Table, as_text
lazy from gpt2np.check import CANNOT_PROVE, Replay
lazy from gpt2np.prompts.reading import read_with_references
lazy from gpt2np.result import blaming_damage
lazy from gpt2np.running.carried import require_no_bos
lazy from gpt2np.show.common import plural
lazy from gpt2np.show.preview import preview

PROMPTS_SHOWN = 5
FAULTS_SHOWN = 30


@main.command()
@prompt_options
@click.option("--all", "show_all", is_flag=True, help=f"Show every prompt, not the first {PROMPTS_SHOWN}.")
@model_option
@threads_option
@seed_option
def prompts(
    prompts: str | None,
    task: str | None,
    samples: int | None,
    reference: str | None,
    show_all: bool,
    model: str | None,
    seed: int,
    metric: str | None,
    threads: int | None,
    bos: bool | None,
    **reading: Any,
) -> None:
    """Show tokens, positions and pools, and list every bad row. Needs no weights."""
    require_one_source(prompts, task)
    if task is None:
        refuse_seed(seed, "a file's prompts are not drawn at random")
    tokenizer = gpt2np.load_tokenizer(model)
    source = prompt_source(prompts, task, samples, seed, tokenizer)
    found, references = read_with_references(
        source, reference, tokenizer, samples=samples, metric=metric, bos=bos, **reading
    )
    if bos is False:
        require_no_bos(found, bos)
    most = None if show_all else PROMPTS_SHOWN
    say(as_text(preview(found, references, tokenizer, metric, most, reading["skip_bad_rows"])))


@main.command()
@click.argument("folder", metavar="DIR")
@click.option("--replay", metavar="N|all", help="Also compute this many rows again, with the reference.")
@click.option("--model", metavar="HUB_NAME|DIR", help="For --replay. Default: the one that the run names.")
@click.option("--seed", type=click.IntRange(0), metavar="N", default=0, help="Draws the rows. Default: 0.")
@threads_option
def check(folder: str, replay: str | None, **options: Any) -> None:
    """Derive a run's figures again from its rows; with --replay, its rows from the model."""
    rows: Any = int(replay) if replay and replay.isdecimal() and len(replay) < 20 else replay
    found = gpt2np.check_run(folder, replay=rows, progress=True, **options)
    if not found:
        say("\n  ".join([f"{folder} FAILS the check:", *found.faults[:FAULTS_SHOWN]]))
        if len(found.faults) > FAULTS_SHOWN:
            say(f"  and {len(found.faults) - FAULTS_SHOWN} more")
        raise SystemExit(FAILED)
    title = (
        f"{folder}: the grid of {found.rows:,} rows is whole, and {found.figures:,} figures follow from it."
    )
    say(as_text([Section(title, [_replayed(found.replay) if found.replay else CANNOT_PROVE])]))


def _replayed(replay: Replay) -> str:
    text = (
        f"The reference computed {plural(replay.rows, 'row')} again from the model, and found every score "
        f"within {replay.largest_error:.1e} of the saved one."
    )
    if replay.in_float64:
        text += f" For {replay.in_float64:,} of them float32 rounds too coarsely, so it used float64."
    if replay.estimates:
        text += f" The estimates of {plural(replay.estimates, 'prompt')} agree with finite differences."
    return text


@main.command()
@click.argument("folder", metavar="DIR")
@click.option("--text", is_flag=True, help="Print all its tables instead, without the report extra.")
@click.option(
    "--figures", metavar="FOLDER", help="Also save the circuit's diagram there, as SVG, PDF and DOT."
)
def report(folder: str, text: bool, figures: str | None) -> None:
    """Write DIR/report.html again, without the model."""
    if figures is not None:
        say(f"Figures: {', '.join(map(str, gpt2np.write_figures(folder, figures)))}")
    if not text:
        say(f"Report: {gpt2np.write_report(folder)}")
        return
    with blaming_damage(folder):
        say(gpt2np.open_run(folder).details())


@main.command()
@model_option
@threads_option
def verify(model: str | None, threads: int | None) -> None:
    """Compare this machine's numbers with stored PyTorch values and the reference."""
    comparisons = gpt2np.verify_machine(gpt2np.load(model, threads), threads)
    rows = [[c.name, f"{c.error:.2g}", f"{c.tolerance:g}", "yes" if c.holds else "NO"] for c in comparisons]
    table = Table(["", "largest difference", "allowed", "agrees"], rows)
    say(
        as_text(
            [Section("This machine against values stored from PyTorch, and against the reference", [table])]
        )
    )
    if not all(comparison.holds for comparison in comparisons):
        raise SystemExit(FAILED)


@main.command()
@click.option("--to", metavar="DIR", help="Export a folder to carry offline, for --model DIR.")
@model_option
@threads_option
def weights(to: str | None, model: str | None, threads: int | None) -> None:
    """Download and verify a model's files."""
    identity = gpt2np.fetch_weights(model, to)
    title = identity.name + (f" at revision {identity.revision}" if identity.revision else "")
    done = [] if to is None else [f"Exported to {to}. Use it with --model, or set GPT2NP_MODEL."]
    say(as_text([Section(title, [Table(["file", "SHA-256"], list(identity.sha256.items())), *done])]))
