"""The form that starts `inspect` on footage or `measure` on a point cloud.

Fields are bound to the URL, so a reload keeps them. Numbers are text fields, validated on the server: Streamlit's
number input keeps its previous value when the typed one is invalid.
"""

from itertools import batched
from pathlib import Path
from typing import Any

import streamlit as st

from dashboard import folders, sources, uploads
from dashboard.components.command_options import (
    LABELS,
    STEPS_OPTION,
    format_arguments,
    format_mm,
    parse_arguments,
    parse_capsule,
    parse_depth_range,
)
from dashboard.components.selection import RUN_PARAMETER, open_page
from dashboard.jobs import Job, all_jobs, start_once
from dashboard.widgets import complain, plain
from trainer.errors import InputError
from trainer.io.clouds import SUFFIXES as CLOUD_SUFFIXES
from trainer.io.tables import MILLIMETRES
from trainer.io.video import SUFFIXES as VIDEO_SUFFIXES

FOOTAGE, CLOUD = "Footage", "Point cloud"
UPLOAD, DATA_DIRECTORY = "Upload", "From the data folder"
RETRY_PARAMETER = "retry"
FOOTAGE_PLACEHOLDERS = {
    "log-start": "If the clocks differ: 14:05:32.5",
    "winch-accuracy": "95% bound on the log's scale",
    "frame-rate": "For numbered frames: frame_0001.jpg",
    "depth-frame-unit": "D435: 1, L515: 0.25, D405: 0.1",
    "keep-percent": "The paper's selection; empty is safer",
    "spacing": "Travel for each keyframe",
    "segment": "For deep shafts",
    STEPS_OPTION: "Fewer give a quick look, never a pass",
}
FOOTAGE_KEYS = ("known-diameter", "known-depth", "depth-unit", *FOOTAGE_PLACEHOLDERS)
TEXT_KEYS = ("depth-range", "known-diameter", "known-depth", "scale-accuracy", *FOOTAGE_PLACEHOLDERS)
SELECT_KEYS = ("source", "depth-unit", "units")
SIDE_FILE_TYPES = {"winch": ["csv", "txt", "tsv"], "cameras": ["json", "yml", "yaml", "xml"]}
SIDE_FILE_LIMITS_MB = {"winch": 100, "cameras": 10}


def _input_text(parent: Any, key: str, placeholder: str, label: str | None = None) -> str:
    return str(parent.text_input(label or LABELS[key], key=key, placeholder=placeholder, bind="query-params")).strip()


def _select_unit(parent: Any, key: str, placeholder: str) -> str:
    return parent.selectbox(LABELS[key], MILLIMETRES, None, key=key, placeholder=placeholder, bind="query-params") or ""


def _get_source(job: Job) -> Path:
    return Path(job.get_last_command()[1])


def reset_form() -> None:
    """Clear the fields that describe one capture, so that they do not carry over to the next. The capsule stays."""
    st.session_state.update(dict.fromkeys(TEXT_KEYS, "") | dict.fromkeys(SELECT_KEYS))


def restore_form(job: Job) -> None:
    """Open the form with the source, files and values of `job`. Use as a widget's callback."""
    command, _, *arguments = job.get_last_command()
    values = parse_arguments(arguments)
    diameter, _, length = values.get("capsule", "").partition("x")
    known_diameter, _, known_depth = values.get("known-diameter", "").partition("@")
    source = _get_source(job)
    st.session_state.update(
        {key: values.get(key, "") for key in TEXT_KEYS}
        | {key: values.get(key) for key in SELECT_KEYS}
        | {
            "kind": CLOUD if command == "measure" else FOOTAGE,
            "origin": DATA_DIRECTORY,
            "source": folders.name_of(source) if source.is_relative_to(folders.data()) else None,
            "capsule-diameter": diameter,
            "capsule-length": length,
            "depth-range": values.get("depth-range", "").replace(",", " to "),
            "known-diameter": known_diameter,
            "known-depth": known_depth,
        }
    )
    del st.query_params[RUN_PARAMETER]
    st.query_params[RETRY_PARAMETER] = folders.name_of(job.out)


def _upload_source(is_cloud: bool) -> list[Any]:
    if is_cloud:
        cloud = st.file_uploader("A point cloud of the shaft", sorted(suffix[1:] for suffix in CLOUD_SUFFIXES))
        return [cloud] if cloud else []
    files = st.file_uploader(
        "A video for each camera, or one zip of frames",
        ["zip", *sorted(suffix[1:] for suffix in VIDEO_SUFFIXES)],
        accept_multiple_files=True,
    )
    st.caption(
        f"A zip may unpack to {uploads.MAX_FILES:,} files and {uploads.MAX_UNPACKED_GB} GB. Put longer "
        "footage into the data folder."
    )
    return list(files)


def _select_source(is_cloud: bool, retried_job: Job | None) -> Path | None:
    """The widget has a key and no default, so a change of the list never selects another source."""
    paths = sources.find_clouds(folders.data()) if is_cloud else sources.find_footage(folders.data())
    if retried_job and (retried_job.get_last_command()[0] == "measure") == is_cloud:
        retried_source = _get_source(retried_job)
        if retried_source.exists() and retried_source.is_relative_to(folders.data()):
            paths.append(retried_source)
    paths_by_name = {folders.name_of(path): path for path in paths}
    noun = "point cloud" if is_cloud else "capture"
    name = st.selectbox(
        noun.capitalize(),
        paths_by_name,
        None,
        key="source",
        placeholder=f"Choose a {noun}" if paths else f"The data folder holds no {noun}",
        bind="query-params",
    )
    return paths_by_name.get(name or "")


def _input_side_files(earlier_options: dict[str, str]) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the uploaded side files, and the paths of those reused from `earlier_options`, by option name."""
    uploaded_files, reused_paths = {}, {}
    for column, name in zip(st.columns(2), SIDE_FILE_TYPES, strict=True):
        file = column.file_uploader(
            f"{LABELS[name]}, unless the footage has it",
            SIDE_FILE_TYPES[name],
            max_upload_size=SIDE_FILE_LIMITS_MB[name],
        )
        if file:
            uploaded_files[name] = file
        elif name in earlier_options:
            path = folders.inside(Path(earlier_options[name]))
            if column.checkbox(f"Use {plain(path.name)} from the previous attempt", True, f"reuse/{path}"):
                reused_paths[name] = str(path)
    return uploaded_files, reused_paths


def _input_footage_options(expanded: bool) -> dict[str, str]:
    """Any value that is set, also by the URL, opens the expander: no option takes effect unseen."""
    expanded = expanded or any(st.session_state.get(key) or st.query_params.get(key) for key in FOOTAGE_KEYS)
    with st.expander("More options", expanded):
        left, middle, right = st.columns(3)
        options = {
            "known-diameter": _input_text(left, "known-diameter", "Sets the scale where there is no log"),
            "known-depth": _input_text(middle, "known-depth", "Where the wall is in view", "At depth (mm)"),
            "depth-unit": _select_unit(right, "depth-unit", "As its header says"),
        }
        for row in batched(FOOTAGE_PLACEHOLDERS.items(), 3):
            for column, (name, placeholder) in zip(st.columns(3), row, strict=False):
                options[name] = _input_text(column, name, placeholder)
    return options


def _input_cloud_options() -> dict[str, str]:
    left, right = st.columns(2)
    return {
        "units": _select_unit(left, "units", "As the file says, else mm"),
        "scale-accuracy": _input_text(right, "scale-accuracy", "95% bound on the scanner's scale"),
    }


def _validate_fields(command: str, fields: dict[str, str]) -> list[str]:
    """Return the arguments of `command` for the form's `fields`, or raise InputError."""
    options = dict(fields)
    capsule = parse_capsule(options.pop("capsule-diameter"), options.pop("capsule-length"))
    options["capsule"] = f"{format_mm(capsule.diameter_mm)}x{format_mm(capsule.length_mm)}"
    options["depth-range"] = ",".join(map(format_mm, parse_depth_range(options["depth-range"]) or ()))
    known_depth = options.pop("known-depth", "")
    if bool(options.get("known-diameter")) != bool(known_depth):
        raise InputError(
            'Enter both "Known diameter (mm)" and "At depth (mm)", or neither. The wall must be in view at that '
            "depth, which is usually some way below the camera's first position."
        )
    if known_depth:
        options["known-diameter"] += f"@{known_depth}"
    return format_arguments(command, options)


def _start_job(
    command: str, source: Path | None, files: list[Any], side_files: dict[str, Any], arguments: list[str]
) -> Job:
    """Store the uploads, and start `command` on `source`, or on the uploaded `files` if it is None."""
    if source is None:
        name = Path(files[0].name).stem
    else:
        name = folders.name_of(source).removeprefix("uploads/").removesuffix("/capture")
        name = name.removesuffix(source.suffix) if source.is_file() else name
    if files or side_files:
        with uploads.new_folder(name) as upload_directory:
            side_directory = upload_directory
            if command == "measure":
                source = uploads.keep(files[0], upload_directory)
            elif files:
                source = side_directory = uploads.keep_footage(files, upload_directory)
            side_arguments = [f"--{key}={uploads.keep(file, side_directory, key)}" for key, file in side_files.items()]
        arguments = [*arguments, *side_arguments]
    assert source is not None
    source = folders.sealed(source) if source.is_dir() else folders.inside(source)
    job = Job.new("inspect", name)
    return job.start([command, source, "--out", job.out, *arguments])


def show_inspection_form() -> None:
    retried_name = st.query_params.get(RETRY_PARAMETER)
    retried_job = next(
        (job for job in all_jobs() if job.kind == "inspect" and folders.name_of(job.out) == retried_name), None
    )
    with st.container(horizontal=True):
        kind, origin = (
            st.segmented_control(
                key,
                labels,
                default=labels[0],
                required=True,
                key=key,
                label_visibility="collapsed",
                bind="query-params",
            )
            for key, labels in (("kind", [FOOTAGE, CLOUD]), ("origin", [UPLOAD, DATA_DIRECTORY]))
        )
    is_cloud = kind == CLOUD
    with st.container():  # Keeps the fields below from being remounted, and losing typed text, when this part changes.
        files = _upload_source(is_cloud) if origin == UPLOAD else []
        source = _select_source(is_cloud, retried_job) if origin == DATA_DIRECTORY else None
        earlier_options = {}
        if retried_job and source == _get_source(retried_job):
            earlier_options = parse_arguments(retried_job.get_last_command()[2:])
        side_files, reused_paths = ({}, {}) if is_cloud else _input_side_files(earlier_options)
    left, middle, right = st.columns(3)
    fields = {
        "capsule-diameter": _input_text(left, "capsule-diameter", "Required", "Capsule diameter (mm)"),
        "capsule-length": _input_text(middle, "capsule-length", "Required", "Capsule length (mm)"),
        "depth-range": _input_text(right, "depth-range", "All the data, or such as 200 to 1800"),
    }
    fields |= _input_cloud_options() if is_cloud else _input_footage_options(expanded=retried_job is not None)
    if not st.button("Start the inspection", type="primary", icon=":material/play_arrow:"):
        return
    command = "measure" if is_cloud else "inspect"
    try:
        if not files and source is None:
            raise InputError(f"Upload or choose the {kind.lower()} first.")
        arguments = _validate_fields(command, fields | reused_paths)
    except InputError as error:
        complain(error)
        return
    request = (command, source, *arguments, *(file.file_id for file in (*files, *side_files.values())))
    open_page("inspect", start_once(request, lambda: _start_job(command, source, files, side_files, arguments)).out)
