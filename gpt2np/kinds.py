"""The kinds of run. A new kind is one line here, which names the modules that show and check it."""

from collections.abc import Iterable
from importlib import import_module
from typing import NamedTuple, Protocol, cast

from gpt2np.check.derivation import Rows
from gpt2np.errors import InputError
from gpt2np.runs.data import Record, ResultData
from gpt2np.show.common import Findings
lazy from gpt2np.show.report.builders import ChartSection


class Charts(Protocol):
    def chart_sections(self, result: ResultData) -> Iterable[ChartSection]: ...


class Derivation(Protocol):
    def derive(self, rows: Rows) -> Record:
        """The summary's figures, by key, from the rows alone."""


class Kind(NamedTuple):
    """Modules by name, because charts import plotly, which is optional. One may do several of the jobs."""

    findings: str
    charts: str
    check: str


KINDS = {
    "audit": Kind("gpt2np.audits.text", "gpt2np.audits.charts", "gpt2np.check.audit"),
    "sweep": Kind("gpt2np.sweeps.text", "gpt2np.sweeps.charts", "gpt2np.check.sweep"),
    "curve": Kind("gpt2np.curves.text", "gpt2np.curves.charts", "gpt2np.check.curve"),
    "search": Kind("gpt2np.searches.text", "gpt2np.searches.charts", "gpt2np.check.search"),
}


def require_kind(name: str) -> Kind:
    if name not in KINDS:
        raise InputError(f"{name!r} is not a kind of run that this gpt2np knows; it has {', '.join(KINDS)}")
    return KINDS[name]


def findings_of(kind: str) -> Findings:
    return cast(Findings, import_module(require_kind(kind).findings))


def charts_of(kind: str) -> Charts:
    return cast(Charts, import_module(require_kind(kind).charts))


def derivation_of(kind: str) -> Derivation:
    return cast(Derivation, import_module(require_kind(kind).check))
