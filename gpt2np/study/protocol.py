"""The study's prompts and references, and its run."""

import os
from itertools import permutations, product

from gpt2np.arguments import flag
from gpt2np.audits.run import Audit, AuditSpec
from gpt2np.circuits.reading import BUILT_IN, require_gpt2
from gpt2np.executors.submitting import Elsewhere
from gpt2np.model.gpt2 import GPT2
from gpt2np.prompts.tasks import NEW_NAMES, OLD_NAMES, STUDY_TEMPLATES, Record, ioi_record
from gpt2np.result import Result
from gpt2np.running.spec import Call
from gpt2np.runs.summary import About
from gpt2np.study.published import compare

NAMES = {"old": OLD_NAMES, "new": NEW_NAMES}
TEMPLATES = {"old": (0, 1), "new": (2, 3)}
GROUPS = (("old", "old"), ("new", "old"), ("old", "new"), ("new", "new"))  # names, templates

ABOUT: About = {
    "title": "Study of three heads",
    "task": "how the model names the indirect object of a sentence (the IOI task)",
    "source": '"How trustworthy is a circuit diagram" (2026)',
    "notes": [
        "A group, such as new/old, says which set its names come from, and then its templates. The study "
        "has eight old names and eight new, and two old templates (0 and 1) and two new (2 and 3)."
    ],
    "limits": [
        "A loss without the heads shows that they matter; a gap with them alone shows that they are not "
        "the whole explanation. Neither shows what is missing, or proves a backup circuit.",
        "The mean carries three old names, so it is not 'no information'. The prompts share names and "
        "templates and had been seen before, so the test is exploratory.",
    ],
}


def study_prompts() -> list[Record]:
    """The 256 prompts, in the study's order."""
    records = []
    for age_of_names, age_of_templates in GROUPS:
        names = NAMES[age_of_names]
        for template, io_first, i in product(TEMPLATES[age_of_templates], (False, True), range(len(names))):
            for io, s in permutations((names[i], names[(i + 1) % len(names)])):
                labels = {"template": str(template), "group": f"{age_of_names}/{age_of_templates}"}
                records.append(ioi_record(STUDY_TEMPLATES[template], io, s, io_first) | labels)
    return records


def study_references() -> list[Record]:
    """The 24 references: each template with every ordering of the first three old names."""
    return [
        {"prompt": template.format(first=a, second=b, S=c), "template": str(number)}
        for number, template in enumerate(STUDY_TEMPLATES)
        for a, b, c in permutations(OLD_NAMES[:3])
    ]


def run_study(
    model: GPT2,
    *,
    smoke: bool = False,
    threads: int | None = None,
    executor: Elsewhere | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Result:
    """All 7,936 scored passes and the controls on every prompt; with `smoke`, on the first prompt alone."""
    smoke = flag(smoke, "smoke")
    require_gpt2("the study", model.config)
    prompts = study_prompts()[: 1 if smoke else None]
    spec = AuditSpec(
        prompts,
        BUILT_IN["study"],
        reference=study_references(),
        replace="zero,mean",
        tests="faithfulness,completeness,minimality",
        by="group",
        unit="template",  # there are four, which is too few for intervals. The study gives none either
        threads=threads,
        executor=executor,
        out=out,
        progress=progress,
    )
    job = Audit(model, spec, claim_under="mean")
    recording = job.begin(Call("study", {"smoke": smoke}))
    result = job.run(recording, control_samples=range(len(prompts)), name_missing=False)
    notes = list(ABOUT["notes"])
    if smoke or not model.identity.pinned:
        reason = "a smoke run has one prompt" if smoke else "this is not the pinned GPT-2"
        notes.append(f"Nothing is compared with the published figures, because {reason}.")
        result.summary["published"] = []
    else:
        result.summary["published"] = compare(result.summary)
    result.summary["about"] = {**ABOUT, "notes": notes}
    return recording.finish(result)
