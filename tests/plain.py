"""GPT-2 as its float64 formula, one prompt at a time: the tests' independent oracle."""

import numpy as np

from tests.tiny import CONFIG, random_tensors

TENSORS = random_tensors()
BY_HEAD = ("q_in", "k_in", "v_in", "q", "k", "v", "pattern", "z")


def gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def plain(tokens, edits=(), tensors=TENSORS, config=CONFIG, rows=-1):
    """Logits, at END unless `rows` says otherwise, and every site's values before edits.

    An edit is (site, layer, token, unit, value). The value may be a function of the one that is there.
    """
    heads, seen = config["n_head"], {}

    def norm(x, name):
        scaled = (x - x.mean(-1, keepdims=True)) / np.sqrt(
            x.var(-1, keepdims=True) + config.get("layer_norm_epsilon", 1e-5)
        )
        return scaled * tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

    def linear(x, name):
        return x @ tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

    def site(name, layer, x):
        units = {"neurons": x.shape[1]}.get(name, heads if name in BY_HEAD else 1)
        seen[name, layer] = x.reshape(len(tokens), units, -1)
        edited = seen[name, layer].copy()
        for *place, token, head, value in edits:
            if place == [name, layer]:
                edited[token, head] = value(edited[token, head]) if callable(value) else value
        return edited.reshape(x.shape)

    def project(letter, n, x):
        """Each head reads a stream of its own."""
        inputs = site(f"{letter}_in", n, np.repeat(x[:, None], heads, axis=1))
        outputs = linear(norm(inputs, f"h.{n}.ln_1"), f"h.{n}.attn.c_attn").reshape(
            len(x), heads, 3, heads, -1
        )
        return site(letter, n, np.einsum("thhd->thd", outputs[:, :, "qkv".index(letter)]))

    x = site("embedding", 0, tensors["wte.weight"][list(tokens)].astype(np.float64))
    x = x + tensors["wpe.weight"][: len(tokens)]
    causal = np.tri(len(tokens), dtype=bool)[:, None]
    for n in range(config["n_layer"]):
        x = site("resid", n, x)
        q, k, v = (project(letter, n, x) for letter in "qkv")
        scores = np.einsum("qhd,khd->qhk", q, k)
        scores /= np.sqrt(q.shape[-1]) if config.get("scale_attn_weights", True) else 1
        scores /= n + 1 if config.get("scale_attn_by_inverse_layer_idx") else 1
        pattern = site("pattern", n, softmax(np.where(causal, scores, -np.inf))) * causal
        z = site("z", n, np.einsum("qhk,khd->qhd", pattern, v).reshape(x.shape))
        x = x + site("attn_out", n, linear(z, f"h.{n}.attn.c_proj"))
        hidden = linear(norm(site("mlp_in", n, x), f"h.{n}.ln_2"), f"h.{n}.mlp.c_fc")
        x = x + site("mlp", n, linear(site("neurons", n, gelu(hidden)), f"h.{n}.mlp.c_proj"))
    x = norm(site("final", config["n_layer"], x), "ln_f")
    return x[rows] @ unembedding(tensors).T, seen


def unembedding(tensors):
    return tensors.get("lm_head.weight", tensors["wte.weight"])


def cells(nodes, prompt):
    return {
        (node.site, node.layer, token, node.head) for node in nodes for token in prompt.span(node.position)
    }


def edits_of(edit, prompt, donor=None, how="replace", array=None):
    """An `Edit`, number by number. It takes a donor's values, or else an array, or else zero.

    The directions of `within` are read from `edit.directions`, where a test has left them as it gave them.
    """

    def entries(nodes):
        return {
            (node.site, node.layer, token, node.head, key): number
            for number, node in enumerate(nodes)
            for token in prompt.span(node.position)
            for key in (prompt.span(node.keys) if node.site == "pattern" else [None])
            if key is None or key <= token
        }

    def change(site, layer, token, unit, key, number):
        def changed(old):
            new, there = old.copy(), slice(None) if key is None else key
            given = 0 if array is None else array(number)
            if donor is not None:
                given = donor[site, layer][token, unit, there]
            if how == "project_out":
                return old - given * (old @ given) / (given @ given)
            if hasattr(edit, "directions"):  # the point of their span that is nearest to the change
                span = np.atleast_2d(edit.directions(number)).T
                return old + span @ np.linalg.lstsq(span, given - old)[0]
            new[there] = given + (old[there] if how == "add" else 0)
            return new

        return site, layer, token, unit, changed

    spared = entries(edit.spare)
    return [change(*entry, number) for entry, number in entries(edit.nodes).items() if entry not in spared]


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
