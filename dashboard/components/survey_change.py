"""The "What moved" view of the Shaft page."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import streamlit as st

from dashboard import folders
from dashboard.components.verdict import DATE_FORMAT
from dashboard.evaluation import MeasuredShaft, evaluate_saved_request, load_shaft
from dashboard.widgets import chart, plain
from trainer.reports import surveys
from trainer.runs import Run
from trainer.shaft.change import change_between


def get_creation_time(directory: Path) -> datetime:
    """Return when the run was created. Where run.json does not say, return the time of the run's oldest file."""
    if created := Run(directory).record().get("created"):
        return datetime.fromisoformat(created).astimezone(UTC)
    return datetime.fromtimestamp(min(path.stat().st_mtime for path in directory.rglob("*") if path.is_file()), UTC)


def _order_surveys(*shafts: MeasuredShaft) -> list[MeasuredShaft]:
    """Return the two `shafts` with the earlier first, whichever of them the page was opened from."""
    times = {shaft.name: get_creation_time(shaft.directory) for shaft in shafts}
    ordered = sorted(shafts, key=lambda shaft: (times[shaft.name], shaft.name))
    with st.container(horizontal=True, vertical_alignment="center"):
        description = st.empty()
        if st.toggle(
            "They were surveyed in the other order",
            key=f"swap/{ordered[0].name}/{ordered[1].name}",
            persist_state="session",
        ):
            ordered.reverse()
    earlier, later = (f"**{plain(shaft.name)}** (run created {times[shaft.name]:{DATE_FORMAT}})" for shaft in ordered)
    description.markdown(f"The change from {earlier} to {later}.")
    return ordered


def show_survey_change(shaft: MeasuredShaft, other_directories: Sequence[Path]) -> None:
    if not other_directories:
        st.info("Inspect the shaft again, and this view shows what moved.")
        return
    directories_by_name = {folders.name_of(directory): directory for directory in other_directories}
    left, right = st.columns([3, 1])
    other_name = left.selectbox(
        "Another survey of the same shaft",
        directories_by_name,
        None,
        key=f"other.{shaft.name}",
        placeholder="Choose a survey",
        bind="query-params",
    )
    if other_name is None:
        return
    turn_deg = right.number_input(
        "Turn the later by (degrees)", value=None, key=f"turn/{shaft.name}/{other_name}", placeholder="Automatic"
    )
    pair = _order_surveys(shaft, load_shaft(directories_by_name[other_name]))
    change = change_between(pair[0].measurement.profile, pair[1].measurement.profile, turn_deg)
    turn = f"{change.turn_deg:.0f}\N{DEGREE SIGN}"
    if change.matched:
        st.caption(
            f"The walls' texture matches. The later survey is turned by {turn} and shifted by {change.shift_mm:.0f} mm."
        )
    else:
        guess = f" The turn of {turn} is a guess from their shapes." if turn_deg is None else ""
        st.warning(f"The walls' texture does not match, so this may not be the same shaft or the same depths.{guess}")
    chart(surveys.overlaid([(survey.name, survey.measurement.profile) for survey in pair], change))
    threshold_mm = math.hypot(*(evaluate_saved_request(survey).verdict.passage.uncertainty_mm for survey in pair))
    peaks = change.places(threshold_mm)
    st.markdown(
        f"Places that moved by more than the two surveys' uncertainty of {threshold_mm:.1f} mm: **{len(peaks)}**. "
        "Negative is inwards. Depths and clock positions are the earlier survey's. Empty areas were not seen in both."
    )
    if peaks:
        titles = {"moved_mm": "Moved (mm)", "depth_mm": "Depth (mm)", "azimuth_deg": None, "clock": "Clock position"}
        st.dataframe(peaks, column_config=titles)
