"""From footage or a point cloud to a verdict: start an inspection, and watch it."""

import streamlit as st

from dashboard import watching
from dashboard.components.inspection_form import reset_form, restore_form, show_inspection_form
from dashboard.components.selection import open_page, select_earlier_result
from dashboard.components.verdict import show_banner
from dashboard.evaluation import evaluate_saved_request, load_shaft
from dashboard.jobs import all_jobs
from trainer.catalogue import Summary

jobs = {job.out: job for job in all_jobs() if job.kind == "inspect"}
run_directory = select_earlier_result("Inspect a shaft", "inspection", list(jobs))
if run_directory is None:
    show_inspection_form()
else:
    reset_form()
    job = jobs[run_directory]
    result = st.container()
    state = watching.watch(job, with_stages=True)
    if state == "done" and Summary.of(run_directory).report:
        with result:
            show_banner(evaluate_saved_request(load_shaft(run_directory)))
            if st.button("Open the measurements", type="primary"):
                open_page("shaft", run_directory)
    elif state == "done":
        result.warning("This run has changed since it was inspected, so it has no verdict. Measure it again on Runs.")
    if state != "running":
        st.button(
            "Change the inputs",
            type="primary" if state == "refused" else "secondary",
            icon=":material/edit:",
            on_click=restore_form,
            args=[job],
        )
