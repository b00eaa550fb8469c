"""Selects the run that a page shows.

The URL is the only record of the selection, so reloads, links and Back agree with the page. A URL that names an
unavailable run selects nothing: another run is never substituted.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import streamlit as st

from dashboard import folders
from dashboard.widgets import plain

RUN_PARAMETER = "run"


def get_last_run_name() -> str:
    """Return the name of the run that the user last selected in this tab, or "" if there is none."""
    return str(st.session_state.get("last_run_name", ""))


def set_run_name(name: str) -> None:
    """Select the run called `name` as the user's own choice."""
    st.query_params[RUN_PARAMETER] = name
    st.session_state.last_run_name = name
    st.session_state.default_selection = None


def resolve_run_name(page: str, default_name: str = "") -> str:
    """Return the run name in the URL, after writing `default_name` there if it has none.

    A default is not recorded as the user's choice, so it does not follow them from `page` to the next one.
    """
    name = st.query_params.get(RUN_PARAMETER, "")
    if not name and default_name:
        name = default_name
        st.query_params[RUN_PARAMETER] = name
        st.session_state.default_selection = (page, name)
    if name and st.session_state.get("default_selection") != (page, name):
        st.session_state.last_run_name = name
    return name


def get_default_name(directories: Sequence[Path]) -> str:
    """Return the last selected run's name if it is among `directories`, else that of the first."""
    names = [folders.name_of(directory) for directory in directories]
    return get_last_run_name() if get_last_run_name() in names else next(iter(names), "")


def select_run(label: str, directories: Sequence[Path], name: str, **options: Any) -> Path | None:
    """Show a select box of `directories` set to `name`, and return that run's directory, or None if it is absent."""
    directories_by_name = {folders.name_of(directory): directory for directory in directories}
    key = f"run/{label}"
    st.session_state[key] = name if name in directories_by_name else None
    st.selectbox(
        label,
        directories_by_name,
        index=None,
        key=key,
        on_change=lambda: set_run_name(st.session_state[key] or ""),
        **options,
    )
    return directories_by_name.get(name)


def show_unavailable(name: str, noun: str) -> None:
    st.warning(f"There is no {noun} called {plain(name)}. Choose another from the list.", icon=":material/link_off:")


def select_earlier_result(title: str, noun: str, directories: Sequence[Path]) -> Path | None:
    """Show a page's header. Return the selected one of `directories`, or None if the page should show its form.

    A form never shares the page with an earlier result, which could be mistaken for the form's own.
    """
    name = resolve_run_name(title)
    directory = None
    with st.container(horizontal=True, vertical_alignment="center"):
        st.header(title, anchor=False)
        if directories:
            label = f"Earlier {noun}s"
            directory = select_run(label, directories, name, placeholder=label, label_visibility="collapsed", width=320)
        if name:
            st.button(f"New {noun}", icon=":material/add:", on_click=st.query_params.clear)
    if name and directory is None:
        show_unavailable(name, noun)
        st.stop()
    return directory


def open_page(page: str, run_directory: Path) -> None:
    """Switch to `page` with `run_directory` selected."""
    name = folders.name_of(run_directory)
    st.session_state.last_run_name = name
    st.session_state.default_selection = None
    st.switch_page(f"app_pages/{page}.py", query_params={RUN_PARAMETER: name})
