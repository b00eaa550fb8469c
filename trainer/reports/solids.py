"""Plotly figures to turn: a shaft's cloud and a toy's mesh."""

import numpy as np
import plotly.graph_objects as go
from jaxtyping import Float

from trainer.data.meshes import Mesh
from trainer.io.images import to_bytes
from trainer.reports.figures import RED
from trainer.shaft.measurement import Measurement

MARGIN = {"l": 0, "r": 0, "t": 0, "b": 0}


def shaft_cloud(measurement: Measurement, photograph: bool, azimuth_deg: float) -> go.Figure:
    """Seen from this azimuth. Obstructions are drawn apart, since a sample could miss them."""
    profile, cloud = measurement.profile, measurement.preview
    cloud = cloud[(cells := profile.grid.locate(cloud.points)[0]) >= 0]
    if photograph and cloud.colours is not None:
        low, high = np.quantile(grey := cloud.colours.mean(1), [0.01, 0.99])
        marker = {"color": grey.astype(np.uint8), "colorscale": "gray", "cmin": 2 * low - high, "cmax": high}
    else:
        values = np.nan_to_num(profile.deviation(profile.grid.centreline.radius).ravel()[cells[cells >= 0]])
        reach, scale = max(np.abs(values).max(), 5), [(0, RED), (0.5, "#b9c0c7"), (1, "#1f6fb2")]
        marker = {"color": values.astype(np.float32), "colorscale": scale, "cmin": -reach, "cmax": reach}
        marker["colorbar"] = {"title": "mm", "thickness": 12, "len": 0.6}
    figure = go.Figure()
    for points, name, style in ((cloud.points, "Wall", marker), (profile.obstructions, "Obstruction", {"color": RED})):
        x, y, z = points.T.astype(np.float32)
        figure.add_scatter3d(x=x, y=y, z=z, name=name, mode="markers", marker={"size": 2.5} | style)
    turn, away = (
        np.radians(azimuth_deg),
        1.9 * max(np.ptp(profile.grid.depths) / profile.grid.centreline.radius / 2, 1) ** (2 / 3),
    )
    scene = {
        "aspectmode": "data",
        "xaxis_title": "To 12 o'clock",
        "yaxis": {"title": "To 3 o'clock", "autorange": "reversed"},
        "zaxis": {"title": "Depth (mm)", "autorange": "reversed"},
        "camera_eye": {"x": away * np.cos(turn), "y": -away * np.sin(turn), "z": 0.4 * away},
    }
    return figure.update_layout(scene=scene, height=620, margin=MARGIN, showlegend=False)


def toy_mesh(mesh: Mesh, colours: Float[np.ndarray, "vertex 3"]) -> go.Figure:
    """`mesh` is Y-up, and seen first from +Z."""
    (x, y, z), (i, j, k) = mesh.vertices.T.astype(np.float32), mesh.triangles.T.astype(np.uint32)
    lighting = {
        "ambient": 0.8,
        "diffuse": 0.3,
        "specular": 0.02,
        "fresnel": 0,
        "facenormalsepsilon": 0,
        "vertexnormalsepsilon": 0,
    }
    trace = go.Mesh3d(x=z, y=x, z=y, i=i, j=j, k=k, vertexcolor=to_bytes(colours), lighting=lighting, hoverinfo="skip")
    scene = {f"{axis}axis_visible": False for axis in "xyz"} | {
        "aspectmode": "data",
        "camera_eye": {"x": 1.75, "y": 0.4, "z": 0.4},
    }
    return go.Figure(trace, {"scene": scene, "height": 480, "margin": MARGIN})
