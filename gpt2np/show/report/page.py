"""The report as one HTML file that asks the network for nothing."""

import json
from collections.abc import Iterator

import jinja2
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from gpt2np.metrics import CUSTOM
from gpt2np.runs.data import Record, ResultData
from gpt2np.show import common
from gpt2np.show.controls import control_details
from gpt2np.show.glossary import glossary
from gpt2np.show.layout import LONG_CELL, Block, Table, block_html, printable
from gpt2np.show.report import HOW_TO_INSTALL
from gpt2np.show.report.builders import Chart, ChartSection
from gpt2np.show.report.drawing import Drawing, as_svg
from gpt2np.show.report.faithfulness import shown_records

PAGE_WIDTH = 104  # in characters of a table on A4
THIN = ".,-[] "  # about half as wide as a digit
BOLD = 1.25  # how much wider a heading's characters are
SHEET_WIDTH, SHEET_HEIGHT = 527, 680  # in points: what a diagram may take of A4
HALF_SHEET = 345  # in pixels, as in page.css and page.js
BESIDE_COLUMNS = 125  # pixels that a heat map needs for the labels of its rows and its margins
MOST_PRINTED = 12_000  # characters of a circuit's text


def _worst_prompts(result: ResultData) -> Iterator[Record]:
    scores, everything = result.scores, result.summary.get("whole_circuit", "")
    for record in shown_records(result) if "faithfulness" in result.summary else ():
        trial = {"scope": record["scope"], "replace": record["replace"], "system": "kept"}
        systems = [scores.index(scope=record["scope"], replace="none", system="full")]
        systems += [scores.index(**trial, knockout=knockout) for knockout in ("", everything)]
        rows = []
        for worst in record["worst"]:
            prompt = result.prompts[worst["sample"]]
            rows.append(
                {
                    "sample": worst["sample"],
                    "text": prompt["prompt"],
                    "tokens": [result.tokens[token] for token in prompt["token_ids"]],
                    "corrupt": prompt.get("corrupt"),
                    "answer": common.answer_names(result, prompt),
                    "D": [common.number(worst[system]) for system in ("full", "circuit")],
                    "top": [
                        common.token_names(result, [scores["top1"][index, worst["sample"]]])
                        for index in systems
                    ],
                }
            )
        prompts = f"Of the {record['group']} prompts" if record["group"] else "Of all prompts"
        yield {"title": f"{prompts}, {common.trial_words(result, record)}", "rows": rows}


def _provenance(result: ResultData) -> Table:
    model, machine = result.info["model"], result.info["environment"]
    rows = [["model", model["name"]], ["revision", model["revision"] or "none: a local folder"]]
    rows += [[f"SHA-256 of {name}", sha256] for name, sha256 in model["sha256"].items()]
    if result.info["input"]["file"]:
        rows.append(["prompts from", result.info["input"]["file"]])
    rows += [
        ["versions", ", ".join(f"{name} {version}" for name, version in machine["versions"].items())],
        [
            "machine",
            (
                f"{machine['cpu']}, {common.plural(machine['threads'], 'thread')}, BLAS kernel "
                f"{machine['blas']['kernel']}"
            ),
        ],
        ["started", result.info["started"]],
    ]
    return Table(["what", "as recorded"], rows)


def _narrowest(table: Table, column: int, numeric: bool) -> float:
    """In characters, with its padding. Text wraps on paper, and numbers do not."""
    cells = [row[column] for row in table.rows]
    if not numeric:
        if any(len(cell) > LONG_CELL for cell in cells):
            return 20
        cells = " ".join(cells).split()
    heading = max(map(len, table.header[column].split()), default=0)
    widest = max((len(cell) - sum(map(cell.count, THIN)) / 2 for cell in cells), default=0)
    return 2 + max(BOLD * heading, widest)


def _within_page(table: Table) -> Iterator[Table]:
    """A table too wide for paper, as several that each repeat its first column."""
    widths = [_narrowest(table, column, numeric) for column, numeric in enumerate(table.numeric)]
    parts = [[0]]
    for column in range(1, len(widths)):
        if len(parts[-1]) > 1 and sum(widths[i] for i in (*parts[-1], column)) > PAGE_WIDTH:
            parts.append([0])
        parts[-1].append(column)
    for part in parts:
        yield Table([table.header[i] for i in part], [[row[i] for i in part] for row in table.rows])


def _html(block: Block) -> Markup:
    parts = _within_page(block) if isinstance(block, Table) and block.header else [block]
    return Markup("".join(map(block_html, parts)))


def _least_width(chart: Chart) -> int:
    """In pixels, so that no label of a heat map's columns is dropped."""
    meta = chart.figure.layout.meta
    return meta["columnsWidth"] + BESIDE_COLUMNS if meta else 0


def _sheets(drawing: Drawing) -> list[tuple[float, float]]:
    """On paper a drawing shrinks to a sheet's width, and a little further if it then fits one sheet."""
    scale = min(1, SHEET_WIDTH / drawing.width)
    return drawing.slices(
        SHEET_HEIGHT / (0.7 if 0.7 * drawing.height <= SHEET_HEIGHT < scale * drawing.height else scale)
    )


def render(result: ResultData, findings: common.Findings, sections: list[ChartSection]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters |= {
        "printable": printable,
        "block": _html,
        "least_width": _least_width,
        "sheets": _sheets,
        "svg": lambda drawing, identifier: Markup(as_svg(drawing, identifier)),
    }
    templates.globals |= {"HALF_SHEET": HALF_SHEET, "MOST_PRINTED": MOST_PRINTED, "INSTALL": HOW_TO_INSTALL}
    tables = list(findings.sections(result))
    topics = {section.topic for section in sections} - {""}
    return templates.get_template("page.html").render(
        setting=common.setting(result, findings),
        headline=findings.headline(result),
        key=glossary(result),
        controls_hold=result.controls_hold,
        sections=sections,
        figures=[
            {"name": name} | json.loads(chart.figure.to_json())
            for section in sections
            for name, chart in section.charts.items()
        ],
        worst=list(_worst_prompts(result)),
        beside={topic: [each for each in tables if each.topic == topic] for topic in topics},
        other_tables=[each for each in tables if each.topic not in topics],
        controls=control_details(result),
        limits=findings.limits(result),
        provenance=_provenance(result),
        command=result.info["command"],
        custom_metric=result.metric is CUSTOM,
        plotly=Markup(get_plotlyjs()),
    )
