"""Shows a verdict: its banner and its main figures."""

from collections.abc import Callable
from html import escape

import streamlit as st

from dashboard.components.command_options import format_mm, replace_flags
from dashboard.evaluation import Evaluation

COLORS = {"pass": "#1b7a3d", "fail": "#c62828", "inconclusive": "#9a5b00"}
MAX_LISTED_BLOCKERS = 6
CHECK_INTERVAL_S = 2.0
DATE_FORMAT = "%Y-%m-%d %H:%M UTC"


def rerun_when(is_outdated: Callable[[], bool]) -> None:
    """Poll `is_outdated` while the page is open, and redraw the page as soon as it returns True."""

    @st.fragment(run_every=CHECK_INTERVAL_S)
    def check_page() -> None:
        if is_outdated():
            st.rerun()

    check_page()


def _format_list(lines: list[str]) -> str:
    items = "".join(f"<li>{escape(replace_flags(line))}</li>" for line in lines)
    return f'<ul style="margin:2px 0 0;padding-left:18px">{items}</ul>'


def _format_blockers(messages: list[str]) -> str:
    if not messages:
        return ""
    html = '<div style="margin-top:6px"><b>What blocks a pass</b></div>' + _format_list(messages[:MAX_LISTED_BLOCKERS])
    if remaining := messages[MAX_LISTED_BLOCKERS:]:
        html += f"<details><summary>{len(remaining)} more</summary>{_format_list(remaining)}</details>"
    return html + '<div style="margin-top:6px"><b>Notes</b></div>'


def format_summary(evaluation: Evaluation) -> str:
    """Return HTML that names the verdict with its shaft, capsule, depths and date."""
    shaft, report = evaluation.shaft, evaluation.report
    capsule = "No capsule given"
    if report["capsule_diameter_mm"]:
        diameter, length = format_mm(report["capsule_diameter_mm"]), format_mm(report["capsule_length_mm"])
        capsule = f"Capsule {diameter} \N{MULTIPLICATION SIGN} {length} mm"
    top_mm, bottom_mm = report["depth_span_mm"]
    extent = "the requested range only" if report["requested_depth_range_mm"] else "all the data"
    warning = " This is not a pass." if evaluation.verdict.status == "inconclusive" else ""
    source = report["provenance"].get("shaft_name") or report["provenance"].get("source") or shaft.name
    origin = "" if source == shaft.name else f", from {escape(str(source))}"
    return (
        f'<b style="font-size:32px;margin-right:16px">{evaluation.verdict.status.upper()}</b> '
        f'<span style="font-size:18px">{capsule}, from {top_mm:.0f} to {bottom_mm:.0f} mm deep ({extent}).{warning}'
        f"<br>Shaft <b>{escape(shaft.name)}</b>{origin}, measured {shaft.measured_at:{DATE_FORMAT}}.</span>"
    )


def show_panel(status: str, html: str) -> None:
    style = f"background:{COLORS[status]};color:white;padding:14px 22px;border-radius:8px;overflow-wrap:anywhere"
    st.html(f'<div class="verdict" role="status" style="{style}">{html}</div>')


def show_banner(evaluation: Evaluation) -> None:
    """Show the verdict with its blockers and notes, until the run's files change."""
    blockers = [blocker.message for blocker in evaluation.verdict.pass_blockers]
    notes = [reason for reason in evaluation.report["reasons"] if reason not in blockers]
    rerun_when(lambda: not evaluation.shaft.is_current())
    show_panel(evaluation.verdict.status, format_summary(evaluation) + _format_blockers(blockers) + _format_list(notes))


def show_metrics(evaluation: Evaluation) -> None:
    report = evaluation.report
    qualifier = ", on seen wall" if report["unseen_mm"] else ""
    widest = f"{report['max_capsule_diameter_mm']:.1f} \N{PLUS-MINUS SIGN} {report['uncertainty_mm']:.1f} mm"
    limit_mm = report["detection_limit_mm"]
    metrics = {
        f"Widest capsule{qualifier}": widest,
        f"Margin{qualifier}": None if report["margin_mm"] is None else f"{report['margin_mm']:+.1f} mm",
        "Least clearance": report["min_clearance_mm"] and f"{report['min_clearance_mm']:.1f} mm",
        "Wall seen in the span": f"{report['coverage_pct']:g}%",
        "Could miss objects under": None if limit_mm is None else f"{limit_mm:.1f} mm",
    }
    for column, (label, value) in zip(st.columns([3, 2, 2, 2, 2]), metrics.items(), strict=True):
        column.metric(label, value)
