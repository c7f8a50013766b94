"""A heat map of signed figures."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import plotly.graph_objects as go

from gpt2np.show.report.style import figure, literal


class Axis(NamedTuple):
    name: str
    labels: Sequence
    hovers: Sequence[str] = ()  # as chart text; by default the name and the label
    title: str = ""

    @property
    def ticks(self) -> list[str]:
        return [literal(str(label)) for label in self.labels]

    @property
    def texts(self) -> Sequence[str]:
        return self.hovers or [f"{self.name} {tick}" for tick in self.ticks]


def heatmap(values: np.ndarray, title: str, across: Axis, down: Axis, unit: str) -> go.Figure:
    limit = float(np.nanmax(np.abs(values))) or 1.0
    trace = go.Heatmap(
        z=np.where(np.isnan(values), None, values).tolist(),  # type: ignore[call-overload]
        x=across.ticks,
        y=down.ticks,
        text=[[f"{row}<br>{column}" for column in across.texts] for row in down.texts],
        zmin=-limit,
        zmax=limit,
        zmid=0,
        colorscale="RdBu",
        xgap=1,
        ygap=1,
        hoverongaps=False,
        colorbar={"title": {"text": unit, "side": "right"}, "thickness": 12},
        hovertemplate="%{text}<br>%{z:.4f}<extra></extra>",
    )
    height = 120 + max(320, 17 * len(values)) + (60 if across.hovers else 0)
    chart = figure(literal(title), across.title or across.name, down.name, [trace], height=height)
    chart.update_xaxes(type="category", showgrid=False, tickangle=0 if across.name == "head" else None)
    return chart.update_yaxes(type="category", autorange="reversed", showgrid=False)
