"""The commands that run the model and write a run folder."""

import os
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import gpt2np
from gpt2np.cli.shell import (
    FAILED,
    INTERRUPTED,
    cluster_option,
    common_options,
    main,
    prompt_options,
    prompt_source,
    refuse_seed,
    require_one_source,
    say,
    threads_option,
)
from gpt2np.errors import InputError, for_shell, quote
from gpt2np.folders import can_resume, require_free
lazy from gpt2np.checkpoint.files import fingerprint
lazy from gpt2np.result import ReportWarning, no_report
lazy from gpt2np.searches.job import can_search
lazy from gpt2np.show import report
lazy from gpt2np.show.glossary import scope_text

unit_option = click.option(
    "--unit",
    metavar="COLUMN",
    help="What intervals take as independent. Default: the template, or with one template, the prompt.",
)


def _folder(kind: str, out: str | None) -> str:
    """Where the run will go. A folder that cannot take it is refused now, before the model loads."""
    if out is None:
        out = os.path.join("runs", f"{kind}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}")
    require_free(out)
    return out


def _load(model: str | None, model_hash: str | None, threads: int | None) -> gpt2np.Model:
    if model_hash is None:
        return gpt2np.load(model, threads)
    # A hub model is recorded with its revision. A folder's name must not be looked up on the hub.
    if model is not None and "@" not in model and not os.path.exists(os.path.expanduser(model)):
        raise InputError(
            f"this command needs the model folder that was named {quote(model)}; put its path after --model"
        )
    loaded = gpt2np.load(model, threads)
    if (found := fingerprint(loaded.identity.sha256)) != model_hash.lower():
        source = "$GPT2NP_MODEL" if model is None and os.environ.get("GPT2NP_MODEL") else "--model"
        raise InputError(
            f"this command needs the model with the hash {model_hash}, but {source} gives "
            f"{quote(loaded.identity.name)}, whose hash is {found}. run.json names the model and its files. "
            "To use this one all the same, leave out --model-hash"
        )
    return loaded


def _advise_resuming(error: BaseException, folder: str, cluster: str | None) -> None:
    # The recorder has noted how to go on from Python. With no note, this is a refusal or an early Ctrl-C.
    if can_resume(folder) and (hasattr(error, "__notes__") or isinstance(error, KeyboardInterrupt)):
        words = ["gpt2np", "resume", os.path.expanduser(folder)]
        if cluster:
            words += ["--cluster", cluster]
        error.__notes__ = [f"The finished work is saved. To continue: {for_shell(*words)}"]


def _run(analysis: Callable[..., gpt2np.Result], *given: Any, **options: Any) -> gpt2np.Result:
    """Show the results, and only then say what became of the report."""
    try:
        with warnings.catch_warnings(action="ignore", category=ReportWarning):
            result = analysis(*given, progress=True, **options)
    except BaseException as error:
        _advise_resuming(error, options.get("out") or options["folder"], options.get("executor"))
        raise
    folder = str(result.folder)
    say(f"{result}\n\nSaved in {folder}. Confirm it with: gpt2np check {for_shell(folder)}")
    if result.report_error:
        say(no_report(result), err=True)
    elif report.available():
        say(f"Report: {folder}{os.sep}{report.REPORT}")
    else:
        say(f"For a report with charts, {report.HOW_TO_INSTALL}, then: gpt2np report DIR")
        say("For every table as text: gpt2np report DIR --text")
    if not result.controls_hold:
        raise SystemExit(FAILED)
    if isinstance(result.report_error, KeyboardInterrupt):
        raise SystemExit(INTERRUPTED)
    return result


def _advise_mending(audit: gpt2np.Result, model: str | None) -> None:
    """The search that starts from a failing claim. Its circuit.txt carries the scope and the replacement."""
    if audit.summary["claim"]["outcome"] != "fails" or len(audit.prompts) < 2:
        return
    if not can_search(gpt2np.parse_scope(scope_text(audit, audit.summary["claim"]["scope"]), audit.config)):
        return
    folder, recorded = Path(str(audit.folder)), audit.info["call"]["arguments"]
    flags = {
        "--prompts": folder / "prompts.jsonl",
        "--reference": recorded.get("reference") and folder / recorded["reference"],
        "--metric": audit.metric.name,
        "--unit": recorded.get("unit"),
        "--model": model,
        "--start": folder / "circuit.txt",
        "--until": "complete" if "completeness" in audit.settings["tests"] else "faithful",
    }
    words = [word for flag, value in flags.items() if value for word in (flag, value)]
    say(f"To mend the circuit: {for_shell('gpt2np', 'search', *words)}")


def _analyse(
    kind: str,
    model: str | None,
    model_hash: str | None,
    prompts: str | None,
    task: str | None,
    samples: int | None,
    out: str | None,
    **arguments: Any,
) -> None:
    require_one_source(prompts, task)
    if kind in ("sweep", "curve") and task is None:
        refuse_seed(arguments["seed"], f"a {kind} of a file's prompts draws nothing at random")
    if arguments["metric"] == "custom":
        raise InputError(
            "a custom metric is a Python function, which a run folder does not hold. Repeat the run from "
            "Python with metric=FUNCTION, or name another --metric"
        )
    out = _folder(kind, out)
    loaded = _load(model, model_hash, arguments["threads"])
    source = prompt_source(prompts, task, samples, arguments["seed"], loaded.tokenizer)
    given = {name: value for name, value in arguments.items() if value is not None}
    result = _run(getattr(gpt2np, kind), loaded, source, samples=samples, out=out, **given)
    if kind == "audit":
        _advise_mending(result, model)


@main.command()
@click.option("--smoke", is_flag=True, help="Run one prompt.")
@common_options
def study(
    smoke: bool, model: str | None, model_hash: str | None, seed: int, out: str | None, **where: Any
) -> None:
    """Reproduce the published study of three heads."""
    refuse_seed(seed, "the study draws nothing at random")
    out = _folder("study", out)
    _run(gpt2np.run_study, _load(model, model_hash, where["threads"]), smoke=smoke, out=out, **where)


@main.command()
@click.option(
    "--circuit",
    required=True,
    multiple=True,
    metavar="TEXT|FILE|NAME",
    help=(
        'Nodes such as "L9H9@END MLP0", edges such as "L8H6->L9H9.q", a file, a run folder, ioi, ioi-naive '
        "or study. Repeat it to compare circuits."
    ),
)
@click.option("--top", type=int, metavar="N", help="Take a graph file's N strongest edges as the circuit.")
@click.option(
    "--scope",
    multiple=True,
    metavar="SCOPE",
    help=(
        "What is replaced outside the circuit, such as heads@END. May be repeated. Default: the circuit's "
        "own scope; else all heads, and MLPs if it names one; or all edges."
    ),
)
@click.option(
    "--replace",
    metavar="LIST",
    help=(
        "The ablations that get every test: any of zero, mean and resample, with commas between. The claim "
        "is made under the first. Default: the circuit's own, else mean with --reference, else resample, "
        "else zero; the others then get faithfulness alone."
    ),
)
@click.option(
    "--tests", metavar="LIST", help="Any of faithfulness, completeness, minimality and random. Default: all."
)
@click.option(
    "--by", multiple=True, metavar="COLUMN", help="Give figures for each value of a column. May be repeated."
)
@click.option(
    "--budget",
    type=int,
    metavar="N",
    help=(
        "Conditions that completeness may spend on a circuit of over six members, under each replacement; a "
        "knockout costs two. Default: its first 16 classes, and 180 to 720 for the search."
    ),
)
@click.option(
    "--members",
    type=int,
    metavar="N",
    help="How many members minimality tests, the weakest first. Default: 100 nodes, or 6 edges.",
)
@click.option(
    "--random-circuits", type=int, metavar="N", help="How many to rank the circuit among. Default: 20."
)
@click.option(
    "--threshold",
    multiple=True,
    metavar="TEST=SHARE",
    help=(
        "A test's bar. May be repeated. Default: faithful=0.2, complete=0.2 and minimal=0.01 of the empty "
        "circuit's error (less for over 50 members), and chance=0.95 of the random circuits."
    ),
)
@prompt_options
@unit_option
@common_options
def audit(circuit: tuple[str, ...], **arguments: Any) -> None:
    """Test a circuit, and give a verdict.

    Is it faithful, complete, minimal and better than chance? Give --prompts or --task, as in:

    \b
    gpt2np audit --task ioi --samples 20 --circuit ioi
    """
    _analyse("audit", circuit=circuit[0], compare=circuit[1:], **arguments)


@main.command()
@click.option(
    "--nodes",
    required=True,
    metavar="SCOPE",
    help="Such as heads@END, mlps, resid, heads.q, MLP10.neurons or edges; or a circuit, for its members.",
)
@click.option(
    "--method",
    metavar="NAME",
    help=(
        "exact, or an estimate by gradient or ig (integrated gradients). Default: exact, but for all edges "
        "ig where it applies, else gradient."
    ),
)
@click.option("--steps", type=int, metavar="N", help="The gradients that ig averages. Default: 5.")
@click.option("--top", type=int, metavar="N", help="Sweep the N strongest of a graph file in --nodes.")
@click.option(
    "--replace", metavar="KIND", help="zero, mean or resample. Default: mean with --reference, else resample."
)
@click.option(
    "--to", metavar="logits|RECEIVERS", help='Patch only the paths to the logits, or to such as "L9H9.q@END".'
)
@click.option("--restore", is_flag=True, help="Put each clean node into the corrupt run instead.")
@click.option("--each-position", is_flag=True, help="Split the nodes by token index.")
@click.option("--direct", is_flag=True, help="Add direct logit attribution.")
@prompt_options
@unit_option
@common_options
def sweep(**arguments: Any) -> None:
    """Map the effect of each node or edge.

    They are patched one at a time, or estimated all at once. Give --prompts or --task, as in:

    \b
    gpt2np sweep --task ioi --samples 20 --nodes heads@END
    """
    _analyse("sweep", **arguments)


@main.command()
@click.option(
    "--ranking",
    required=True,
    metavar="FILE|DIR",
    help="EAP-IG's or MIB's JSON, or the folder of a sweep or search of edges.",
)
@click.option(
    "--sign",
    metavar="positive|negative",
    help="The sign of a helpful edge's score, taken on trust. Default: positive, if patching agrees.",
)
@prompt_options
@unit_option
@common_options
def curve(**arguments: Any) -> None:
    """Score a ranking of edges at ten sizes.

    This is the faithfulness curve of the MIB benchmark, with its areas CPR and CMD. Give --prompts or --task.
    """
    _analyse("curve", **arguments)


@main.command()
@click.option(
    "--scope",
    metavar="SCOPE",
    help="What to choose from, such as heads@END or edges. Default: that of --start, else heads.",
)
@click.option(
    "--replace", metavar="KIND", help="zero, mean or resample. Default: mean with --reference, else resample."
)
@click.option("--start", metavar="CIRCUIT", help="The circuit to mend, grow or prune.")
@click.option(
    "--until",
    metavar="GOAL",
    help="faithful (the default without --size), or complete: the tests that the circuit should pass.",
)
@click.option("--prune", is_flag=True, help="Only remove members, from --start or the whole scope.")
@click.option("--size", type=int, metavar="N", help="How many members; with --until, the most allowed.")
@click.option("--choose-on", metavar="SPLITS", help="The split column's dev labels. Default: train,dev.")
@click.option("--report-on", metavar="SPLITS", help="Its test labels. Default: validation,test.")
@prompt_options
@unit_option
@common_options
def search(**arguments: Any) -> None:
    """Find a circuit that passes the audit, or one of a given size.

    It is chosen on dev prompts, and audited on test prompts. Give --prompts or --task, as in:

    \b
    gpt2np search --task ioi --samples 20 --scope heads@END --size 6
    """
    _analyse("search", **arguments)


@main.command()
@click.argument("folder", metavar="DIR")
@click.option("--model", metavar="HUB_NAME|DIR", help="The run's model, if it has moved.")
@threads_option
@cluster_option
def resume(**arguments: Any) -> None:
    """Finish a stopped run, keeping the work that it did."""
    _run(gpt2np.resume, **arguments)
