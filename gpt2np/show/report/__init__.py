"""report.html and its figures. They need the `report` extra, which is imported only on use."""

from importlib.util import find_spec

from gpt2np.errors import InputError

REPORT = "report.html"
HOW_TO_INSTALL = (
    'pip install ".[report]" in the source folder of gpt2np (or pip install plotly jinja2 pygraphviz)'
)

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000")
GREY = "#8a8f98"


def available() -> bool:
    return all(find_spec(package) for package in ("plotly", "jinja2"))


def require_extra() -> None:
    if not available():
        raise InputError(f"charts need the report extra: {HOW_TO_INSTALL}")


def has_graphviz() -> bool:
    """Some platforms have no wheel of pygraphviz. There the page lacks only the diagram of edges."""
    return find_spec("pygraphviz") is not None
