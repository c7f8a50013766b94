"""Further files of prompts in one audit, which show whether a claim survives rewording or another task."""

import dataclasses
import os
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpt2np.errors import InputError
from gpt2np.prompts.reading import PromptSource
from gpt2np.running.faithfulness import faithfulness, systems
from gpt2np.running.groups import Group
from gpt2np.running.inputs import Inputs
from gpt2np.running.passes import Passes, Trial
from gpt2np.running.progress import Progress
from gpt2np.runs.intervals import FILE
from gpt2np.runs.summary import Faithfulness

MOST_FILES = 20

PromptSources = PromptSource | Sequence[PromptSource]


def each_source(prompts: Any) -> list[PromptSource]:
    """A list of records is one source. A list of paths, or of lists of records, is several."""
    is_list = isinstance(prompts, list | tuple) and len(prompts) > 0
    if not (is_list and all(isinstance(each, str | os.PathLike | list) for each in prompts)):
        return [prompts]
    if len(prompts) > MOST_FILES:
        raise InputError(f"an audit takes at most {MOST_FILES} files of prompts, not {len(prompts):,}")
    return list(prompts)


def file_names(inputs: Sequence[Inputs]) -> list[str]:
    """All different, though files in two folders may have one name."""
    names, seen = [], Counter[str]()
    for number, each in enumerate(inputs, 1):
        name = each.file or f"prompts {number}"
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names


class OtherFile:
    """It is tested for faithfulness, in the claim's scope and under the claim's replacement."""

    def __init__(self, inputs: Inputs, first: Inputs, trial: Trial, progress: Progress) -> None:
        self.inputs, self.trial = dataclasses.replace(inputs, workers=first.workers), trial
        self.passes = Passes(self.inputs.scorer(progress))
        self.passes.scorer.prepare([trial.replace])

    def run(self) -> None:
        self.passes.run(systems(self.trial, self.inputs.paired).values())


def file_record(passes: Passes, trial: Trial, name: str, paired: bool) -> Faithfulness:
    return faithfulness(passes, trial, Group(FILE, name, np.arange(len(passes.scorer.prompts))), paired)
