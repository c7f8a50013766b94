"""What a circuit lacks: the parts outside it that the model relies on, under the knockout where it fails."""

import numpy as np

from gpt2np.audits.guide import Guide
from gpt2np.engine.edits import Condition, Edit
from gpt2np.parts.members import Subset
from gpt2np.running.passes import Named, Passes, Trial
from gpt2np.runs.summary import Missing, MissingPart
from gpt2np.runs.table import Label

PARTS_NAMED = 3


def find_missing(passes: Passes, guide: Guide, trial: Trial, knockout: Subset) -> tuple[Missing, list[Label]]:
    """A gradient picks the parts, and each is then patched on every prompt.

    Returns their rows' labels too.
    """
    outside, (label, model) = trial.members.outside(trial.replaced), trial.full(knockout)
    wanted: list[Named] = []
    parts: list[MissingPart] = []
    if len(outside):
        # KL is at its least in the unedited model, so its gradient there is zero. The circuit's is not.
        is_flat = not knockout and passes.metric.column == "kl"
        sizes = np.abs(
            guide.effects(outside.parts, trial.replace, [trial.kept()[1] if is_flat else model])[0]
        )
        for number in np.argsort(-sizes, kind="stable")[:PARTS_NAMED].tolist():
            if sizes[number]:
                part = frozenset([number])
                both = f"{label.knockout} {outside.name(part)}".strip()
                condition = Condition(*model.edits, Edit(outside.take(part), trial.replace))
                wanted.append((Label(trial.scope.name, trial.replace, "full", both), condition))
                parts.append({"part": outside.name(part), "knockout": both})
    passes.run(wanted)
    return {**trial.heading, "knockout": label.knockout, "parts": parts}, [label for label, _ in wanted]
