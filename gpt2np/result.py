"""What an analysis returns, and what a run folder opens as."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeGuard

from gpt2np.errors import InputError
from gpt2np.kinds import charts_of, findings_of, require_kind
from gpt2np.runs.data import Record, ResultData
from gpt2np.runs.folder import MALFORMED, begin_folder, finish_folder, read_folder, write_whole
from gpt2np.show import report
from gpt2np.show.common import all_sections
from gpt2np.show.frame import Frame
from gpt2np.show.layout import as_html, as_text, brief
lazy from gpt2np.show.report.circuit import shown_circuits
lazy from gpt2np.show.report.drawing import write_drawing
lazy from gpt2np.show.report.page import render


class ReportWarning(UserWarning):
    """A run was saved whole, but its report was not written."""


def _are_records(value: object) -> TypeGuard[list[Record]]:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


class Result(ResultData):
    report_error: BaseException | None = None  # what kept the report from being written beside the run

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write a run folder. It must be new or empty."""
        path = begin_folder(folder, self.info | {"status": "running"})
        finish_folder(self, path)
        add_report(self)
        return path

    def charts(self) -> dict[str, Any]:
        """Every plotly figure of the report, by name. Needs the `report` extra."""
        report.require_extra()
        sections = charts_of(self.kind).chart_sections(self)
        return {name: chart.figure for section in sections for name, chart in section.charts.items()}

    def chart(self, name: str) -> Any:
        """One of `charts`."""
        found = self.charts()
        if name not in found:
            raise InputError(f"this run has no chart {name!r}; it has {', '.join(found)}")
        return found[name]

    def table(self, name: str = "scores") -> Frame:
        """A CSV file's rows, the prompts, or a list of the summary. `pandas.DataFrame` takes it as it is.

        The rows of scored passes gain the metric, as the column D.
        """
        lists = {**self.summary, "prompts": self.prompts, "references": self.references}
        records = {key: found for key, found in lists.items() if _are_records(found)}
        if name in self.tables:
            columns = self.tables[name].as_columns()
            if "system" in columns:
                columns["D"] = self.metric.value(self.tables[name].columns).flatten()
            return Frame(columns, name)
        if name not in records:
            raise InputError(f"this run has no table {name!r}; it has {', '.join([*self.tables, *records])}")
        return Frame.of(records[name], name)

    def details(self) -> str:
        """Every table of the report, as text. Printing the result gives about two screens of them."""
        return as_text(all_sections(self, findings_of(self.kind)))

    def __repr__(self) -> str:
        return as_text(brief(all_sections(self, findings_of(self.kind))))

    def _repr_html_(self) -> str:
        return as_html(brief(all_sections(self, findings_of(self.kind))))


def open_run(path: str | os.PathLike[str]) -> Result:
    """Open a finished run folder as the result that wrote it."""
    data = read_folder(path)
    require_kind(str(data.info.get("kind")))
    return Result(**vars(data))


def add_report(result: Result) -> None:
    """The report of a run that has just been saved. No failure of it, nor Ctrl-C, may cost the results."""
    result.report_error = None
    try:
        if report.available():
            write_report(result)
    except (Exception, KeyboardInterrupt) as error:
        result.report_error = error
        warnings.warn(no_report(result), ReportWarning, stacklevel=2)


def no_report(result: Result) -> str:
    error = result.report_error
    why = "it was interrupted" if isinstance(error, KeyboardInterrupt) else f"{type(error).__name__}: {error}"
    return f"The run is complete, but has no report ({why}). `gpt2np report DIR` writes it."


@contextmanager
def blaming_damage(folder: object) -> Iterator[None]:
    """For showing a folder that nobody has checked."""
    try:
        yield
    except InputError:
        raise
    except MALFORMED as error:
        raise InputError(f"{folder} is damaged ({error!r}); `gpt2np check` lists its faults") from None


def write_report(run: Result | str | os.PathLike[str], folder: str | os.PathLike[str] | None = None) -> Path:
    """Write report.html from a result or a run folder, by default into that folder."""
    report.require_extra()
    result = run if isinstance(run, Result) else open_run(run)
    if (folder := folder or result.folder) is None:
        raise InputError("this result has no folder yet; call its save method, which writes the report too")
    with nullcontext() if run is result else blaming_damage(run):
        page = render(result, findings_of(result.kind), list(charts_of(result.kind).chart_sections(result)))
    write_whole(Path(folder, report.REPORT), [page])
    return Path(folder, report.REPORT)


def write_figures(run: Result | str | os.PathLike[str], folder: str | os.PathLike[str]) -> list[Path]:
    """Write the diagram of an audit's or a search's circuit as circuit.svg, circuit.pdf and circuit.dot.

    A circuit that was compared with it is circuit-B, and so on. Files of those names are replaced.
    """
    if not (report.available() and report.has_graphviz()):
        raise InputError(f"figures need the report extra, with Graphviz: {report.HOW_TO_INSTALL}")
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
        raise InputError("name the folder to write the figures in")
    result = run if isinstance(run, Result) else open_run(run)
    with nullcontext() if run is result else blaming_damage(run):
        drawings = {each.file_stem: each.diagram for each in shown_circuits(result) if each.diagram}
    if not drawings:
        raise InputError(
            f"this {result.kind} has no circuit to draw. Draw an audit or a search, such as an audit of the "
            "strongest parts that this run names"
        )
    path = Path(folder).expanduser()
    try:
        path.mkdir(parents=True, exist_ok=True)
        return [file for stem, drawing in drawings.items() for file in write_drawing(drawing, path / stem)]
    except OSError as error:
        raise InputError(f"cannot write figures in {path}: {error.strerror}") from None
