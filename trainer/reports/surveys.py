"""Plotly figures of two surveys of one shaft."""

from html import escape

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from trainer.reports.figures import AMBER, BLUE, CLOCK_AXIS, DEVIATION_HOVER, map_axes, pooled, styled
from trainer.shaft.change import Change
from trainer.shaft.profile import Profile


def overlaid(surveys: list[tuple[str, Profile]], change: Change) -> go.Figure:
    """Both clearances, beside the map of what moved."""
    figure = make_subplots(cols=2, shared_yaxes=True, horizontal_spacing=0.04)
    for (name, profile), shift, colour in zip(surveys, (0, change.shift_mm), (BLUE, AMBER), strict=True):
        figure.add_scatter(
            x=2 * profile.inscribed[:, 2], y=profile.grid.depths + shift, name=escape(name), line_color=colour
        )
    step, axes = map_axes(change.grid)
    reach = max(np.nanmax(np.abs(change.moved_mm)), 5)
    scale = {"colorscale": "RdBu", "zmin": -reach, "zmax": reach, "colorbar": {"title": "mm", "thickness": 12}}
    figure.add_heatmap(z=pooled(change.moved_mm, step), hovertemplate=DEVIATION_HOVER, row=1, col=2, **scale, **axes)
    figure.update_xaxes(title="Clearance (mm)", col=1).update_xaxes(CLOCK_AXIS, col=2)
    figure.update_yaxes(range=change.grid.depths[[-1, 0]]).update_yaxes(title="Depth (mm)", col=1)
    return styled(figure, 480)
