"""GPT-2 as its float64 formula, one prompt at a time: the tests' independent oracle."""

import numpy as np

from tests.tiny import CONFIG, random_tensors

TENSORS = random_tensors()


def gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def plain(tokens, edits=(), tensors=TENSORS, config=CONFIG):
    """END logits, and every site's values before edits. An edit is (site, layer, token, head, value)."""
    heads, seen = config["n_head"], {}

    def norm(x, name):
        scaled = (x - x.mean(-1, keepdims=True)) / np.sqrt(
            x.var(-1, keepdims=True) + config.get("layer_norm_epsilon", 1e-5)
        )
        return scaled * tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

    def linear(x, name):
        return x @ tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

    def site(name, layer, x):
        seen[name, layer] = x.reshape(len(tokens), heads if name in "qkvz" else 1, -1)
        edited = seen[name, layer].copy()
        for *place, token, head, value in edits:
            if place == [name, layer]:
                edited[token, head] = value
        return edited if name in "qkv" else edited.reshape(len(tokens), -1)

    x = tensors["wte.weight"][list(tokens)].astype(np.float64) + tensors["wpe.weight"][: len(tokens)]
    for n in range(config["n_layer"]):
        x = site("resid", n, x)
        parts = np.split(linear(norm(x, f"h.{n}.ln_1"), f"h.{n}.attn.c_attn"), 3, axis=1)
        q, k, v = (site(name, n, part) for name, part in zip("qkv", parts, strict=True))
        scores = np.einsum("qhd,khd->qhk", q, k)
        scores /= np.sqrt(q.shape[-1]) if config.get("scale_attn_weights", True) else 1
        scores /= n + 1 if config.get("scale_attn_by_inverse_layer_idx") else 1
        seen["pattern", n] = softmax(np.where(np.tri(len(tokens), dtype=bool)[:, None], scores, -np.inf))
        z = site("z", n, np.einsum("qhk,khd->qhd", seen["pattern", n], v))
        x = x + site("attn_out", n, linear(z, f"h.{n}.attn.c_proj"))
        x = x + site(
            "mlp", n, linear(gelu(linear(norm(x, f"h.{n}.ln_2"), f"h.{n}.mlp.c_fc")), f"h.{n}.mlp.c_proj")
        )
    return tensors.get("lm_head.weight", tensors["wte.weight"]) @ norm(x[-1], "ln_f"), seen


def cells(nodes, prompt):
    return {
        (node.site, node.layer, token, node.head) for node in nodes for token in prompt.span(node.position)
    }


def replaced(places, donor=None):
    """Edits that put a donor's values, or zero, into some cells."""
    return [
        (site, n, token, head, 0 if donor is None else donor[site, n][token, head])
        for site, n, token, head in places
    ]


def mean_donor(prompt, prompts):
    pool = [
        p
        for p in prompts
        if (p.columns.get("template"), len(p.tokens)) == (prompt.columns.get("template"), len(prompt.tokens))
    ]
    runs = [plain(p.corrupt_tokens)[1] for p in pool]
    return {key: np.mean([run[key] for run in runs], axis=0) for key in runs[0]}


def logit_diff(logits, prompt):
    return logits[list(prompt.answers)].mean() - logits[list(prompt.distractors)].mean()
