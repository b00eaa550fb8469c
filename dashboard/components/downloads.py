"""The Downloads view of the Shaft page.

A download button serves what it was drawn with, even if a field was edited just before the click. So files that
hold a verdict are offered only in a modal dialog. An ordinary button opens it, whose click also submits the fields,
and no field can be edited while it is open.
"""

import json
import re
from collections.abc import Callable

import streamlit as st

from dashboard import loading
from dashboard.components.command_options import format_mm
from dashboard.components.verdict import format_summary, show_panel
from dashboard.evaluation import Evaluation
from dashboard.widgets import download, guarded
from trainer.errors import InputError
from trainer.reports.page import report_page

GEOMETRY_FILES = ("sections.csv", "wall.ply", "mesh.ply")


def format_file_stem(evaluation: Evaluation) -> str:
    """Return a file name, without suffix, of the shaft, the capsule, any requested depth range and the verdict."""
    report = evaluation.report
    parts = [re.sub(r"[^\w.-]+", "_", evaluation.shaft.name)]
    if report["capsule_diameter_mm"]:
        parts.append(f"{format_mm(report['capsule_diameter_mm'])}x{format_mm(report['capsule_length_mm'])}")
    if report["requested_depth_range_mm"]:
        parts.append("to".join(map(format_mm, report["requested_depth_range_mm"])))
    return "-".join([*parts, evaluation.verdict.status])


def render_html(evaluation: Evaluation) -> str:
    shaft, passage = evaluation.shaft, evaluation.verdict.passage
    frame = loading.frame_of(shaft.directory, passage.spot)
    return report_page(evaluation.report, shaft.measurement.profile, passage, frame)


def render_json(evaluation: Evaluation) -> str:
    return json.dumps(evaluation.report, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def _offer_report(evaluation: Evaluation, suffix: str, render: Callable[[Evaluation], str]) -> None:
    def render_if_current() -> str:
        if not evaluation.shaft.is_current():
            raise InputError(f"{evaluation.shaft.name} has changed since this verdict was shown. Reload the page.")
        return render(evaluation)

    st.download_button(
        f"Save as {suffix.upper()}",
        render_if_current,
        f"{format_file_stem(evaluation)}.{suffix}",
        type="primary" if suffix == "html" else "secondary",
        icon=":material/download:",
        on_click="ignore",
    )


@st.dialog("Save the report", width="medium")
@guarded()
def _show_report_dialog(evaluation: Evaluation) -> None:
    show_panel(evaluation.verdict.status, format_summary(evaluation))
    with st.container(horizontal=True):
        _offer_report(evaluation, "html", render_html)
        _offer_report(evaluation, "json", render_json)


def show_downloads(evaluation: Evaluation) -> None:
    if st.button("The report for this capsule", type="primary", icon=":material/description:"):
        _show_report_dialog(evaluation)
    st.caption("The measured geometry, which is the same for every capsule:")
    with st.container(horizontal=True):
        for name in GEOMETRY_FILES:
            download(evaluation.shaft.directory / name, name)
