"""The same passes in TransformerLens and in Transformers. Runs in the peers' environment."""

import json
import sys

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from benchmarks.measure import TOLERANCE, sgemm_rate, timed
from benchmarks.tuned import tuned_study
from benchmarks.workloads import WORKLOADS

BATCH = 64
AFTER_HEADS = ("attn.c_proj", "attention.dense", "self_attn.o_proj")  # in GPT-2, GPT-NeoX and Llama
STUDY_SHARE = [16]  # of the study's 31 conditions, the hooked peers run this one


class Transformers:
    def __init__(self, name: str, dtype: torch.dtype = torch.float32) -> None:
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype).eval()
        self.after_heads = [part for name, part in self.model.named_modules() if name.endswith(AFTER_HEADS)]
        self.n_layer, self.n_head = len(self.after_heads), self.model.config.num_attention_heads

    def run(self, ids: torch.Tensor, hooks: dict, ends: torch.Tensor | None) -> torch.Tensor | None:
        """END logits, with a function of z hooked into some layers."""

        def on_input(hook):
            return lambda _, args: hook(args[0].unflatten(-1, (self.n_head, -1))).flatten(-2)

        handles = [
            self.after_heads[layer].register_forward_pre_hook(on_input(hook)) for layer, hook in hooks.items()
        ]
        hidden = self.model.base_model(ids, use_cache=False).last_hidden_state
        for handle in handles:
            handle.remove()
        return (
            None if ends is None else self.model.get_output_embeddings()(hidden[torch.arange(len(ids)), ends])
        )


class Lens:
    def __init__(self, name: str) -> None:
        from transformer_lens.model_bridge import TransformerBridge

        self.model = TransformerBridge.boot_transformers(name, device="cpu")
        self.n_layer = self.model.cfg.n_layers

    def run(self, ids: torch.Tensor, hooks: dict, ends: torch.Tensor | None) -> torch.Tensor | None:
        named = [(f"blocks.{layer}.attn.hook_z", lambda z, hook, f=f: f(z)) for layer, f in hooks.items()]
        logits = self.model.run_with_hooks(
            ids, fwd_hooks=named, return_type=None if ends is None else "logits"
        )
        return None if ends is None else logits[torch.arange(len(ids)), ends]


def all_z(peer, ids: torch.Tensor) -> torch.Tensor:
    """[layer, prompt, token, head, d_head]"""
    seen = []
    peer.run(ids, dict.fromkeys(range(peer.n_layer), lambda z: seen.append(z) or z), None)
    return torch.stack(seen)


def sources(peer, work: dict) -> dict[str, torch.Tensor]:
    found, ids = {}, torch.from_numpy(work["ids"])
    if "resample" in work["replace"]:
        found["resample"] = all_z(peer, torch.from_numpy(work["corrupt_ids"]))
    if "mean" in work["replace"]:
        means = [
            all_z(peer, torch.from_numpy(work[f"references{n}"])).mean(1)
            for n in range(work["pool"].max() + 1)
        ]
        found["mean"] = torch.stack(
            [torch.nn.functional.pad(m, (0, 0, 0, 0, 0, ids.shape[1] - m.shape[1])) for m in means], 1
        )
    if work["paths"]:
        found["clean"] = all_z(peer, ids)
    return found


def hooked_passes(peer, work: dict, donors: dict, batch: int, vocabulary: bool) -> np.ndarray:
    """One batched, hooked pass per condition. Prompts are sorted by length, to keep padding down."""
    values = np.zeros(work["expected"].shape)
    order = np.argsort(work["lengths"], kind="stable")
    for condition, (masks, replace) in enumerate(zip(work["masks"], work["replace"], strict=True)):
        for rows in np.array_split(order, -(-len(order) // batch)):
            width, hooks = work["lengths"][rows].max(), {}
            for layer, mask in enumerate(torch.from_numpy(masks[:, rows, :width, :, None])):
                if mask.any() or (work["paths"] and masks[:layer].any()):
                    new = (
                        0.0
                        if replace == "zero"
                        else donors[replace][layer, work["pool"][rows] if replace == "mean" else rows, :width]
                    )
                    held = donors["clean"][layer, rows, :width] if work["paths"] else None
                    hooks[layer] = lambda z, mask=mask, new=new, held=held: torch.where(
                        mask, new, z if held is None else held
                    )
            logits = peer.run(
                torch.from_numpy(work["ids"][rows, :width]),
                hooks,
                torch.from_numpy(work["lengths"][rows] - 1),
            )
            if vocabulary:
                logits.argmax(1), logits.logsumexp(1)
            pair = logits.gather(1, torch.from_numpy(work["answers"][rows]))
            values[condition, rows] = pair[:, 0] - pair[:, 1]
    return values


@torch.inference_mode()
def main(kind: str, name: str, file: str, repeats: str) -> None:
    workload, work = WORKLOADS[name], dict(np.load(file))
    peer = (Lens if kind == "lens" else Transformers)(workload.model)
    setup, scale = 0.0, 1.0
    peer.run(torch.tensor([[1, 2, 3]]), {}, torch.tensor([2]))
    if kind == "plain":
        ids = torch.from_numpy(work["ids"])
        seconds, logits = timed(
            lambda: peer.model(ids, use_cache=False, logits_to_keep=1).logits,
            int(repeats) * workload.extra_repeats,
        )
        values = logits[:, 0, ::50].numpy()
    else:
        (setup,), donors = timed(lambda: sources(peer, work), 1)
        if kind == "tuned":
            seconds, values = timed(lambda: tuned_study(peer.model, work, donors["mean"]), int(repeats))
        else:
            if name == "study":
                work |= {key: work[key][STUDY_SHARE] for key in ("masks", "replace", "expected")}
            batch, vocabulary = BATCH, name in ("study", "completeness")
            seconds, values = timed(
                lambda: hooked_passes(peer, work, donors, batch, vocabulary), int(repeats)
            )
            scale = work["total"] / values.size
    found = {
        "seconds": [setup + each * scale for each in seconds],
        "error": float(np.abs(values - work["expected"]).max()),
        "rate": sgemm_rate(torch.from_numpy),
    }
    if kind == "lens" and found["error"] > TOLERANCE:  # Pythia magnifies rounding, so float64 must judge
        judge = Transformers(workload.model, torch.float64)
        exact = hooked_passes(judge, work, sources(judge, work), BATCH, vocabulary=False)
        found["from float64"] = [float(np.abs(each - exact).max()) for each in (work["expected"], values)]
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
