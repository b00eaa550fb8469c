"""A job's or a run's progress, refreshed while it works."""

import streamlit as st

from dashboard import folders, loading
from dashboard.components.command_options import replace_flags
from dashboard.evaluation import is_report_current
from dashboard.jobs import Job
from dashboard.widgets import badge, chart, complain, guarded
from trainer.catalogue import Summary
from trainer.reports import charts
from trainer.runs import Run

STAGES = {
    "prepare": "Choose and pose frames",
    "fit": "Train the field",
    "export": "Check the wall",
    "measure": "Measure",
}
REFRESH_S = 1.5


def stages(job: Job, state: str) -> None:
    out = job.out
    labels = {"measure": STAGES["measure"]} if job.get_last_command()[0] == "measure" else STAGES
    done = Summary.of(folders.sealed(out, deep=False)).stages if (out / "run.json").exists() else {}
    for number, (column, (name, label)) in enumerate(zip(st.columns(len(labels)), labels.items(), strict=True), 1):
        stage = done.get(name, {"state": "waiting"})
        with column.container(border=True):
            st.markdown(f"**{number}\\. {label}**")
            own = state if stage["state"] in ("running", "stopped") else stage["state"]
            badge(own, f"Done in {stage['seconds']:.0f} s" if own == "done" and "seconds" in stage else None)


def curves(run: Run) -> None:
    if run.history.exists() and len(history := loading.table(run.history)):
        for column, name in zip(st.columns(2), ("loss", "psnr"), strict=True):
            with column:
                chart(
                    charts.curves({"": history}, "step", name).update_layout(
                        height=260, yaxis_type="log" if name == "loss" else None
                    ),
                    key=f"curve/{name}",
                )


def segments(run: Run, with_verdicts: bool) -> None:
    """Show segments.csv. Unless `with_verdicts`, leave out all that depends on the capsule or on the rules."""
    if not run.segment_table.exists():
        return
    table = loading.table(run.segment_table).round(1)
    caption = "Each segment by itself. Only the verdict on the whole shaft checks the capsule across the seams."
    if not with_verdicts:
        table["reason"] = table.reason.where(table.verdict == "not measured", "")
        table = table[["segment", "top_mm", "bottom_mm", "coverage_pct", "reason"]]
        caption = "The segments' saved verdicts are not shown: they are outdated, or for another capsule or range."
    titles = [name.replace("_mm", " (mm)").replace("_pct", " (%)").replace("_", " ").capitalize() for name in table]
    st.dataframe(table.set_axis(titles, axis=1), hide_index=True)
    st.caption(caption)


def controls(job: Job, state: str) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        stopping = state == "running" and (job.folder / "stop").exists()
        badge(state, "Stopping" if stopping else None)
        if state == "running":
            st.button("Stop", icon=":material/stop:", on_click=job.stop, disabled=stopping)
        elif state != "done" and st.button(
            "Try again" if state == "refused" else "Resume", icon=":material/play_arrow:"
        ):
            job.resume()
            st.rerun()
    if state == "refused":
        complain(replace_flags(job.refusal()) if job.kind == "inspect" else job.refusal())
    elif state == "crashed":
        complain("The job was killed or crashed. What it had finished is kept, and Resume goes on from there.")


def watch(job: Job, with_stages: bool = False) -> str:
    """Returns the job's state. The whole page runs again when that changes."""
    state = job.state

    @st.fragment(run_every=REFRESH_S if state == "running" else None)
    def panel() -> None:
        if job.state != state:
            st.rerun()
        with guarded():
            controls(job, state)
            if with_stages:
                stages(job, state)
            curves(Run(job.out))
            is_inspecting = job.kind == "inspect" and state == "running"
            segments(Run(job.out), is_inspecting or is_report_current(Summary.of(job.out)))
            with st.expander("Log"):
                st.code(job.log() or "Nothing yet.", None, wrap_lines=True)

    panel()
    return state
