"""Plotly figures of training, frame selection and scores. Names are escaped, since Plotly reads tags in them."""

from html import escape
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from trainer.reports.figures import BLUE, GREY, styled

LABELS = {
    "psnr": "PSNR (dB)",
    "psnr_fg": "Foreground PSNR (dB)",
    "ssim": "SSIM",
    "lpips": "LPIPS",
    "perceptual": "Perceptual loss",
    "chamfer": "Chamfer distance",
    "iou": "Mask IoU",
    "samples_per_ray": "Samples per ray",
    "radius_error_pct": "Radius error (%)",
    "loss": "Loss",
    "step": "Step",
    "sources": "Source views",
    "resolution": "Source resolution (pixels)",
    "noise": "Noise (%)",
    "allotment": "Adaptive sampling (0 is off)",
    "retention": "Frames kept (%)",
    "sharpness_pct": "Sharpness (%)",
    "nr_snr_db": "NR-SNR (dB)",
    "depth_mm": "Depth (mm)",
    "time_s": "Time (s)",
}
COLOURS = (BLUE, "#e69500", "#2e9e6b", "#c2529b", "#7d6ad8", "#d0553a", "#3aa7b8", GREY)


def _titled(traces: list[Any], across: str, up: str, height: int = 320) -> go.Figure:
    layout = {"xaxis_title": LABELS.get(across, across), "yaxis_title": LABELS.get(up, up), "colorway": COLOURS}
    return styled(go.Figure(traces, layout), height)


def curves(tables: dict[str, pd.DataFrame], across: str, up: str) -> go.Figure:
    """A line for each named table."""
    traces = [
        go.Scatter(
            x=table[across], y=table[up], name=escape(name), mode="lines+markers" if len(table) < 30 else "lines"
        )
        for name, table in tables.items()
        if up in table
    ]
    return _titled(traces, across, up).update_layout(showlegend=len(tables) > 1 or across != "step")


def bars(summaries: dict[str, tuple[float, float, int]], metric: str) -> go.Figure:
    """Each method's mean, with the standard deviation over its seeds."""
    means, spreads, _ = np.array(list(summaries.values())).T
    names, colours = [escape(name) for name in summaries], np.resize(COLOURS, len(means))
    trace = go.Bar(y=names, x=means, error_x={"array": spreads}, orientation="h", marker_color=colours)
    return _titled([trace], metric, "", 110 + 34 * len(names)).update_yaxes(type="category", autorange="reversed")


def frame_scores(frames: pd.DataFrame, score: str) -> go.Figure:
    across = "depth_mm" if frames.depth_mm.notna().any() else "time_s"
    traces = [
        go.Scatter(
            x=own[across],
            y=own[score],
            name=name,
            mode="markers",
            marker=marker,
            text=own.camera.astype(str).map(escape),
        )
        for own, name, marker in (
            (frames[frames.kept == 0], "Left out", {"color": GREY, "size": 5, "symbol": "circle-open"}),
            (frames[frames.kept == 1], "Kept", {"color": BLUE, "size": 7}),
        )
    ]
    return _titled(traces, across, score, 380)


def spectrum(wavelengths_nm: np.ndarray, reflectance: np.ndarray) -> go.Figure:
    trace = go.Scatter(x=wavelengths_nm, y=reflectance, fill="tozeroy", line_color=BLUE)
    return _titled([trace], "Wavelength (nm)", "Reflectance", 300).update_yaxes(
        range=[0, max(0.2, 1.1 * reflectance.max())]
    )
