"""What a run found, in words and tables. The terminal, notebooks and the report all show these."""

from gpt2np.runs.findings import audit, common, search, study, sweep
from gpt2np.runs.layout import Section
from gpt2np.runs.result import Result

KINDS = {"audit": audit, "study": study, "sweep": sweep, "search": search}


def findings(result: Result) -> list[Section]:
    kind = KINDS[result.kind]
    sections = [common.setting(result), *kind.sections(result), *common.controls(result)]
    return [*sections, Section("What this shows, and what it does not", [*headline(result), *limits(result)])]


def headline(result: Result) -> list[str]:
    return KINDS[result.kind].headline(result)


def limits(result: Result) -> list[str]:
    return KINDS[result.kind].limits(result)
