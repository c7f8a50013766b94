"""What the names of nodes and positions mean, for a reader who meets them here."""

import re

from gpt2np.prompts.positions import NAME
from gpt2np.runs.data import Record, ResultData

_POINT = re.compile(rf"(?:@|\.\.|\.pattern\.)({NAME})([+-][0-9]+)?")
_FIXED = {"END": "the prompt's last token", "BOS": "the token put before the prompt"}
_MENTIONS = {
    "IO": ("answer_ids", "the mention of the answer (the indirect object)"),
    "S1": ("distractor_ids", "the first mention of the distractor (the subject)"),
    "S2": ("distractor_ids", "the second mention of the distractor (the subject)"),
}


def _meaning(result: ResultData, prompt: Record, name: str) -> str:
    if name in _FIXED:
        return _FIXED[name]
    token = result.tokens[prompt["token_ids"][prompt["bos"] + prompt[f"at_{name}"]]]
    side, words = _MENTIONS.get(name, ("", ""))
    named = [result.tokens[each].strip() for each in prompt.get(side, []) if isinstance(each, int)]
    if token.strip() not in named:  # a file may use these names for something else
        words = "a token that each prompt names"
    return f"{words}, {token.strip() or token!r} in the first prompt"


def position_key(result: ResultData) -> list[str]:
    """How a head is spelt, and each named position that the run uses."""
    used = " ".join([result.circuit or "", *result.settings["scopes"], result.settings.get("to") or ""])
    used += "".join(f" @{name}" for column in result.summary.get("columns", ()) for name in column["names"])
    first, parts = result.prompts[0], {}
    for name, offset in _POINT.findall(used):
        if name in _FIXED or f"at_{name}" in first:
            parts[name] = _meaning(result, first, name)
            if offset:
                steps = "the token" if abs(int(offset)) == 1 else f"{abs(int(offset))} tokens"
                parts[name + offset] = f"{steps} {'after' if int(offset) > 0 else 'before'} {name}"
    heads = "L2H1 means layer 2, head 1, counted from 0."
    if ".pattern" in used:
        heads += " L2H1.pattern.3 is its attention to token 3; the other weights are not renormalised."
    if not parts:
        return [heads]
    meanings = "; ".join(f"{name} is {meaning}" for name, meaning in parts.items())
    return [f"{heads} A position follows the @: {meanings}."]
