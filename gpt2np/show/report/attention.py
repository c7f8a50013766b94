"""Charts of attention patterns."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import plotly.graph_objects as go

from gpt2np.errors import abridge
from gpt2np.show.report.builders import figure, literal

MOST_HEADS, COLUMNS = 36, 3
GAP = 140  # pixels between rows of panels, for the keys' labels and a title
EVERY_TOKEN_LABELLED = 30  # in a longer prompt, plotly thins the labels out


def attention(patterns: Mapping[str, np.ndarray], tokens: Sequence[str]) -> go.Figure:
    """A panel for each head's [query, key], all on one scale."""
    labels = [literal(f"{index} {token}") for index, token in enumerate(tokens)]
    columns = 2 if len(patterns) == 4 else min(len(patterns), COLUMNS)
    rows = math.ceil(len(patterns) / columns)
    panel = 420 if len(patterns) == 1 else max(260, 15 * min(len(tokens), EVERY_TOKEN_LABELLED))
    chart = figure(f"Attention of {abridge(list(patterns))}", "", "", [], height=rows * (panel + GAP))
    chart.set_subplots(
        rows,
        columns,
        shared_yaxes=True,
        subplot_titles=list(patterns) if len(patterns) > 1 else None,
        horizontal_spacing=0.02,
        vertical_spacing=GAP / (rows * (panel + GAP) - 100),
    )
    for number, (head, pattern) in enumerate(patterns.items()):
        hover = "from %{y} to %{x}: %{z:.3f}"
        trace = go.Heatmap(
            z=pattern, x=labels, y=labels, name=head, coloraxis="coloraxis", hovertemplate=hover
        )
        chart.add_trace(trace, 1 + number // columns, 1 + number % columns)
    axis = {
        "type": "category",
        "automargin": True,
        "dtick": 1 if len(tokens) <= EVERY_TOKEN_LABELLED else None,
    }
    chart.update_xaxes(axis, tickangle=-90).update_yaxes(axis, autorange="reversed")
    chart.update_xaxes(title_text="key: the token attended to", row=rows).update_yaxes(
        title_text="query", row=1, col=1
    )
    scale = {"cmin": 0, "cmax": 1, "colorscale": "Blues"}
    bar = {"title": {"text": "attention"}, "lenmode": "pixels", "len": 260, "y": 1, "yanchor": "top"}
    return chart.update_layout(coloraxis=scale | {"colorbar": bar}, margin_t=chart.layout.margin.t + 25)
