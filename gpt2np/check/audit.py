"""An audit's figures, derived again."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from gpt2np.check.arithmetic import mean, mean_size, minus, share, spread
from gpt2np.check.claims import SavedCircuit, Trial, saved_circuit
from gpt2np.check.conclusions import judged_on_file
from gpt2np.check.derivation import Rows
from gpt2np.check.rows import prompt_faults, score_faults
from gpt2np.runs.data import Record
from gpt2np.runs.table import Label


def faithfulness(rows: Rows, with_corrupt: bool = True) -> Iterator[Record]:
    columns = list(rows.settings["by"])
    if "template" not in columns and any(record["by"] == "template" for record in rows.saved["faithfulness"]):
        columns.append("template")
    for trial, (heading, samples) in product(rows.trials, rows.groups(columns)):
        yield _faithfulness(rows, trial, heading, samples, with_corrupt)


def _faithfulness(
    rows: Rows, trial: Trial, heading: Record, samples: Sequence[int], with_corrupt: bool = True
) -> Record:
    labels = {
        "full": rows.label(trial, "full"),
        "circuit": rows.label(trial, "kept"),
        "empty": rows.label(trial, "kept", rows.saved["whole_circuit"]),
        "without_circuit": rows.label(trial, "full", rows.saved["whole_circuit"]),
    }
    if with_corrupt and all("corrupt" in prompt for prompt in rows.result.prompts):
        labels["corrupt"] = rows.label(trial, "corrupt")
    D = {name: rows.D(label, samples) for name, label in labels.items()}
    gaps = minus(D["full"], D["circuit"])
    worst = sorted(range(len(samples)), key=lambda i: -abs(gaps[i]))[:5]
    return {"scope": trial[0], "replace": trial[1], **heading} | {
        "systems": {
            name: {
                "F": mean(D[name]),
                "sd": spread(D[name]),
                "wins": rows.wins(label, samples),
                "top1": rows.top1(label, samples),
            }
            for name, label in labels.items()
        },
        "E": abs(mean(gaps)),
        "R": mean_size(gaps),
        "ratio": None if rows.metric in ("kl", "logprob", "loss") else share(D["circuit"], D["full"]),
        "recovered": share(minus(D["circuit"], D["empty"]), minus(D["full"], D["empty"])),
        "worst": [{"sample": samples[i], "full": D["full"][i], "circuit": D["circuit"][i]} for i in worst],
    }


def by_file(rows: Rows) -> Iterator[Record]:
    """In an audit of several files of prompts, check each file's rows and derive its faithfulness."""
    claim, (first, *others) = rows.settings["claim"], rows.settings["files"]
    each_file = {first: rows}
    for name, own in zip(others, rows.result.on_other_prompts(), strict=True):
        each_file[name] = Rows(own, [], own.summary["metric"])
        each_file[name].faults += [*prompt_faults(own), *score_faults(own)]
    for name, its in each_file.items():
        heading = {"by": "file", "group": name, "prompts": len(its.everyone)}
        yield judged_on_file(
            its, _faithfulness(its, (claim["scope"], claim["replace"]), heading, its.everyone)
        )
        if its is not rows:
            its.confirm({"prompts": len(its.everyone), "name": name})
            rows.faults += [f"{name}: {fault}" for fault in its.faults]


def completeness(rows: Rows, circuit: SavedCircuit) -> Iterator[Record]:
    knockouts = {trial: circuit.knockouts(trial) for trial in rows.tested}
    for trial, (heading, samples) in product(rows.tested, rows.groups(rows.settings["by"])):
        tried, records = knockouts[trial], []
        for knockout, how in tried.items():
            record: Record = {"knockout": knockout, "how": how}
            for system in ("full", "kept"):
                label = rows.label(trial, system, knockout)
                record |= {
                    system: mean(rows.D(label, samples)),
                    f"top1_{system}": rows.top1(label, samples),
                }
            records.append(record | {"G": abs(record["full"] - record["kept"])})
        G = max(record["G"] for record in records)
        yield {"scope": trial[0], "replace": trial[1], **heading} | {
            "exhaustive": len(tried) == 2**circuit.size,
            "G": G,
            "largest": next(record["knockout"] for record in records if record["G"] == G),
            "knockouts": records,
        }


def minimality(rows: Rows, circuit: SavedCircuit) -> Iterator[Record]:
    """Which members were tested, and after which further knockouts, is taken from the summary."""
    for trial in rows.tested:
        saved = {r["node"]: r for r in rows.saved["minimality"] if (r["scope"], r["replace"]) == trial}
        if not saved:
            rows.faults.append(f"minimality has no member under {trial[1]}")
        for name, record in saved.items():
            member, its_class, classmates = circuit.member(name)
            rest, both = record["knockouts"]["without_class"]
            if circuit.knockout(rest) != classmates:
                rows.faults.append(
                    f"minimality knocks out {name} after something other than the rest of its class"
                )
            for before, after in ([rest, both], *record["others"]):
                if (
                    circuit.knockout(before) & member
                    or circuit.knockout(after) != circuit.knockout(before) | member
                ):
                    rows.faults.append(
                        f"minimality compares two knockouts that do not differ by {name} alone"
                    )
            yield {"scope": trial[0], "replace": trial[1], "node": name, "class": its_class} | {
                "knockouts": {"alone": ["", name], "without_class": [rest, both]},
                "others": record["others"],
                "idle": record["idle"],
                "saved knockout": record["knockout"],
            }


def missing(rows: Rows, circuit: SavedCircuit) -> Record:
    saved, claim = rows.saved["missing"], rows.settings["claim"]
    trial, knockout = (claim["scope"], claim["replace"]), saved["knockout"]
    before, parts = rows.D(rows.label(trial, "full", knockout), rows.everyone), []
    for part in (each["part"] for each in saved["parts"]):
        if part in circuit.members:
            rows.faults.append(f"{part} is said to be missing, but is in the circuit")
        both = f"{knockout} {part}".strip()
        change = minus(rows.D(rows.label(trial, "full", both), rows.everyone), before)
        interval = rows.units(rows.everyone).mean(change)
        parts.append({"part": part, "knockout": both, "effect": mean(change), "interval": interval})
    return claim | {"knockout": knockout, "parts": parts}


def random(rows: Rows, circuit: SavedCircuit) -> Iterator[Record]:
    for trial in rows.tested:
        model = rows.D(rows.label(trial, "full"), rows.everyone)
        errors = [*map(abs, minus(model, rows.D(rows.label(trial, "kept"), rows.everyone)))]
        R = mean(errors)
        rivals: list[Record] = []
        for name in (f"random-{draw}" for draw in range(rows.settings["random_circuits"])):
            D = rows.D(Label(*trial, "kept", circuit=name), rows.everyone)
            theirs = [*map(abs, minus(model, D))]
            rival = {"name": name, "F": mean(D), "R": mean(theirs), "overlap": circuit.overlap(name)}
            rivals.append(rival | {"interval": rows.units(rows.everyone).mean(minus(theirs, errors))})
        residuals = sorted([R] + [rival["R"] for rival in rivals])
        record: Record = {"scope": trial[0], "replace": trial[1], "R": R, "circuits": rivals}
        record["drawn"] = len(circuit.drawn)
        yield record | {"rank": residuals.index(R) + 1, "ties": residuals.count(R) - 1}


def published(rows: Rows, derived: Record) -> Iterator[Record]:
    for record in rows.saved["published"]:
        ours: Any = derived
        for key in record["path"]:
            ours = ours[key]
        agrees = (
            f"{ours:.3f}" == f"{record['published']:.3f}"
            if isinstance(ours, float)
            else ours == record["published"]
        )
        yield record | {"ours": ours, "agrees": agrees}


def derive(rows: Rows) -> Record:
    circuit = saved_circuit(rows)
    derived = circuit.figures() | {"faithfulness": list(faithfulness(rows))}
    if "completeness" in rows.settings["tests"]:
        derived["completeness"] = list(completeness(rows, circuit))
    if "minimality" in rows.settings["tests"]:
        derived["minimality"] = list(minimality(rows, circuit))
    if rows.settings["random_circuits"]:
        derived["random"] = list(random(rows, circuit))
    if "missing" in rows.saved:
        derived["missing"] = missing(rows, circuit)
    if "files" in rows.settings:
        derived["by file"] = list(by_file(rows))
    if "others" in rows.saved:
        derived["others"] = [circuit.other(saved) for saved in rows.saved["others"]]
    if "published" in rows.saved:
        derived["published"] = list(published(rows, derived))
    return derived
