"""report.html and its figures. They need the `report` extra, which is imported only on use."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpt2np.errors import InputError
from gpt2np.runs.folder import MALFORMED, open_run, write_whole
from gpt2np.runs.result import Result

if TYPE_CHECKING:
    from gpt2np.model.gpt2 import Model

REPORT = "report.html"
HOW_TO_INSTALL = "pip install '.[report]' in gpt2np's source folder (or pip install plotly jinja2)"


def available() -> bool:
    return all(find_spec(package) for package in ("plotly", "jinja2"))


def require_extra() -> None:
    if not available():
        raise InputError(f"charts need the report extra: {HOW_TO_INSTALL}")


def charts(result: Result) -> dict[str, Any]:
    require_extra()
    from gpt2np.runs.report.page import chart_sections

    return {name: figure for section in chart_sections(result) for name, figure in section.charts.items()}


def attention_chart(model: "Model", prompt: str, layer: int, head: int, bos: bool = False) -> Any:
    """One head's attention pattern on one prompt, as a plotly figure."""
    require_extra()
    from gpt2np.runs.report.heatmaps import attention

    if not 0 <= head < model.config.n_head:
        raise InputError(f"there is no head {head}; the heads are 0 to {model.config.n_head - 1}")
    run = model.start([prompt], bos=bos)
    return attention(
        run.pattern(layer)[:, head], model.tokenizer.pieces(run.prompts[0].tokens), f"L{layer}H{head}"
    )


def write_report(run: Result | str | os.PathLike[str], folder: str | os.PathLike[str] | None = None) -> Path:
    """Write report.html from a result or a run folder, by default into that folder."""
    require_extra()
    from gpt2np.runs.report.page import render

    result = run if isinstance(run, Result) else open_run(run)
    if (folder := folder or result.folder) is None:
        raise InputError("this result has no folder yet; call its save method, which writes the report too")
    try:
        page = render(result)
    except MALFORMED as error:
        if run is result:
            raise
        raise InputError(f"{run} is damaged ({error!r}); `gpt2np check` lists its faults") from None
    write_whole(Path(folder, REPORT), [page])
    return Path(folder, REPORT)
