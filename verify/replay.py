"""Run a folder's passes again on Transformers, from its recorded prompts and settings alone."""

import csv
import functools
import hashlib
import json
import random
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm
from transformers import AutoConfig
from transformers.utils import cached_file

from verify.batches import Batch, EdgeBatch
from verify.edges import EdgeModel, curve_circuits, is_about_edges
from verify.estimates import prompt_estimates
from verify.hooked import Hooked, Tensors, as_corrupt, by_length
from verify.outcomes import TIMES_FLOAT32
from verify.readout import Suffix, answer_lead, continued, loss, scores, suffixes

TOLERANCES = {
    "logits": 1e-3,
    "probabilities": 1e-4,
    "kl": 1e-3,
    "loss": 1e-3,
    "means": 1e-3,
    "direct attribution": 1e-3,
    "estimates": 1e-3,
}


@dataclass
class Replayed:
    passes: int = 0
    other_token_ids: int = 0
    differences: dict[str, list[np.ndarray]] = field(default_factory=dict)  # Transformers' less the saved
    behind: list[float] = field(default_factory=list)  # how far each saved top token is from being the top
    in_float32: dict[str, float] = field(default_factory=dict)  # Transformers' own distance from float64

    def note(self, what: str, difference: float | np.ndarray) -> None:
        self.differences.setdefault(what, []).append(np.ravel(difference))

    def allow_for(self, single: Replayed) -> None:
        """Take in the same replay in float32."""
        for what, found in self.differences.items():
            self.in_float32[what] = float(
                np.abs(np.concatenate(found) - np.concatenate(single.differences[what])).max()
            )

    def allowed(self, what: str) -> float:
        return max(TOLERANCES[what], TIMES_FLOAT32 * self.in_float32.get(what, 0))

    @property
    def largest(self) -> dict[str, float]:
        return {what: float(np.abs(np.concatenate(found)).max()) for what, found in self.differences.items()}

    @property
    def top1(self) -> dict[str, int]:
        equal, close = (sum(each <= most for each in self.behind) for most in (0, self.allowed("logits")))
        return {"equal": equal, "near-ties": close - equal, "different": len(self.behind) - close}

    @property
    def agrees(self) -> bool:
        close = all(difference <= self.allowed(what) for what, difference in self.largest.items())
        return close and self.passes > 0 and not self.top1["different"] and not self.other_token_ids

    def __str__(self) -> str:
        parts = [f"{self.passes:,} passes"]
        parts += ["top-1: " + ", ".join(f"{count:,} {name}" for name, count in self.top1.items())] * any(
            self.top1.values()
        )
        parts += [
            "largest difference: " + ", ".join(f"{what} {size:.1e}" for what, size in self.largest.items())
        ]
        if self.in_float32:
            parts.append(
                "in float32: " + ", ".join(f"{what} {size:.1e}" for what, size in self.in_float32.items())
            )
        return "; ".join(
            parts + [f"{self.other_token_ids} texts have other token ids"] * bool(self.other_token_ids)
        )


def _lines(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []


def _rows(path: Path) -> list[dict]:
    if not path.exists():
        return []
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def recorded_model(folder: Path, given: str | None) -> tuple[str, str | None]:
    """The name and revision of the run's own model, held to the recorded hashes."""
    recorded = json.loads((folder / "run.json").read_bytes())["model"]
    if not given and not recorded["revision"]:
        raise ValueError(f"the run used a folder named {recorded['name']!r}; give it with --model")
    name, revision = given or recorded["name"], recorded["revision"]
    for file, sha256 in recorded["sha256"].items():
        with open(cached_file(name, file, revision=revision), "rb") as content:
            if hashlib.file_digest(content, "sha256").hexdigest() != sha256:
                raise ValueError(f"{file} of {name} is not the file that the run used")
    return name, revision


def replay_folder(folder: Path, model: str | None, sample: int | None, seed: int) -> Replay:
    """GPT-2's family is replayed in float32, and the others in float64, since Pythia magnifies rounding."""
    location = recorded_model(folder, model)
    if AutoConfig.from_pretrained(location[0], revision=location[1]).model_type == "gpt2":
        replay = Replay(folder, Hooked(*location))
        replay.run(sample, seed, progress=True)
    else:
        replay = Replay(folder, Hooked(*location, torch.float64))
        replay.run_allowing_for_rounding(lambda: Hooked(*location), sample, seed, progress=True)
    return replay


class Replay:
    def __init__(self, folder: Path, hooked: Hooked) -> None:
        self.folder, self.hooked, self.found = folder, hooked, Replayed()
        self.info, self.summary = (
            json.loads((folder / name).read_bytes()) for name in ("run.json", "summary.json")
        )
        self.settings = self.info["settings"]
        self.prompts, self.references = _lines(folder / "prompts.jsonl"), _lines(folder / "references.jsonl")
        self.circuits = {"": " ".join(entry["node"] for entry in self.summary["circuit"])} | self.summary.get(
            "circuits", {}
        )
        scopes = self.settings["scopes"]
        if is_about_edges(scopes[0]):
            self.edges, self.batch_type, self.sites = EdgeModel(hooked), EdgeBatch, {"embedding", "z", "mlp"}
        else:
            self.batch_type = Batch
            self.sites = {site for scope in scopes for site, _ in hooked.masks(scope, self.prompts[:1])}
        if self.info["kind"] == "curve":
            self.circuits = curve_circuits(folder, scopes[0], self.summary, self.edges)
        if "edge_sets" in self.summary:
            lines = (folder / "circuit.txt").read_text("utf-8").splitlines()
            members = (line for line in lines if "->" in line and not line.startswith(("#", "scope: ")))
            self.circuits[""] = " ".join(line.rpartition(": ")[2] for line in members)
            self.circuits |= {
                name: self.edges.unpacked(bits) for name, bits in self.summary["edge_sets"].items()
            }
        self.mean = functools.lru_cache(maxsize=64)(self._mean)
        pairs = {tuple(prompt.get("corrupt_ids", ())) for prompt in self.prompts}
        self.references_are_pairs = all(tuple(each["token_ids"]) in pairs for each in self.references)
        self.pooled_by_length: dict[str | None, bool] = {}

    def spelt(self, label: str) -> str:
        """The edges that a label stands for. Those that are too many to spell in a row go by a name."""
        if label.endswith(".txt"):
            return (self.folder / label).read_text()
        named = self.summary.get("edge_sets", ())
        return " ".join(self.circuits[word] if word in named else word for word in label.split())

    def batches_of(self, samples: list[int]) -> dict[Suffix, Batch]:
        return {
            suffix: self.batch_type(self, samples, suffix) for suffix in suffixes(self.prompts[samples[0]])
        }

    def pool(self, sample: int) -> tuple[int, ...]:
        if self.info["kind"] == "search":  # it withholds some references from dev prompts
            return next(
                tuple(pool["references"]) for pool in self.summary["pools"] if sample in pool["samples"]
            )

        def kin(prompt: dict) -> list[int]:
            kind = prompt.get("template"), prompt["bos"]
            return [
                i for i, each in enumerate(self.references) if (each.get("template"), each["bos"]) == kind
            ]

        def as_long(prompt: dict) -> list[int]:
            return [
                i for i in kin(prompt) if len(self.references[i]["token_ids"]) == len(prompt["token_ids"])
            ]

        def fits_by_length(prompt: dict) -> bool:
            ids = prompt["token_ids"]
            if self.references_are_pairs and len(prompt.get("corrupt_ids", ids)) != len(ids):
                return False
            return any(self.references[i]["token_ids"] != ids for i in as_long(prompt))

        prompt = self.prompts[sample]
        if (template := prompt.get("template")) not in self.pooled_by_length:
            alike = (each for each in self.prompts if each.get("template") == template)
            self.pooled_by_length[template] = all(map(fits_by_length, alike))
        return tuple(as_long(prompt) if self.pooled_by_length[template] else kin(prompt))

    def _mean(self, pool: tuple[int, ...], length: int, suffix: Suffix = ()) -> Tensors:
        return self.hooked.mean([continued(self.references[i], suffix) for i in pool], self.sites, length)

    def batches(self, samples: list[int]) -> list[list[int]]:
        """A prompt with a long answer, or a pair of another length, runs alone."""

        def is_plain(prompt: dict) -> bool:
            ids = prompt["token_ids"]
            return suffixes(prompt) == [()] and len(prompt.get("corrupt_ids", ids)) == len(ids)

        plain = [sample for sample in samples if is_plain(self.prompts[sample])]
        together = [[plain[i] for i in batch] for batch in by_length([self.prompts[i] for i in plain])]
        return together + [[sample] for sample in sorted(set(samples) - set(plain))]

    def replay_batch(self, samples: list[int], conditions: dict[tuple, dict[int, dict]], bar: tqdm) -> None:
        """`conditions` maps labels to their saved rows, by sample."""
        batches = self.batches_of(samples)
        for label, saved in conditions.items():
            if not (chosen := [place for place, sample in enumerate(samples) if sample in saved]):
                continue
            logits = {suffix: batch.logits(label, chosen) for suffix, batch in batches.items()}
            for index, place in enumerate(chosen):
                row, prompt = saved[samples[place]], self.prompts[samples[place]]
                full = batches[()].unedited("token_ids")[0][place] if "kl" in row else None
                self.compare(row, {suffix: each[index] for suffix, each in logits.items()}, prompt, full)
            bar.update(len(chosen))

    def compare(
        self, row: dict, passes: dict[Suffix, torch.Tensor], prompt: dict, full: torch.Tensor | None
    ) -> None:
        self.found.passes += 1
        logits = passes[()][-1]
        for column, value in scores(passes, prompt).items():
            if column in row:
                self.found.note(
                    "probabilities" if column.startswith("p_") else "logits", value - float(row[column])
                )
        if "top1" in row:
            behind = float(logits.max() - logits[int(row["top1"])])
            if "top1_answer" in row:
                lead = answer_lead(passes, prompt)
                behind = max(behind, -lead if float(row["top1_answer"]) else lead)
            self.found.behind.append(behind)
        if "loss" in row:
            ids = prompt["corrupt_ids" if row["system"] == "corrupt" else "token_ids"]
            self.found.note("loss", loss(passes[()], ids) - float(row["loss"]))
        if full is not None:
            log_p, log_q = full.double().log_softmax(0), logits.double().log_softmax(0)
            self.found.note("kl", float((log_p.exp() * (log_p - log_q)).sum()) - float(row["kl"]))

    def compare_token_ids(self) -> None:
        """Only text has tokens to compare: ids that were given may be any that spell it."""
        bos = self.hooked.tokenizer.bos_token or self.hooked.tokenizer.eos_token
        for key, records in (("reading", self.prompts), ("reference_reading", self.references)):
            reading = self.info["input"].get(key) or self.info["input"].get("reading")
            if reading and not reading["format"] and not reading["columns"]:
                continue  # tokenised before the run
            if reading and {"token_ids", "corrupt_ids"} & reading["columns"].keys():
                continue
            for text, ids in (("prompt", "token_ids"), ("corrupt", "corrupt_ids")):
                for record in (record for record in records if text in record):
                    theirs = self.hooked.encode(bos * record["bos"] + record[text])
                    self.found.other_token_ids += theirs != record[ids]

    def run(self, sample: int | None = None, seed: int = 0, progress: bool = False) -> Replayed:
        self.compare_token_ids()
        tables = self.info.get("tables", ("scores", "random", "curve"))
        rows = [row for name in tables for row in _rows(self.folder / f"{name}.csv") if "system" in row]
        if sample is not None and sample < len(rows):
            rows = random.Random(seed).sample(rows, sample)
        conditions: dict[tuple, dict[int, dict]] = defaultdict(dict)
        for row in rows:
            labels = row["scope"], row["replace"], row["system"], row["knockout"], row.get("circuit", "")
            conditions[labels][int(row["sample"])] = row
        samples = sorted({int(row["sample"]) for row in rows})
        with tqdm(total=len(rows), unit=" passes", disable=None if progress else True) as bar:
            for batch in self.batches(samples):
                self.replay_batch(batch, conditions, bar)

        if (self.folder / "means.npz").exists():
            for site, saved in np.load(self.folder / "means.npz").items():
                if site == "allow_pickle":  # in format 1, when written under NumPy 2.0 or 2.1
                    continue
                for pool, layers in zip(self.summary["pools"], saved, strict=False):
                    mean = self.mean(self.pool(pool["samples"][0]), pool["tokens"])
                    theirs = np.stack(
                        [mean[site, layer][-1].flatten().numpy() for layer in range(len(layers))]
                    )
                    self.found.note("means", theirs - layers)
        direct = functools.cache(self.direct)
        for row in _rows(self.folder / "direct.csv"):
            if int(row["sample"]) in samples:
                for column in sorted(row.keys() & {"logit_diff", "change"}):
                    theirs = direct(int(row["sample"]))[column][row["part"]]
                    self.found.note("direct attribution", theirs - float(row[column]))
        if "sweep" in self.summary and self.settings.get("method", "exact") != "exact":
            self.compare_estimates()
        return self.found

    def run_allowing_for_rounding(
        self, single: Callable[[], Hooked], sample: int | None, seed: int = 0, progress: bool = False
    ) -> Replayed:
        """For a replay in float64. If it disagrees, one in float32 shows how far off rounding can be."""
        if not self.run(sample, seed, progress).agrees:
            self.found.allow_for(Replay(self.folder, single()).run(sample, seed, progress))
        return self.found

    def compare_estimates(self) -> None:
        """Each is a mean, so this takes every prompt, whatever the sample."""
        records, groups = self.summary["sweep"], self.summary.get("groups")
        members = [set(group["samples"]) for group in groups or ()]
        totals, counts = np.zeros(len(records)), np.zeros(len(records))
        for sample in range(len(self.prompts)):
            mine = [
                i for i, each in enumerate(records) if "group" not in each or sample in members[each["group"]]
            ]
            names = [records[i]["node"] for i in mine]
            totals[mine] += list(prompt_estimates(self.batches_of([sample]), self.settings, names))
            counts[mine] += 1
        self.found.note("estimates", totals / counts - [record["effect"] for record in records])

    def direct(self, sample: int) -> dict[str, dict[str, float]]:
        """The columns of direct.csv, by part."""
        hooked, prompt, sites = self.hooked, self.prompts[sample], {"z", "mlp"}
        base, (replace,) = prompt, self.settings["replacements"]
        if self.settings["restore"]:
            base, new = as_corrupt(prompt), hooked.run([prompt["token_ids"]], record=sites)[1]
        elif replace == "resample":
            new = hooked.run([prompt["corrupt_ids"]], record=sites)[1]
        elif replace == "mean":
            mean = hooked.mean([self.references[i] for i in self.pool(sample)], sites)
            new = {key: values[None] for key, values in mean.items()}
        else:
            new = {key: 0 * z for key, z in hooked.run([prompt["token_ids"]], record=sites)[1].items()}
        before, after = hooked.direct(base), hooked.direct(base, new)
        return {"logit_diff": hooked.direct(prompt), "change": {p: after[p] - before[p] for p in before}}
