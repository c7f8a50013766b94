"""What a run's names mean, for a reader who meets them here: ablations, parts of the model and positions."""

import re

from gpt2np.prompts.positions import NAME
from gpt2np.runs.data import Record, ResultData

_ABLATIONS = {
    "zero": "0",
    "mean": "its mean over reference prompts",
    "resample": "its value on the corrupt prompt",
}
# A name is explained if the pattern beside it occurs in the run's circuit, scopes or receivers.
_PARTS = {
    r"": "L2H1 means layer 2, head 1, counted from 0.",
    r"\.n[0-9]|neurons": "MLP2.n7 is neuron 7 of layer 2's MLP.",
    r"\bresid\b|RESID[0-9]": "RESID2 is the residual stream as it enters layer 2.",
    r"ATTN": "ATTN2 is the output of all of layer 2's attention.",
    r"^(?!.*(->|edges)).*\.[qkv]\b": "L2H1.q is that head's query, .k its key and .v its value.",
    r"\.pattern": "L2H1.pattern.3 is its attention to token 3; the other weights are not renormalised.",
    r"->|edges": (
        "L2H1->L3H0.q is the edge from L2H1 into the query of L3H0. A connected edge lies on a path from "
        "EMB, the token embedding, to LOGITS."
    ),
}
_POINT = re.compile(rf"(?:@|\.\.|\.pattern\.)({NAME})([+-][0-9]+)?")
_FIXED = {"END": "the prompt's last token", "BOS": "the token put before the prompt"}
_MENTIONS = {
    "IO": ("answer_ids", "the mention of the answer (the indirect object)"),
    "S1": ("distractor_ids", "the first mention of the distractor (the subject)"),
    "S2": ("distractor_ids", "the second mention of the distractor (the subject)"),
}


def scope_text(result: ResultData, name: str) -> str:
    """A long scope is named after the file in the run's folder that lists it."""
    return result.extras.get(name, name)


def _meaning(result: ResultData, prompt: Record, name: str) -> str:
    if name in _FIXED:
        return _FIXED[name]
    token = result.tokens[prompt["token_ids"][prompt["bos"] + prompt[f"at_{name}"]]]
    side, words = _MENTIONS.get(name, ("", ""))
    named = [result.tokens[each].strip() for each in prompt.get(side, []) if isinstance(each, int)]
    if token.strip() not in named:  # a file may use these names for something else
        words = "a token that each prompt names"
    return f"{words}, {token.strip() or token!r} in the first prompt"


def _positions(result: ResultData, used: str) -> list[str]:
    used += "".join(f" @{name}" for column in result.summary.get("columns", ()) for name in column["names"])
    first, parts = result.prompts[0], {}
    for name, offset in _POINT.findall(used):
        if name in _FIXED or f"at_{name}" in first:
            parts[name] = _meaning(result, first, name)
            if offset:
                steps = "the token" if abs(int(offset)) == 1 else f"{abs(int(offset))} tokens"
                parts[name + offset] = f"{steps} {'after' if int(offset) > 0 else 'before'} {name}"
    meanings = "; ".join(f"{name} is {meaning}" for name, meaning in parts.items())
    return [f"A position follows the @: {meanings}."] if parts else []


def _ablations(result: ResultData) -> list[str]:
    if result.settings.get("restore"):  # nothing is ablated: clean values are put into the corrupt run
        return []
    meanings = [
        f"{name} ablation {'by' if index else 'replaces an activation by'} {_ABLATIONS[name]}"
        for index, name in enumerate(result.settings["replacements"])
    ]
    return [f"{'; '.join(meanings)}.".capitalize()] if meanings else []


def glossary(result: ResultData) -> list[str]:
    """Paragraphs that explain the names which this run's findings use."""
    scopes = [scope_text(result, name) for name in result.settings["scopes"]]
    used = " ".join(" ".join([result.circuit or "", *scopes, result.settings.get("to") or ""]).split())
    parts = [meaning for pattern, meaning in _PARTS.items() if re.search(pattern, used)]
    notes = result.summary["about"]["notes"] if "about" in result.summary else []
    return [" ".join([*_ablations(result), *parts, *_positions(result, used)]), *notes]
