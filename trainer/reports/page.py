"""report.html: one file that opens offline and prints."""

from datetime import UTC, datetime
from typing import Any

import cv2
import numpy as np
from jinja2 import Environment, PackageLoader
from markupsafe import Markup

from trainer import __version__
from trainer.data.images import resized
from trainer.data.scene import Scene
from trainer.io.images import read_image
from trainer.reports import figures
from trainer.shaft.profile import Profile
from trainer.shaft.verdict import Passage

FRAME_WIDTH = 720
DATE_FORMAT = "%Y-%m-%d %H:%M UTC"


def source_frame(scene: Scene, spot: np.ndarray) -> tuple[str, np.ndarray] | None:
    """The name and picture of the nearest view that shows a spot away from its edge, with the spot ringed."""
    cameras, best = scene.cameras, None
    for index, view in enumerate(scene.views):
        place = cameras.project(index, spot[None])[0] / [view.lens.width, view.lens.height]
        cost = np.linalg.norm(cameras.centres[index] - spot) * (1 + 3 * (np.abs(place - 0.5).max() > 0.3))
        if np.isfinite(place).all() and (best is None or cost < best[0]):
            best = cost, view, place
    if best is None:
        return None
    _, view, place = best
    size = FRAME_WIDTH, round(FRAME_WIDTH * view.lens.height / view.lens.width)
    picture = cv2.normalize(resized(read_image(view.image), *size), np.empty(0), 0, 255, cv2.NORM_MINMAX)
    x, y = (place * size).astype(int).tolist()
    return view.name, cv2.circle(picture, (x, y), 40, (230, 40, 40), 2, cv2.LINE_AA)


def report_page(
    report: dict[str, Any], profile: Profile, passage: Passage, frame: tuple[str, np.ndarray] | None
) -> str:
    drawn = {
        "section": figures.section(profile, report["tight_spot"]["depth_mm"], report, passage.placement),
        "logs": figures.logs(profile, report),
        "unrolled": figures.unrolled(profile, report),
    }
    for figure in drawn.values():
        figure.update_layout(template="simple_white")
    config = {"displayModeBar": False, "responsive": True}
    plots = {
        name: Markup(figure.to_html(config, include_plotlyjs=not index, full_html=False, div_id=name, validate=False))
        for index, (name, figure) in enumerate(drawn.items())
    }
    provenance, now = report["provenance"], datetime.now(UTC)
    measured_at = provenance.get("measured_at")
    return (
        Environment(loader=PackageLoader("trainer.reports", "."), autoescape=True)
        .get_template("report.html.jinja")
        .render(
            report,
            plots=plots,
            frame=frame and {"name": frame[0], "uri": figures.picture_uri(frame[1])},
            version=__version__,
            written=now.strftime(DATE_FORMAT),
            measured=(datetime.fromisoformat(measured_at).astimezone(UTC) if measured_at else now).strftime(
                DATE_FORMAT
            ),
            shaft_name=provenance.get("shaft_name") or provenance.get("source", ""),
        )
    )
