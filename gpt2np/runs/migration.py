"""Folders of formats 1 and 2, brought up to date in memory as they are opened. Their files never change."""

import copy
import dataclasses
import shlex
from typing import Any, cast

from gpt2np.checkpoint.files import fingerprint
from gpt2np.circuits.nodes import parse_nodes, parse_scope
from gpt2np.metrics import CUSTOM
from gpt2np.runs.conclusions import add_claim, conclude
from gpt2np.runs.data import Record, ResultData
from gpt2np.runs.summary import scope_record
from gpt2np.runs.sweep_table import sweep_csv
from gpt2np.runs.thresholds import THRESHOLDS
from gpt2np.runs.units import PROMPT

TABLES = ("scores", "random", "curve", "direct")


def upgrade_info(info: Record) -> None:
    """run.json comes first, because it says what else to read."""
    info["tables"] = [name for name in TABLES if name == "scores" or f"{name}.csv" in info["files"]]


def _upgrade_command(info: Record) -> None:
    """It named neither the model's hash nor a custom metric, so it could repeat some other run."""
    words = shlex.split(info["command"])
    if info["settings"]["metric"] == CUSTOM.name:
        words += ["--metric", CUSTOM.name]
    if info["kind"] == "sweep" and "--seed" in words:
        place = words.index("--seed")
        del words[place : place + 2]
    info["command"] = shlex.join([*words, "--model-hash", fingerprint(info["model"]["sha256"])])


def upgrade(result: ResultData, written_as: int) -> None:
    """Whatever the run recorded stays as it is, its outcomes too. Only what it lacks is worked out."""
    summary = cast(Record, result.summary)  # it is no Summary until this is done
    if written_as == 1:
        _from_format_1(result, summary)
    _from_format_2(result, summary)
    result.settings["written_as"] = written_as
    intact = "sweep" in summary and result.extras["sweep.csv"] == sweep_csv(summary["sweep"])
    concluded = dataclasses.replace(result, summary=copy.deepcopy(result.summary))
    conclude(concluded)
    _fill(summary, concluded.summary)
    if "verdict" in summary:
        add_claim(result)
    if intact:  # one that is not is left for the check to find
        result.extras["sweep.csv"] = sweep_csv(summary["sweep"])


def _fill(recorded: Any, derived: Any) -> None:
    if isinstance(recorded, dict) and isinstance(derived, dict):
        for key, value in derived.items():
            _fill(recorded.setdefault(key, value), value)
    elif isinstance(recorded, list) and isinstance(derived, list) and recorded is not derived:
        for pair in zip(recorded, derived, strict=False):
            _fill(*pair)


def _from_format_2(result: ResultData, summary: Record) -> None:
    """Its unit was the template however few there were, and it made no claim under one replacement."""
    settings = result.settings
    summary.setdefault("controls", [])  # only audits had any
    summary["unchecked"] = []
    if settings["unit"] is None:
        settings["unit"] = (
            "template" if len({each.get("template") for each in result.prompts}) > 1 else PROMPT
        )
    if "thresholds" not in settings:
        return
    classes: dict[str, list[str]] = {}
    for entry in (each for each in summary["circuit"] if each["class"] != each["node"]):
        classes.setdefault(entry["class"], []).append(entry["node"])
    named = [{"name": name, "knockout": " ".join(its), "size": len(its)} for name, its in classes.items()]
    summary.setdefault("classes", named)
    for ranking in summary.get("random", ()):
        ranking["drawn"] = summary["edges"]["count"] if "edges" in summary else ranking.pop("heads")
    preferred = ["resample", "mean", "zero"]
    if result.info["input"].get("reference_reading") and "edges" not in summary:
        preferred.insert(0, "mean")
    claimed = next(name for name in preferred if name in settings["replacements"])
    settings["claim"] = {"scope": settings["scopes"][0], "replace": claimed}
    settings["tested_under"] = settings["replacements"]
    for member in summary.get("minimality", ()):
        member |= {"others": [], "idle": False}


def _from_format_1(result: ResultData, summary: Record) -> None:
    _upgrade_command(result.info)
    for entry in summary["circuit"]:
        entry["site"] = parse_nodes(entry["node"])[0].site
    for control in summary.get("controls", ()):
        control["exact"] = not control["name"].startswith("second route")
    if "direct" in summary:
        summary["direct"]["sites"] = {part: _site_of(part) for part in summary["direct"]["parts"]}
    if "faithfulness" in summary:
        scopes = [parse_scope(name, result.config) for name in result.settings["scopes"]]
        summary["scopes"] = [scope_record(scope, result.config) for scope in scopes]
        summary["whole_circuit"] = " ".join(entry["node"] for entry in summary["circuit"])
    if result.kind == "study":
        _as_audit(result.info, summary)
    result.settings["unit"] = None
    if "tests" in result.settings:
        _ready_for_verdict(result, summary)


def _ready_for_verdict(result: ResultData, summary: Record) -> None:
    result.settings["thresholds"] = dict(THRESHOLDS)
    for record in summary.get("minimality", ()):
        members = [entry["node"] for entry in summary["circuit"] if entry["class"] == record["class"]]
        rest = [node for node in members if node != record["node"]]
        record["knockouts"] = {
            "alone": ["", record["node"]],
            "without_class": [" ".join(rest), " ".join(members)],
        }
    # Random heads were drawn from their whole layer. One outside the scope kept nothing, and was no rival.
    result.settings["rivals_outside_scope"] = {}
    for scope in result.settings["scopes"]:
        units = {node.unit for node in parse_scope(scope, result.config).nodes}
        result.settings["rivals_outside_scope"][scope] = [
            name
            for name, text in summary.get("circuits", {}).items()
            if any(node.unit not in units for node in parse_nodes(text))
        ]


def _site_of(part: str) -> str:
    if part.startswith(("L", "MLP")):
        return parse_nodes(part)[0].site
    return part.rstrip("0123456789 ")


def _as_audit(info: Record, summary: Record) -> None:
    """Format 1 had a kind of run for the study."""
    info["kind"] = summary["kind"] = "audit"
    summary["about"] = {
        "title": "Study of three heads",
        "task": "how the model names the indirect object of a sentence (the IOI task)",
        "notes": ["A group says whether the names, and then the templates, are the old ones or new ones."],
        "limits": [],
    }
