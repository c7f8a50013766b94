"""What other tools call the ends of an edge. docs/semantics.md says where their meaning differs from ours."""

import functools
import re

POSITIONS = (
    "POSITIONS"  # the position embedding, which some tools take as a sender. It is never replaced here
)

_N, _QKV = "([0-9]{1,4})", "([qkv])"
_HEAD_INDEX = rf"\[:,:,{_N}\]"

# Each row is a pattern and our name for it. Case and spaces do not matter.
_TABLE = (
    ("input", "EMB"),  # EAP-IG
    ("tok_embeds", "EMB"),  # Edge Pruning
    ("residstart", "EMB"),  # auto-circuit
    (r"embed|token_embeds|hook_embed\[:\]|blocks\.0\.hook_resid_pre\[:\]", "EMB"),  # ACDC
    (r"pos_embeds|hook_pos_embed\[:\]", POSITIONS),  # Edge Pruning, ACDC
    (rf"a{_N}\.h?{_N}", r"L\1H\2"),  # all four
    (rf"a{_N}\.h?{_N}[._]{_QKV}", r"L\1H\2.\3"),  # Edge Pruning, auto-circuit, ACDC
    (rf"[al]?{_N}(?:\.?h|\.){_N}<{_QKV}>", r"L\1H\2.\3"),  # EAP-IG
    (rf"m(?:lp)?{_N}", r"MLP\1"),  # all four
    ("resid_post|residend", "LOGITS"),  # Edge Pruning and ACDC; auto-circuit
    # ACDC's full names, which are TransformerLens's hooks.
    (rf"blocks\.{_N}\.attn\.hook_result{_HEAD_INDEX}", r"L\1H\2"),
    (rf"blocks\.{_N}\.(?:attn\.)?hook_{_QKV}(?:_input)?{_HEAD_INDEX}", r"L\1H\3.\2"),
    (rf"blocks\.{_N}\.hook_mlp_(?:in|out)\[:\]", r"MLP\1"),
    (rf"blocks\.{_N}\.hook_resid_post\[:\]", r"LOGITS_AFTER_LAYER_\1"),
)
_NAME_WITH_A_SPACE = re.compile(r"\b(resid(?= (?:start|end)\b)|mlp(?= [0-9]+\b(?!\.))) ", re.IGNORECASE)


@functools.lru_cache(maxsize=8192)
def in_our_spelling(name: str) -> str:
    """A name that is in no row comes back as it was."""
    bare = name.lower().replace(" ", "")
    if bare.startswith("<") and bare.endswith(">"):  # as ACDC writes every name
        bare = bare[1:-1]
    for pattern, ours in _TABLE:
        if found := re.fullmatch(pattern, bare):
            return found.expand(ours)
    return name


def close_up_names(text: str) -> str:
    """auto-circuit's `MLP 0` and `Resid End`, each as one word."""
    return _NAME_WITH_A_SPACE.sub(r"\1", text)
