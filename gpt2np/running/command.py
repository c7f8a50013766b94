"""The command that repeats a run, from inside its folder."""

import shlex

from gpt2np.checkpoint.fingerprint import fingerprint
from gpt2np.metrics import choose_metric
from gpt2np.model.gpt2 import GPT2
from gpt2np.running.inputs import Inputs
from gpt2np.running.options import plain
from gpt2np.runs.data import Record


def spell_command(name: str, model: GPT2, flags: Record) -> str:
    """A flag that is None or False is left out, and one that is a list is repeated."""
    identity = model.identity
    revision = f"@{identity.revision}" if identity.revision else ""
    flags = flags | {
        "model": None if identity.pinned else identity.name + revision,
        "model-hash": fingerprint(identity.sha256),
    }
    words = ["gpt2np", name]
    for flag, value in plain(flags).items():
        for item in value if isinstance(value, list) else [value]:
            if item is True:
                words.append(f"--{flag}")
            elif item is not None and item is not False:
                words += [f"--{flag}", str(item)]
    return shlex.join(words)


def repeat_command(name: str, inputs: Inputs, replacements: list[str], flags: Record) -> str:
    """A command's own flags, with those that name its input in the run folder.

    The metric is always named, because its default depends on the input. A run that draws nothing at random
    gives `"seed": None`.
    """
    reference = "references.jsonl" if inputs.references and "mean" in replacements else None
    given = {"prompts": "prompts.jsonl", "reference": reference, "metric": choose_metric(inputs.metric).name}
    return spell_command(
        name, inputs.model, given | {"seed": inputs.seed or None, "unit": inputs.unit} | flags
    )
