"""One shaft's verdict and measurements."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import plotly.graph_objects as go
import streamlit as st

from dashboard import folders, loading
from dashboard.components.command_options import format_mm, parse_capsule, parse_depth_range, replace_flags
from dashboard.components.downloads import show_downloads
from dashboard.components.selection import (
    get_last_run_name,
    open_page,
    resolve_run_name,
    select_run,
    show_unavailable,
)
from dashboard.components.survey_change import show_survey_change
from dashboard.components.verdict import rerun_when, show_banner, show_metrics
from dashboard.evaluation import Evaluation, MeasuredShaft, evaluate_shaft, is_report_current, load_shaft
from dashboard.jobs import all_jobs
from dashboard.watching import segments
from dashboard.widgets import chart, clicked, complain, guarded, plain, show, tabs
from trainer.catalogue import Summary
from trainer.errors import InputError
from trainer.reports import charts, figures, solids
from trainer.runs import Run
from trainer.shaft.profile import Profile
from trainer.shaft.verdict import Passage
from trainer.shaft.wall_map import SLICE_MM


def with_targets(figure: go.Figure, profile: Profile) -> go.Figure:
    """Unseen bars across the first panel take the clicks."""
    step = figures.map_axes(profile.grid)[0]
    places, unseen = profile.grid.depths[::step].tolist(), {"color": "rgba(0,0,0,0)", "line_width": 0}
    bars = {"y": places, "x": [1] * len(places), "width": step * SLICE_MM, "orientation": "h", "xaxis": "x3"}
    figure.add_bar(**bars, marker=unseen, hovertemplate="%{y:.0f} mm<extra></extra>", showlegend=False)
    return figure.update_layout(
        xaxis3={"overlaying": "x", "range": [0, 1], "visible": False, "fixedrange": True}, height=500
    )


def slice_details(folder: Path, profile: Profile, row: int, passage: Passage) -> None:
    depth, (left, right) = profile.grid.depths[row], st.columns([3, 2], gap="large")
    with left:
        chart(figures.residuals(profile, depth))
    own = profile.part(row, 1)
    spot = own.grid.points(own.radii)[0, np.nan_to_num(own.deviation(0)[0], nan=np.inf).argmin()]
    if frame := loading.frame_of(folder, passage.spot if abs(passage.spot[2] - depth) < SLICE_MM else spot):
        with right:
            show(frame[1], f"Frame {frame[0]}, contrast stretched. The ring marks the slice's innermost point.")


@st.fragment
@guarded()
def depth_view(
    folder: Path, profile: Profile, report: dict[str, Any], passage: Passage, figure: go.Figure, legend: str
) -> None:
    depths, key, state = profile.grid.depths, f"depth/{folder}", f"chart/{folder}/{legend}"

    def row_at(depth: float) -> int:
        return int(np.abs(depths - depth).argmin())

    def choose() -> None:
        if place := clicked(st.session_state[state]):
            st.session_state[key] = float(depths[row_at(place[1])])

    st.session_state.setdefault(key, float(depths[row_at(report["tight_spot"]["depth_mm"])]))
    left, right = st.columns([3, 2], gap="large")
    with left:
        chart(figure, key=state, on_select=choose, selection_mode="points")
        st.caption(f"Click a depth in the left panel to see its section. {legend} Grey depths are outside the verdict.")
    with right:
        row = row_at(
            st.slider("Section at depth (mm)", float(depths[0]), float(depths[-1]), step=SLICE_MM, format="%g", key=key)
        )
        if np.isnan(profile.kasa[row, 2]):
            st.warning("Too little wall was seen at this depth to fit a circle.")
            return
        chart(figures.section(profile, depths[row], report, passage.placement))
        circles = {"Kasa": profile.kasa, "Pratt": profile.pratt, "clearance": profile.inscribed}
        sizes = ", ".join(f"{name} {2 * own[row, 2]:.1f}" for name, own in circles.items() if np.isfinite(own[row, 2]))
        unseen = "" if profile.seen[row].all() else f" **Only {360 * profile.seen[row].mean():.0f} degrees were seen.**"
        st.caption(
            f"Diameters: {sizes} mm.{unseen}" + " **This depth is outside the verdict.**" * (not profile.in_span[row])
        )
    slice_details(folder, profile, row, passage)


def frames_view(folder: Path) -> None:
    if not (path := folder / "scene" / "frames.csv").exists():
        st.info("This shaft was not measured from footage.")
        return
    frames = loading.table(path)
    score = st.radio("Score", ["sharpness_pct", "nr_snr_db"], format_func=charts.LABELS.__getitem__, horizontal=True)
    chart(charts.frame_scores(frames, score))
    st.caption(
        f"{frames.kept.sum()} of {len(frames)} frames were kept. Blur raises the paper's NR-SNR, so by default "
        "sharpness chooses."
    )


def input_request(shaft: MeasuredShaft, columns: list[Any]) -> Evaluation:
    """Show the capsule and depth fields, and evaluate them. An empty field means the value of the saved request.

    Streamlit keeps the values of bound fields for the session, so each key names the shaft that its value is for.
    """
    saved = shaft.saved_request
    saved_diameter = format_mm(saved.capsule_diameter_mm) if saved.capsule_diameter_mm else ""
    saved_range = " to ".join(map(format_mm, saved.requested_depth_range_mm or ())) or "All"
    fields = (
        ("Capsule diameter (mm)", "diameter", saved_diameter, None),
        ("Capsule length (mm)", "length", format_mm(saved.capsule_length_mm), None),
        ("Depth range (mm)", "depths", saved_range, "Such as 200 to 1800, or All."),
    )
    diameter, length, depth_range = (
        column.text_input(
            label, key=f"{key}.{shaft.name}", placeholder=default, help=hint, live="400ms", bind="query-params"
        ).strip()
        or default
        for column, (label, key, default, hint) in zip(columns, fields, strict=True)
    )
    return evaluate_shaft(shaft, parse_capsule(diameter, length) if diameter else None, parse_depth_range(depth_range))


def show_views(evaluation: Evaluation, other_directories: list[Path]) -> None:
    shaft, report, passage = evaluation.shaft, evaluation.report, evaluation.verdict.passage
    directory, measurement = shaft.directory, shaft.measurement
    profile = replace(measurement.profile, span_mm=tuple(report["depth_span_mm"]))
    segment_views = ["Segments"] if Run(directory).deep else []
    labels = ["Clearance", "Unrolled wall", "Cloud", "Frames", *segment_views, "What moved", "Downloads"]
    view = tabs(labels, "View/deep" if segment_views else "View")
    if view == "Clearance":
        figure = with_targets(figures.logs(profile, report), profile)
        depth_view(directory, profile, report, passage, figure, "Amber depths have unseen wall.")
    elif view == "Unrolled wall":
        figure = with_targets(figures.unrolled(profile, report), profile)
        depth_view(directory, profile, report, passage, figure, "Red reaches into the bore. Amber was not seen.")
    elif view == "Cloud":
        photograph = st.toggle("As photographed", disabled=measurement.preview.colours is None)
        chart(solids.shaft_cloud(measurement, photograph, report["tight_spot"]["azimuth_deg"]))
        st.caption(f"{len(measurement.preview):,} of {report['provenance']['points']:,} points, and every obstruction.")
    elif view == "Frames":
        frames_view(directory)
    elif view == "Segments":
        saved = shaft.saved_request
        is_saved_request = evaluation.capsule == saved.capsule and report["requested_depth_range_mm"] is None
        segments(Run(directory), is_saved_request and is_report_current(Summary.of(directory)))
    elif view == "What moved":
        show_survey_change(shaft, other_directories)
    else:
        show_downloads(evaluation)
    if report["provenance"].get("frames"):
        st.caption("Fieldgauge's accuracy from footage has been measured mostly on simulated shafts.")


def show_missing_verdict(directory: Path, summary: Summary | None, has_job: bool) -> None:
    stamp = loading.stamp(directory)
    rerun_when(lambda: loading.stamp(directory) != stamp)
    if summary and summary.fault:
        complain(summary.fault)
        return
    st.warning(
        f"{plain(folders.name_of(directory))} has no verdict: its inspection is unfinished, or the run has changed "
        "since it was measured."
    )
    if st.button("Open the run"):
        open_page("inspect" if has_job else "runs", directory)


def show_page() -> None:
    summaries = {summary.run.folder: summary for summary in loading.summaries()}
    unfinished_directories = [job.out for job in all_jobs() if job.kind == "inspect" and job.state != "done"]
    shaft_directories = [path for path, summary in summaries.items() if summary.kind == "shaft" or summary.fault]
    directories = list(dict.fromkeys([*unfinished_directories, *shaft_directories]))
    only_name = folders.name_of(directories[0]) if len(directories) == 1 else ""
    name = resolve_run_name("Shaft", get_last_run_name() or only_name)
    if not directories:
        st.header("Shaft", anchor=False)
        st.markdown("No shaft has been measured yet.")
        st.page_link("app_pages/inspect.py", label="Inspect one", icon=":material/arrow_forward:")
        return
    selection_column, *field_columns = st.columns([2, 1, 1, 1])
    with selection_column:
        directory = select_run("Shaft", directories, name, placeholder="Choose a shaft")
    if directory is None:
        if name:
            show_unavailable(name, "measured shaft")
        return
    summary = summaries.get(directory)
    if not (summary and summary.report):
        show_missing_verdict(directory, summary, directory in unfinished_directories)
        return
    try:
        evaluation = input_request(load_shaft(directory), field_columns)
    except InputError as error:
        complain(replace_flags(str(error)))
        return
    show_banner(evaluation)
    show_metrics(evaluation)
    show_views(evaluation, [path for path, other in summaries.items() if other.report and path != directory])


show_page()
