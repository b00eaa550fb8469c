"""Plotly figures of a measured shaft. Depth runs downwards, and clock positions are as seen from above."""

import base64
import io
from typing import Any

import cv2
import numpy as np
import plotly.graph_objects as go
from jaxtyping import Float
from PIL import Image
from plotly.subplots import make_subplots

from trainer.shaft.passage import Placement
from trainer.shaft.profile import Profile
from trainer.shaft.wall_map import SLICE_MM, Grid

# Each shows on a light page and on a dark one.
SLATE, BLUE, RED, AMBER, GREY, GREEN = "#6b7a8a", "#2b83cf", "#d63a3a", "#e69500", "#9aa4ae", "#2e9e6b"
MAX_MAP_ROWS = 600
CLOCK_AXIS = {
    "title": "Clock position",
    "range": [0, 12],
    "tickvals": [0, 3, 6, 9, 12],
    "ticktext": ["12", "3", "6", "9", "12"],
}
DEVIATION_HOVER = "%{y:.0f} mm, %{x:.1f} o'clock: %{z:.1f} mm<extra></extra>"


def picture_uri(pixels: np.ndarray) -> str:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=88)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def styled(figure: go.Figure, height: int) -> go.Figure:
    legend = {"orientation": "h", "y": 1.0, "yanchor": "bottom", "x": 0}
    margin = {"l": 60, "r": 10, "t": 30, "b": 45}
    return figure.update_layout(height=height, margin=margin, legend=legend, font_size=12)


def _depth_axis(figure: go.Figure, profile: Profile, report: dict[str, Any]) -> None:
    """Shade what the verdict leaves out, and mark the tight spot."""
    (first, last), (top, bottom) = profile.grid.depths[[0, -1]], profile.span_mm
    for start, end in ((first - SLICE_MM, top), (bottom, last + SLICE_MM)):
        figure.add_hrect(start, end, fillcolor=GREY, opacity=0.3, line_width=0, exclude_empty_subplots=False)
    line = {"color": RED, "width": 1, "dash": "dot"}
    figure.add_hline(report["tight_spot"]["depth_mm"], line=line, opacity=1, exclude_empty_subplots=False)
    figure.update_yaxes(range=[last, first]).update_yaxes(title="Depth (mm)", col=1)


def logs(profile: Profile, report: dict[str, Any]) -> go.Figure:
    """Diameter, clearance and coverage against depth."""
    figure, depths = (
        make_subplots(cols=2, shared_yaxes=True, column_widths=[0.78, 0.22], horizontal_spacing=0.04),
        profile.grid.depths,
    )
    figure.add_scatter(x=2 * profile.kasa[:, 2], y=depths, name="Diameter (Kasa)", line={"color": GREY})
    figure.add_scatter(x=2 * profile.inscribed[:, 2], y=depths, name="Clearance", line={"color": BLUE})
    if diameter := report["capsule_diameter_mm"]:
        figure.add_scatter(
            x=[diameter] * 2, y=profile.span_mm, name="Capsule", mode="lines", line={"color": SLATE, "dash": "dash"}
        )
    figure.add_scatter(
        x=100 * profile.seen.mean(1),
        y=depths,
        showlegend=False,
        fill="tozerox",
        line={"color": BLUE, "width": 1},
        row=1,
        col=2,
    )
    for start, end in report["unseen_mm"][:50]:
        figure.add_hrect(start, end, fillcolor=AMBER, opacity=0.25, line_width=0)
    _depth_axis(figure, profile, report)
    figure.update_xaxes(title="mm", showgrid=True, col=1).update_xaxes(title="Wall seen (%)", range=[0, 103], col=2)
    return styled(figure, 400)


def pooled(values: Float[np.ndarray, "row column"], step: int) -> Float[np.ndarray, "fewer_rows column"]:
    """Fewer rows, keeping the innermost value so that a bolt stays visible."""
    return np.asarray(np.fmin.reduceat(values, np.arange(0, len(values), step)), np.float32)


def map_axes(grid: Grid) -> tuple[int, dict[str, float]]:
    """How many rows to pool, and where a heat map of them lies."""
    step = -(-grid.rows // MAX_MAP_ROWS)
    return step, {
        "x0": 6 / grid.columns,
        "dx": 12 / grid.columns,
        "y0": grid.top + step * SLICE_MM / 2,
        "dy": step * SLICE_MM,
    }


def unrolled(profile: Profile, report: dict[str, Any]) -> go.Figure:
    """The wall as a photograph and as a deviation map, side by side. Unseen wall is amber in both."""
    grid, (step, axes) = profile.grid, map_axes(profile.grid)
    deviation = pooled(profile.deviation((report["reference_diameter_mm"] or report["median_diameter_mm"]) / 2), step)
    titles = ["Photograph" if profile.photo is not None else "The cloud has no colours", "Radial deviation (mm)"]
    figure = make_subplots(cols=2, shared_yaxes=True, horizontal_spacing=0.04, subplot_titles=titles)
    unseen = np.where(pooled(profile.seen, step), np.nan, 1).astype(np.float32)
    for column in (1, 2):
        figure.add_heatmap(
            z=unseen,
            colorscale=[(0, "#f6dca8"), (1, "#f6dca8")],
            showscale=False,
            hoverinfo="skip",
            row=1,
            col=column,
            **axes,
        )
    if profile.photo is not None:
        low, high = np.quantile(profile.photo[profile.seen][::7], [0.002, 0.998])
        tones = (25 + 215 * (np.arange(256) - low) / max(high - low, 30)).clip(0, 255).astype(np.uint8)
        photo = cv2.LUT(profile.photo, tones)
        photo[~profile.seen] = 246, 220, 168
        source = picture_uri(cv2.resize(photo, (grid.columns, min(grid.rows, 4000)), interpolation=cv2.INTER_AREA))
        figure.add_layout_image(
            source=source,
            x=0,
            y=grid.top,
            sizex=12,
            sizey=grid.rows * SLICE_MM,
            sizing="stretch",
            layer="below",
            row=1,
            col=1,
        )
    reach = max(report["worst_compression"]["mm"], report["worst_expansion"]["mm"], 5)
    scale = {"colorscale": "RdBu", "zmin": -reach, "zmax": reach, "colorbar": {"thickness": 12}}
    figure.add_heatmap(z=deviation, hovertemplate=DEVIATION_HOVER, row=1, col=2, **scale, **axes)
    _depth_axis(figure, profile, report)
    figure.update_xaxes(CLOCK_AXIS)
    return styled(figure.update_annotations(font_size=13), 480)


def _slice(profile: Profile, depth_mm: float) -> tuple[int, np.ndarray, np.ndarray]:
    """The nearest row, its wall points, and the obstructions around it."""
    row = int(np.abs(profile.grid.depths - depth_mm).argmin())
    near = profile.obstructions[np.abs(profile.obstructions[:, 2] - depth_mm) < 2 * SLICE_MM]
    own = profile.part(row, 1)
    return row, own.grid.points(own.radii)[0], near[:3000]


def section(profile: Profile, depth_mm: float, report: dict[str, Any], placement: Placement) -> go.Figure:
    """One slice from above, 12 o'clock up. Within its length of the tight spot, the capsule lies as it must there."""
    (row, wall, near), turn = _slice(profile, depth_mm), np.linspace(0, 2 * np.pi, 181)
    free = profile.inscribed[row] if np.isfinite(profile.inscribed[row, 2]) else profile.kasa[row]
    bound = abs(depth_mm - placement.depth) <= report["capsule_length_mm"] / 2 + SLICE_MM
    capsule = [
        *(placement.at(depth_mm) if bound else free[:2]),
        (report["capsule_diameter_mm"] or placement.diameter) / 2,
    ]
    circles = {
        "Capsule" if report["capsule_diameter_mm"] else "Widest capsule": (capsule, BLUE, "solid"),
        "Inscribed": (profile.inscribed[row], GREEN, "solid"),
        "Kasa": (profile.kasa[row], GREY, "dot"),
        "Pratt": (profile.pratt[row], AMBER, "dash"),
    }
    traces = [
        go.Scatter(
            x=y + radius * np.sin(turn),
            y=x + radius * np.cos(turn),
            name=name,
            mode="lines",
            line={"color": colour, "dash": dash, "width": 1.2},
        )
        for name, ((x, y, radius), colour, dash) in circles.items()
    ]
    traces[0].update(fill="toself", fillcolor="rgba(43,131,207,0.18)")
    for points, name, colour in ((wall, "Wall", SLATE), (near, "Obstruction", RED)):
        traces.append(
            go.Scatter(x=points[:, 1], y=points[:, 0], name=name, mode="markers", marker={"color": colour, "size": 3})
        )
    axes = {
        "xaxis": {"title": "mm, towards 3 o'clock", "constrain": "domain"},
        "yaxis": {"title": "mm, towards 12 o'clock", "scaleanchor": "x"},
    }
    return styled(go.Figure(traces, axes), 420)


def residuals(profile: Profile, depth_mm: float) -> go.Figure:
    """How far a slice's points lie outside its Kasa circle."""
    (row, wall, near), traces = _slice(profile, depth_mm), []
    for points, name, colour in ((wall, "Wall", SLATE), (near, "Obstruction", RED)):
        x, y = (points[:, :2] - profile.kasa[row, :2]).T
        hours, outside = np.arctan2(y, x) * 6 / np.pi % 12, np.hypot(x, y) - profile.kasa[row, 2]
        traces.append(go.Scatter(x=hours, y=outside, name=name, mode="markers", marker={"color": colour, "size": 4}))
    return styled(
        go.Figure(traces, {"xaxis": CLOCK_AXIS, "yaxis_title": "Outside Kasa's circle (mm)", "showlegend": False}), 340
    )
