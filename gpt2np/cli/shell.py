"""What all commands share: output, exit status and common options."""

import atexit
import gc
import io
import os
import signal
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

import click

from gpt2np.cores import MAX_DEFAULT_THREADS, prepare_blas
from gpt2np.errors import InputError
from gpt2np.show.layout import printable
from gpt2np.version import VERSION
lazy from gpt2np.prompts import tasks

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


def say(text: str, err: bool = False) -> None:
    click.echo("\n".join(map(printable, text.split("\n"))), err=err)


def start() -> None:
    """The program's entry point."""
    # numba makes many long-lived objects. Collecting among them at start-up and at exit costs 0.3 s.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    main(prog_name="gpt2np")


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """click keeps only the last value of a flag that is given twice."""
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for flag, count in Counter(given).items():
            if count > 1 and isinstance(flag, click.Option) and not (flag.multiple or flag.is_flag):
                raise InputError(f"{flag.opts[0]} is given {count} times, and takes one value")
            if flag.secondary_opts and {*flag.opts, *flag.secondary_opts} <= set(args):
                raise InputError(f"give {flag.opts[0]} or {flag.secondary_opts[0]}, not both")
        return super().parse_args(ctx, args)


def _explain(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "\nInterrupted."
    if isinstance(error, MemoryError):
        return "error: out of memory. Each thread holds a chunk of work, so try a lower --threads."
    if isinstance(error, OSError):
        where = f" ({error.filename2 or error.filename})" if error.filename else ""
        return f"error: {error.strerror or error}{where}. What was being written is incomplete."
    return f"error: {error}"


class _Commands(click.Group):
    command_class = _Command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (InputError, OSError, MemoryError, KeyboardInterrupt) as error:
            say("\n".join([_explain(error), *getattr(error, "__notes__", [])]), err=True)
            ctx.exit(INTERRUPTED if isinstance(error, KeyboardInterrupt) else BAD_INPUT)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(VERSION)
def main() -> None:
    """Test circuit claims about GPT-2, on a CPU.

    Start with `gpt2np study`. `gpt2np COMMAND --help` lists a command's flags.

    Exit status: 0 for a finished run, 1 for a failed check or control, 2 for bad input.
    """


def options(*decorators: Callable) -> Callable:
    def apply(command: Callable) -> Callable:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _limit_blas(ctx: click.Context, param: click.Parameter, threads: int | None) -> int | None:
    prepare_blas(threads)
    return threads


def _prompt_files(
    ctx: click.Context, param: click.Parameter, files: tuple[str, ...]
) -> str | list[str] | None:
    if len(files) > 1 and ctx.command.name != "audit":
        raise InputError(
            f"--prompts is given {len(files)} times, and takes one value; only an audit takes several"
        )
    return list(files) if len(files) > 1 else next(iter(files), None)


model_option = click.option(
    "--model", metavar="HUB_NAME|DIR", help="The checkpoint. Default: $GPT2NP_MODEL, else the pinned GPT-2."
)
threads_option = click.option(
    "--threads",
    type=click.IntRange(1, 1024),
    metavar="N",
    callback=_limit_blas,
    help=f"Default: the cores this process may use, up to {MAX_DEFAULT_THREADS}.",
)
cluster_option = click.option(
    "--cluster", "executor", metavar="ADDRESS", help="Do the passes on this Dask scheduler's workers."
)
seed_option = click.option(
    "--seed",
    type=click.IntRange(0),
    metavar="N",
    default=0,
    help="For tasks, splits and random choices. Default: 0.",
)
common_options = options(
    model_option,
    click.option("--model-hash", metavar="HASH", help="Refuse any other model. A recorded command has it."),
    threads_option,
    cluster_option,
    seed_option,
    click.option("--out", metavar="DIR", help="A new or empty run folder. Default: a new one under runs/."),
)
prompt_options = options(
    click.option(
        "--prompts",
        multiple=True,
        callback=_prompt_files,
        metavar="FILE",
        help="CSV, TSV, JSON, JSON Lines, or a .txt of one text per line. An audit takes several.",
    ),
    click.option("--task", metavar="NAME", help="Built-in prompts: ioi, ioi-s2, ioi-flip or greater-than."),
    click.option(
        "--samples",
        type=int,
        metavar="N",
        help="A file's first rows, or how many prompts a task makes (100).",
    ),
    click.option(
        "--column",
        multiple=True,
        metavar="FIELD=HEADER",
        help="The column for a field, such as answer=attribute. Dots reach into JSON. May be repeated.",
    ),
    click.option(
        "--encoding", metavar="NAME", help="The files' encoding, such as cp1251. Default: UTF-8, -16 or -32."
    ),
    click.option(
        "--reference", metavar="FILE", help="Prompts to take means over. Default: the corrupt column."
    ),
    click.option(
        "--bos/--no-bos",
        default=None,
        help="Begin each prompt with a BOS token. Default: as the circuit was made, or the tokenizer does.",
    ),
    click.option(
        "--metric",
        metavar="NAME",
        help="logit-diff, prob-diff, logprob, kl or loss. Default: what the prompts allow, or their own.",
    ),
    click.option(
        "--exact-answers", is_flag=True, help="Take answers exactly as written, with no space added."
    ),
    click.option("--skip-bad-rows", is_flag=True, help="Go on without bad rows, and record which."),
)


def require_one_source(prompts: str | list[str] | None, task: str | None) -> None:
    if (prompts is None) == (task is None):
        raise InputError("give either --prompts FILE or --task NAME")
    for file in [prompts] if isinstance(prompts, str) else prompts or ():
        if not os.path.exists(os.path.expanduser(file)):
            raise InputError(f"there is no file {file}")


def refuse_seed(seed: int, because: str) -> None:
    """Runs under several seeds would agree, and look like evidence of stability."""
    if seed:
        raise InputError(f"--seed would change nothing, because {because}; leave it out")


def prompt_source(
    prompts: str | None, task: str | None, samples: int | None, seed: int, tokenizer: Any
) -> Any:
    return prompts if task is None else tasks.task(task, tokenizer, 100 if samples is None else samples, seed)
