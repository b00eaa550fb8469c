"""Scores across runs, the papers' sweeps, and one view by several methods."""

from pathlib import Path

import numpy as np
import pandas as pd
import streamlit as st

from dashboard import folders, loading
from dashboard.widgets import chart, guarded, plain, show, tabs
from trainer.catalogue import Summary
from trainer.errors import InputError
from trainer.evaluation.comparison import DESCRIBED, compare
from trainer.evaluation.sweeps import gather_sweeps
from trainer.io.images import read_image
from trainer.io.tables import table_text
from trainer.reports import charts

MAX_PICTURES = 3
SWEPT = {
    "retention": ("psnr", "ssim", "lpips"),
    "sources": ("psnr", "ssim", "chamfer"),
    "resolution": ("perceptual", "psnr"),
    "noise": ("lpips", "psnr"),
    "allotment": ("samples_per_ray", "psnr"),
}


def scores(chosen: list[Path]) -> None:
    comparison = compare(chosen)
    st.download_button(
        "CSV", table_text(comparison.table()), "comparison.csv", icon=":material/download:", on_click="ignore"
    )
    st.caption(
        "Runs that differ only in their seed share a row, as mean and standard deviation. Each table has one protocol."
    )
    for number, protocol in enumerate(comparison.protocols, 1):
        columns = [column for column in comparison.columns if column[1] == number]
        rows = [row for row, own in comparison.values.items() if any(column in own for column in columns)]
        with st.container(border=True):
            cells = {charts.LABELS[column[0]]: [comparison.cell(row, column) for row in rows] for column in columns}
            st.dataframe(pd.DataFrame({"Method": rows} | cells), hide_index=True)
            for place, column in zip(st.columns(len(columns)), columns, strict=True) if len(rows) > 1 else ():
                with place:
                    chart(
                        charts.bars({row: comparison.summary(row, column) for row in rows}, column[0]), key=str(column)
                    )
            st.caption(
                plain(
                    "; ".join(
                        f"{key.replace('_', ' ')}: {value}" for key, value in protocol.items() if key not in DESCRIBED
                    )
                )
            )


def sweeps(chosen: list[Summary]) -> None:
    found = gather_sweeps({folders.name_of(folders.sealed(own.run.folder)): own.run for own in chosen})
    if not found:
        st.info(
            "These runs have no sweep. For retention, inspect one capture with several shares of frames and "
            "score each run. For the others, score or sweep a toy model on the Runs page."
        )
    for over, lines in found.items():
        st.subheader(charts.LABELS[over], anchor=False)
        for column, metric in zip(st.columns(len(SWEPT[over])), SWEPT[over], strict=True):
            with column:
                chart(charts.curves(lines, over, metric), key=f"{over}/{metric}")


def pictures_of(summary: Summary, name: str) -> tuple[np.ndarray, np.ndarray | None]:
    """A run's picture of a test view, and the truth if the run has it."""
    folder, case = summary.run.folder, None
    if summary.kind == "imported":
        place = [row["view"] for row in summary.metrics["views"]].index(name)
        return read_image(folders.inside(folder / "renders" / "test" / "colour" / f"{place:04d}.png")), None
    if summary.kind == "toy model":
        case = next(
            (place for place, own in enumerate(loading.cases(folder)) if f"{own.sequence.name}/{own.target}" == name), 0
        )
    subject = loading.subject(folder, loading.stamp(folder), case)
    if name not in subject.names:
        raise InputError(f"{folder} was scored on other data than its own, which the dashboard does not have.")
    with loading.MODELS:
        view = subject.names.index(name)
        return subject.render(subject.cameras, view, real=True).rgb.numpy(), subject.truth(view)


def side_by_side(chosen: list[Summary]) -> None:
    named = {folders.name_of(own.run.folder): own for own in chosen}
    pictures = {name: own.metrics["protocol"]["test_pictures"] for name, own in named.items()}
    left, middle, right = st.columns([1, 2, 1])
    first = left.selectbox("Run", named)
    alike = [name for name in named if name != first and pictures[name] == pictures[first]]
    others = middle.multiselect(
        "Beside runs with the same test views", alike, alike[: MAX_PICTURES - 1], max_selections=MAX_PICTURES - 1
    )
    view = right.selectbox("Test view", dict.fromkeys(row["view"] for row in named[first].metrics["views"]))
    columns, truth = st.columns(len(others) + 2), None
    for column, name in zip(columns[1:], [first, *others], strict=True):
        with column, guarded():
            picture, own_truth = pictures_of(named[name], view)
            truth = truth if own_truth is None else own_truth
            psnr = next(row["psnr"] for row in named[name].metrics["views"] if row["view"] == view)
            show(picture, f"{name}: {psnr:.2f} dB")
    if truth is not None:
        with columns[0]:
            show(truth, "The truth")


st.header("Compare", anchor=False)
scored = {folders.name_of(own.run.folder): own for own in loading.summaries() if own.metrics}
if not scored:
    st.markdown("No run has been scored yet. Choose one on the Runs page, and press **Score the test views**.")
    st.stop()
names = st.multiselect("Runs", scored, placeholder=f"All {len(scored)} scored runs") or list(scored)
view = tabs(["Scores", "Sweeps", "Side by side"], "Comparison")
if view == "Scores":
    scores([scored[name].run.folder for name in names])
else:
    (sweeps if view == "Sweeps" else side_by_side)([scored[name] for name in names])
