"""All runs, one run's details, and starting a training."""

from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import streamlit as st
from pydantic import ValidationError

from dashboard import folders, loading, watching
from dashboard.components.command_options import format_mm
from dashboard.components.selection import (
    get_default_name,
    open_page,
    resolve_run_name,
    select_run,
    set_run_name,
    show_unavailable,
)
from dashboard.components.verdict import rerun_when
from dashboard.evaluation import SavedRequest, is_report_current
from dashboard.jobs import Job, all_jobs, job_of, start_demo, start_once
from dashboard.widgets import badge, complain, guarded
from trainer.catalogue import Summary, find_data
from trainer.shaft.verdict import Status
from trainer.training.config import preset_names

COLUMNS = {
    "Picture": st.column_config.ImageColumn("", width=70),
    "Widest capsule": st.column_config.NumberColumn(format="%.1f mm"),
    "PSNR": st.column_config.NumberColumn(format="%.2f dB"),
    "SSIM": st.column_config.NumberColumn(format="%.3f"),
    "LPIPS": st.column_config.NumberColumn(format="%.3f"),
    "Changed": st.column_config.DatetimeColumn(format="YYYY-MM-DD HH:mm"),
}


class SavedVerdict(SavedRequest):
    verdict: Status


def state_of(summary: Summary, job: Job | None) -> str:
    """A run's record cannot show a job that ended between two stages."""
    if job is None or summary.fault or summary.state == "running":
        return summary.state
    unfinished = not summary.run.finished("measure" if job.kind == "inspect" else "fit")
    return state if (state := job.state) == "running" or (unfinished and state != "done") else summary.state


def format_verdict(summary: Summary) -> str:
    """Return the saved verdict with its capsule and any depth range, or "Outdated" if earlier rules decided it."""
    if not summary.report:
        return ""
    if not is_report_current(summary):
        return "Outdated"
    try:
        report = SavedVerdict.model_validate(summary.report)
    except ValidationError:
        return "Damaged report"
    text = report.verdict.upper()
    if report.capsule_diameter_mm:
        text += f" at {format_mm(report.capsule_diameter_mm)} x {format_mm(report.capsule_length_mm)} mm"
    if report.requested_depth_range_mm:
        text += ", {} to {} mm deep only".format(*map(format_mm, report.requested_depth_range_mm))
    return text


def row_of(summary: Summary, job: Job | None) -> dict[str, Any]:
    report = summary.report if is_report_current(summary) else {}
    numbers = {"Widest capsule": report.get("max_capsule_diameter_mm")}
    numbers |= {name: summary.metrics.get(name.lower()) for name in ("PSNR", "SSIM", "LPIPS")}
    return {
        "Picture": loading.thumbnail(summary),
        "Run": folders.name_of(summary.run.folder),
        "Kind": summary.kind,
        "Model": summary.model,
        "Data": summary.data,
        "State": state_of(summary, job),
        "Verdict": format_verdict(summary),
        **{name: value if isinstance(value, int | float) else float("nan") for name, value in numbers.items()},
        "Changed": datetime.fromtimestamp((summary.run.folder / "run.json").stat().st_mtime),
    }


def listing(summaries: list[Summary], selected_name: str) -> None:
    """The ticked row is always that of `selected_name`. Streamlit alone would keep its index through a search."""
    jobs = {job.out: job for job in reversed(all_jobs())}
    rows = pd.DataFrame([row_of(summary, jobs.get(summary.run.folder)) for summary in summaries])
    search, *filters = st.columns([2, 1, 1, 1])
    text = search.text_input("Search", placeholder="A run's name or data")
    shown = rows[(rows.Run + " " + rows.Data).str.contains(text, case=False, regex=False)]
    for column, name in zip(filters, ("Kind", "Model", "State"), strict=True):
        if chosen := column.multiselect(name, sorted(set(rows[name]) - {""}), placeholder="All"):
            shown = shown[shown[name].isin(chosen)]

    names = tuple(shown.Run)
    key = f"runs/{hash(names)}"

    def select_row() -> None:
        for index in st.session_state[key]["selection"]["rows"]:
            set_run_name(names[index])

    st.session_state[key] = {"selection": {"rows": [names.index(selected_name)] if selected_name in names else []}}
    st.dataframe(
        shown,
        hide_index=True,
        column_config=COLUMNS,
        row_height=44,
        placeholder="",
        key=key,
        on_select=select_row,
        selection_mode="single-row",
    )


def start_work(run_directory: Path, command: list[object]) -> Job:
    return Job.new("work", run_directory.name, run_directory).start(command)


def get_measure_arguments(summary: Summary) -> list[str]:
    """Return the options that the run was last measured with, as far as run.json still records them."""
    inputs = summary.run.inputs("measure")
    options = {
        "capsule": inputs.get("capsule"),
        "reference-diameter": inputs.get("reference"),
        "depth-range": ",".join(map(str, inputs.get("depth range") or ())),
    }
    return [f"--{name}={value}" for name, value in options.items() if value]


def actions(summary: Summary, busy: bool) -> None:
    folder, trained = summary.run.folder, summary.run.checkpoint.exists()
    commands: dict[str, list[object]] = {}
    if summary.kind == "shaft" and summary.run.finished("fit") and not is_report_current(summary):
        commands["Measure again"] = ["measure", folder, *get_measure_arguments(summary)]
    if trained and summary.run.finished("fit"):
        commands["Score the test views"] = ["test", folder]
        for over in ("noise", "resolution") if summary.kind == "toy model" else ():
            commands[f"Sweep {over}"] = ["sweep", folder, "--over", over]
    elif summary.run.config.exists():
        commands["Finish training"] = ["fit", "--resume", "--out", folder]
    with st.container(horizontal=True):
        if summary.report and st.button("Open the verdict", type="primary"):
            open_page("shaft", folder)
        if trained and st.button("Look around"):
            open_page("views", folder)
        for label, command in commands.items():
            if st.button(label, disabled=busy):
                start_once(tuple(command), partial(start_work, folder, command))
                st.rerun()


def details(summary: Summary | None, job: Job | None) -> None:
    if summary and summary.fault:
        complain(summary.fault)
        return
    if summary:
        actions(summary, "running" in (summary.state, job and job.state))
    if job and not (summary and summary.state == "running" and job.state != "running"):
        watching.watch(job)
    elif summary:
        badge(summary.state)
        st.fragment(guarded()(watching.curves), run_every=3 if summary.state == "running" else None)(summary.run)
        with st.expander("Log"):
            stages = (
                f"{name}: {stage['state']}, {stage.get('seconds', '?')} s" for name, stage in summary.stages.items()
            )
            st.code("\n".join(stages) or "No stage has run.", None)
    if summary and summary.run.config.exists():
        with st.expander("Settings"):
            st.code(summary.run.config.read_text("utf-8"), "yaml")


def training_form() -> None:
    if not (choices := find_data(folders.data())):
        st.text(f"Put a scene, photos or a CO3D tree into {folders.data()}.")
        return
    data = st.selectbox("Data", choices, None, format_func=folders.name_of, key="training data")
    preset = st.selectbox("Model", preset_names(), None, placeholder="Chosen from the data")
    minutes = st.number_input("Time limit (minutes)", 0.1, 100_000.0, None, placeholder="None")
    seed = st.number_input("Seed", 0, 2**31 - 1)

    def start_job() -> Job:
        assert data is not None
        job = Job.new("fit", f"{data.name}-{preset or 'fit'}")
        options = [f"--preset={preset}"] * bool(preset) + (
            [f"--trainer.max_time=00:00:00:{round(60 * minutes)}"] if minutes else []
        )
        return job.start(["fit", folders.sealed(data), "--out", job.out, "--seed", seed, *options])

    if st.button("Start training", type="primary", disabled=data is None):
        open_page("runs", start_once((data, preset, minutes, seed), start_job).out)


with st.container(horizontal=True, vertical_alignment="center"):
    st.header("Runs", anchor=False)
    with st.popover("Train a model", icon=":material/add:"), guarded():
        training_form()
summaries = loading.summaries()
by_folder = {summary.run.folder: summary for summary in summaries}
starting = [job.out for job in all_jobs() if job.kind != "toy" and job.state != "done" and not job.out.exists()]
directories = [*starting, *by_folder]
run_name = resolve_run_name("Runs", get_default_name(directories))
if summaries:
    stamps = {directory: loading.stamp(directory) for directory, summary in by_folder.items() if summary.report}
    rerun_when(lambda: any(loading.stamp(directory) != stamp for directory, stamp in stamps.items()))
    listing(summaries, run_name)
else:
    st.markdown("There are no runs yet. The demo films a simulated shaft and inspects it, in a minute or two.")
    if st.button("Start the demo", type="primary", icon=":material/play_arrow:"):
        open_page("inspect", start_once("demo", start_demo).out)
if directories:
    with st.container(border=True), guarded():
        if run_directory := select_run("Run", directories, run_name):
            details(by_folder.get(run_directory), job_of(run_directory))
        else:
            show_unavailable(run_name, "run")
