"""Which labels of the `split` column a search chooses on, and which it reports on."""

from collections.abc import Iterable
from dataclasses import replace

from gpt2np.errors import InputError, abridge, quote
from gpt2np.prompts.prompt import Prompt, Prompts
from gpt2np.running.inputs import Inputs

USUAL_ROLES = {"train": "dev", "dev": "dev", "validation": "test", "test": "test"}

Labels = str | Iterable[str] | None


def _listed(labels: Labels) -> list[str]:
    listed = labels.split(",") if isinstance(labels, str) else labels or ()
    return [label.strip().casefold() for label in listed]


def _roles(found: list[str], choose_on: list[str], report_on: list[str]) -> dict[str, str]:
    shown = abridge([quote(label) for label in found]) or "none"
    if not choose_on and not report_on:
        if unknown := [label for label in found if label not in USUAL_ROLES]:
            raise InputError(
                f"the splits are {shown}, and a search cannot tell what {quote(unknown[0])} is for. "
                "Say which to use, with --choose-on LABEL and --report-on LABEL"
            )
        return USUAL_ROLES
    if not choose_on or not report_on or set(choose_on) & set(report_on):
        raise InputError("give both --choose-on and --report-on, with no label in both")
    for label in choose_on + report_on:
        if label not in found:
            raise InputError(f"no row has the split {quote(label)}; the splits are {shown}")
    return dict.fromkeys(choose_on, "dev") | dict.fromkeys(report_on, "test")


def _relabelled(prompt: Prompt, roles: dict[str, str]) -> Prompt:
    label = prompt.columns.get("split", "")
    if roles.get(label, label) == label:
        return prompt
    return replace(prompt, columns=prompt.columns | {"split": roles[label], "given_split": label})


def as_dev_and_test(inputs: Inputs, choose_on: Labels, report_on: Labels) -> Inputs:
    """The inputs with their splits named `dev` and `test`, and without the rows of any other."""
    prompts, references = inputs.prompts, inputs.references
    found = list(dict.fromkeys(prompt.columns["split"] for prompt in prompts if "split" in prompt.columns))
    roles = _roles(found, _listed(choose_on), _listed(report_on))
    if all(roles.get(label) == label for label in found):
        note = []
    else:
        dev, test = ([label for label in found if roles.get(label) == role] for role in ("dev", "test"))
        note = [f"The dev prompts are the split {abridge(dev)}, and the test prompts {abridge(test)}."]
    if others := [label for label in found if label not in roles]:
        note.append(f"Left out: the split {abridge(others)}.")
    kept = [_relabelled(prompt, roles) for prompt in prompts if prompt.columns.get("split") not in others]
    if references is not None:
        references = Prompts(
            [_relabelled(reference, roles) for reference in references],
            references.skipped,
            references.reading,
        )
    reading = replace(prompts.reading, notes=prompts.reading.notes + note)
    return replace(inputs, prompts=Prompts(kept, prompts.skipped, reading), references=references)
