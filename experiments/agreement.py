"""Subject-verb agreement across a distracting noun, in model-written prompts that nothing was tuned on."""

import random

import gpt2np

NOUNS = {
    "dev": "author pilot farmer senator teacher officer doctor manager student driver lawyer owner",
    "test": "singer banker soldier nurse writer judge actor builder dancer worker guard customer",
}
LINKS = {
    "dev": ("near", "behind", "next to", "across from", "who met"),
    "test": ("beside", "with", "in front of", "opposite", "who called"),
}
SINGULAR, PLURAL = ["is", "was", "has"], ["are", "were", "have"]


def agreement(samples: int, seed: int) -> list[dict]:
    """The corrupt prompt changes the subject's number. The splits share no noun or template."""
    rng, records = random.Random(seed), []
    for sample in range(samples):
        split = ("dev", "test")[sample % 2]
        link = LINKS[split][sample // 4 % len(LINKS[split])]
        subject, other = rng.sample(NOUNS[split].split(), 2)
        other += rng.choice(["", "s"])
        one, several = (f"The {noun} {link} the {other}" for noun in (subject, f"{subject}s"))
        if sample // 2 % 2:
            record = {"prompt": one, "corrupt": several, "answers": SINGULAR, "wrong_answers": PLURAL}
        else:
            record = {"prompt": several, "corrupt": one, "answers": PLURAL, "wrong_answers": SINGULAR}
        records.append(record | {"template": link, "split": split})
    return records


def task_records(name: str, model: gpt2np.Model, samples: int, seed: int) -> list[dict]:
    """The prompts of this task, or of a built-in one. The seed draws them, as on the command line."""
    if name == "agreement":
        return agreement(samples, seed)
    return gpt2np.task(name, model.tokenizer, samples, seed)
