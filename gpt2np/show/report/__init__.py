"""report.html and its figures. They need the `report` extra, which is imported only on use."""

from importlib.util import find_spec

from gpt2np.errors import InputError

REPORT = "report.html"
HOW_TO_INSTALL = 'pip install ".[report]" in the source folder of gpt2np (or pip install plotly jinja2)'


def available() -> bool:
    return all(find_spec(package) for package in ("plotly", "jinja2"))


def require_extra() -> None:
    if not available():
        raise InputError(f"charts need the report extra: {HOW_TO_INSTALL}")
