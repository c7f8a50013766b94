"""Writes the PyTorch values that `gpt2np verify` and the torch-free tests compare with."""

import json
from pathlib import Path

import numpy as np
import torch

from verify import gradients
from verify.cases import CIRCUIT, LONG_TEXT, PROMPTS, TEXTS
from verify.hooked import Hooked, minus
from verify.readout import scores

PATH = Path(__file__).parent.parent / "gpt2np" / "verify" / "golden.npz"
SCOPE = "heads,mlps"
COLUMNS = ["logit_answer", "logit_distractor", "p_answer", "logsumexp"]


def tokenised(hooked: Hooked, prompts: list[dict] = PROMPTS) -> list[dict]:
    """The prompts with token ids and positions, found here and not by gpt2np."""
    records = []
    for prompt in prompts:
        ids = hooked.encode(prompt["prompt"])
        answers = [prompt["answer"]] if isinstance(prompt["answer"], str) else prompt["answer"]
        answer_ids, (s,) = (
            [hooked.encode(f" {word}")[0] for word in answers],
            hooked.encode(" " + prompt["distractor"]),
        )
        s1, s2 = (index for index, token in enumerate(ids) if token == s)
        places = {"at_IO": ids.index(answer_ids[0]), "at_S1": s1, "at_S2": s2}
        tokens = {"token_ids": ids, "corrupt_ids": hooked.encode(prompt["corrupt"])}
        records.append(prompt | places | tokens | {"answer_ids": answer_ids, "distractor_ids": [s]})
    return records


def kept_logits(
    hooked: Hooked, prompts: list[dict], circuit: str, scope: str, replace: str
) -> list[torch.Tensor]:
    """Each prompt's END logits with the scope replaced outside the circuit."""
    found, sites = [], {"z", "mlp"}
    for prompt in prompts:
        pool = (
            [prompt] if replace == "resample" else [p for p in prompts if p["template"] == prompt["template"]]
        )
        values = (
            None if replace == "zero" else hooked.mean([{"token_ids": p["corrupt_ids"]} for p in pool], sites)
        )
        masks = minus(hooked.masks(scope, [prompt]), hooked.masks(circuit, [prompt]))
        found.append(hooked.run([prompt["token_ids"]], [(masks, values)])[0][0])
    return found


def golden_values(hooked: Hooked) -> dict[str, np.ndarray]:
    texts = [*TEXTS, hooked.tokenizer.decode(hooked.encode(LONG_TEXT)[:1024])]
    ids, prompts = [hooked.encode(text) for text in texts], tokenised(hooked)
    logits = torch.cat([hooked.run([each])[0] for each in ids]).numpy()
    z = hooked.run([prompts[0]["token_ids"]], record={"z"})[1]
    cases = {
        "texts": texts,
        "ids": ids,
        "prompts": PROMPTS,
        "circuit": CIRCUIT,
        "scope": SCOPE,
        "columns": COLUMNS,
    }
    vocabulary = np.arange(0, logits.shape[1], 50, dtype=np.int32)
    values = {
        "cases": np.array(json.dumps(cases)),
        "vocabulary": vocabulary,
        "logits": logits[:, vocabulary],
        "top1": logits.argmax(axis=1),
        "z": np.stack([z["z", layer][0, -1].numpy() for layer in range(hooked.n_layer)]),
    }
    found = gradients.at_sites(hooked, prompts[0]["token_ids"], gradients.logit_difference(prompts[0]))
    values |= {"gradient of z": found["z"][:, -1], "gradient of embedding": found["embedding"]}
    for replace in ("zero", "mean", "resample"):
        kept = kept_logits(hooked, prompts, CIRCUIT, SCOPE, replace)
        rows = [scores({(): end[None]}, prompt) for end, prompt in zip(kept, prompts, strict=True)]
        values[replace] = np.array([[row[column] for row in rows] for column in COLUMNS])
    return values


def refresh(hooked: Hooked, rewrite: bool) -> float:
    """Write the file if it is missing or `rewrite` is set. Returns how far it is from live values."""
    live = golden_values(hooked)
    if rewrite or not PATH.exists():
        np.savez_compressed(PATH, **live)
    with np.load(PATH) as stored:
        if stored["cases"] != live.pop("cases"):
            return np.inf
        return float(np.max([np.abs(stored[name] - values).max() for name, values in live.items()]))
