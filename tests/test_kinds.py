"""The table of the kinds of run, and folders of the earlier format."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import gpt2np
from gpt2np.engine.edits import CLEAN
from gpt2np.kinds import KINDS, Kind
from gpt2np.running.inputs import read_inputs
from gpt2np.running.passes import Passes
from gpt2np.running.progress import Progress
from gpt2np.running.recording import Recording
from gpt2np.running.spec import Call, Spec
from gpt2np.runs.table import Label
from gpt2np.show.layout import Section
from gpt2np.show.report.builders import ChartSection, Point, bars
from tests.tiny import RECORDS, cli

FORMAT_1 = Path(__file__).parent / "stored_runs" / "format-1"

# A whole kind of run, which finds the unedited model's best prompt.

UNEDITED = Label("heads", "none", "full")


def best_prompt(model, prompts, out):
    inputs, progress = read_inputs(model, prompts, (), Spec()), Progress(False)
    settings = {"scopes": [], "replacements": []}
    recording = Recording(
        "best", inputs, progress, call=Call("best", {}), settings=settings, stages=["all"], out=out
    )
    with recording.stage("all"):
        passes = Passes(inputs.scorer(progress))
        passes.run([(UNEDITED, CLEAN)])
        figures = {"best": int(passes.values((UNEDITED, CLEAN)).argmax())}
        result = recording.result([passes.scorer], figures, passes.tables(""))
        result.extras["best.txt"] = result.prompts[figures["best"]]["prompt"]
    return recording.finish(result)


def subject(result):
    return ["Nothing is replaced."]


def sections(result):
    return [Section("The best prompt", [result.extras["best.txt"]])]


def headline(result):
    return [f"Sample {result.summary['best']} is the best."]


def limits(result):
    return []


def chart_sections(result):
    points = [Point("", sample, D) for sample, D in enumerate(result.values(system="full"))]
    return [ChartSection("Each prompt", "", {"each": bars("Each prompt", "sample", "D", points)})]


def derive(rows):
    values = rows.D(UNEDITED, rows.everyone)
    return {"best": values.index(max(values))}


def test_a_new_kind_of_run_is_one_file_and_one_line(tiny, tmp_path, monkeypatch):
    here = sys.modules[__name__].__name__
    monkeypatch.setitem(KINDS, "best", Kind(here, here, here))
    best = best_prompt(tiny, RECORDS, tmp_path).summary["best"]
    again = gpt2np.open_run(tmp_path)
    assert RECORDS[best]["prompt"] in str(again)
    assert list(again.charts()) == ["each"]
    assert f"Sample {best} is the best." in (tmp_path / "report.html").read_text()
    assert gpt2np.check_run(tmp_path).faults == []


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"kind": "survey"}, "'survey' is not a kind of run"),
        ({"files": {"../secret.txt": ""}}, "a file outside the folder"),
    ],
)
def test_an_unknown_kind_or_a_file_elsewhere_is_an_error(tmp_path, change, cause):
    shutil.copytree(FORMAT_1 / "audit", tmp_path, dirs_exist_ok=True)
    (tmp_path / "run.json").write_text(json.dumps(json.loads((tmp_path / "run.json").read_text()) | change))
    with pytest.raises(gpt2np.InputError, match=cause):
        gpt2np.open_run(tmp_path)
    assert cause in cli("check", tmp_path).stdout


def holds_all_of(new, old):
    if isinstance(old, dict):
        return all(holds_all_of(new[key], old[key]) for key in old)
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds_all_of, new, old, strict=True))
    return new == old


@pytest.mark.parametrize(
    "folder", sorted(FORMAT_1.parent.glob("*/*")), ids=lambda f: f"{f.parent.name} {f.name}"
)
def test_a_stored_run_keeps_every_figure_and_outcome_and_saves_in_the_present_format(folder, tmp_path):
    result, old = gpt2np.open_run(folder), json.loads((folder / "summary.json").read_text())
    for ranking in old.get("random", ()):
        if "heads" in ranking:  # the count is now of any kind of part
            ranking["drawn"] = ranking.pop("heads")
    assert holds_all_of(result.summary, old | {"kind": old["kind"].replace("study", "audit")})
    result.save(tmp_path)
    assert json.loads((tmp_path / "run.json").read_text())["format"] == 3
    assert gpt2np.check_run(tmp_path).faults == []
    assert str(gpt2np.open_run(tmp_path)) == str(result)


OF_A_SEARCHS_AUDIT = ("classes", "ends", "worth", "claim", "verdict")


@pytest.mark.parametrize(("stored", "fresh"), [("audit", "audit"), ("sweep", "sweep"), ("search", "search")])
def test_a_migrated_summary_has_every_key_of_a_fresh_one(runs, stored, fresh):
    """Except for what format 1 did not run: the missing parts, and the audit that ends a search."""
    migrated = gpt2np.open_run(FORMAT_1 / stored).summary
    for key, records in runs[fresh].summary.items():
        if key == "missing" or (stored == "search" and key in OF_A_SEARCHS_AUDIT):
            continue
        if isinstance(records, list) and records and migrated[key]:
            # A direct effect needs the replacement's values, which format 1 did not keep. Nor did its
            # controls name a row.
            lacking = {"at"} if key == "controls" else {"direct_effect"}
            assert migrated[key][0].keys() == records[0].keys() - lacking, key
        assert type(migrated[key]) is type(records), key
