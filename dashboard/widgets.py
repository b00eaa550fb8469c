"""What the pages share."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import plotly.graph_objects as go
import streamlit as st

from dashboard import folders
from trainer.errors import InputError
from trainer.io.images import to_bytes
from trainer.reports.figures import picture_uri

STATE_COLOURS: dict[str, Any] = {"done": "green", "running": "blue", "stopped": "orange", "waiting": "gray"}
TARGETS = 64


def plain(text: object) -> str:
    """Markdown that shows exactly this text. A word joiner keeps addresses from becoming links, and :names: icons."""
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", re.sub(r"(:(?=\S)|@|[wW]{3})", "\\1\N{WORD JOINER}", str(text)))


def complain(message: object) -> None:
    text = str(message)
    for root in (folders.data() / "uploads", folders.runs(), folders.data()):
        text = text.replace(f"{root}/", "")
    st.error(plain(text), icon=":material/error:")


@contextmanager
def guarded() -> Iterator[None]:
    """Show an exception as one message. Any but InputError and OSError is our defect, and its traceback is logged."""
    try:
        yield
    except (InputError, OSError) as error:
        complain(error)
    except Exception as error:
        logging.getLogger("dashboard").exception("A page failed")
        complain(
            f"Internal error in Fieldgauge ({type(error).__name__}: {error}). Please report it with the traceback "
            "from the terminal that runs the dashboard."
        )


def badge(state: str, label: str | None = None) -> None:
    st.badge(label or state.capitalize(), color=STATE_COLOURS.get(state, "red"))


def tabs(labels: Sequence[str], key: str) -> str:
    """Unlike Streamlit's tabs, only the chosen one is worked out."""
    return st.segmented_control("View", labels, default=labels[0], required=True, key=key, label_visibility="collapsed")


def chart(figure: go.Figure, **options: Any) -> Any:
    return st.plotly_chart(figure, config={"displayModeBar": False}, **options)


def show(picture: np.ndarray, caption: str | None = None) -> None:
    st.image(
        to_bytes(picture),
        caption and plain(caption),
        width="stretch",
        output_format="PNG" if picture.size < 500_000 else "JPEG",
    )


def clicked(event: Any) -> tuple[float, float] | None:
    points = event["selection"]["points"] if event else []
    return (points[0]["x"], points[0]["y"]) if points else None


def clickable(picture: np.ndarray, height: int = 420) -> go.Figure:
    """A picture under a grid of unseen markers, since only markers can be clicked. Places run from 0 to 1."""
    x, y = np.meshgrid(*[(np.arange(TARGETS) + 0.5) / TARGETS] * 2)
    markers = go.Scatter(
        x=x.ravel().tolist(),
        y=y.ravel().tolist(),
        mode="markers",
        marker={"color": "rgba(0,0,0,0)", "size": 12},
        hoverinfo="none",
    )
    axis = {"visible": False, "fixedrange": True, "constrain": "domain"}
    layout = {
        "images": [
            {
                "source": picture_uri(to_bytes(picture)),
                "xref": "x",
                "yref": "y",
                "x": 0,
                "y": 0,
                "sizex": 1,
                "sizey": 1,
                "sizing": "stretch",
                "layer": "below",
            }
        ],
        "xaxis": axis | {"range": [0, 1]},
        "yaxis": axis | {"range": [1, 0], "scaleanchor": "x", "scaleratio": picture.shape[0] / picture.shape[1]},
        "margin": dict.fromkeys("lrtb", 0),
    }
    return go.Figure(markers, layout | {"height": height, "showlegend": False})


def download(path: Path, label: str, **options: Any) -> None:
    """The file is read only when the button is pressed."""
    if folders.inside(path).is_file():
        st.download_button(label, path.read_bytes, path.name, icon=":material/download:", on_click="ignore", **options)
