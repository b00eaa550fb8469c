"""Any run from any camera, its test views beside the truth, and what AS-NeRF computes on the way."""

from typing import Any

import numpy as np
import streamlit as st

from dashboard import folders, loading
from dashboard.components.selection import get_default_name, resolve_run_name, select_run, show_unavailable
from dashboard.widgets import chart, clickable, clicked, show, tabs
from trainer import metrics, spectra
from trainer.cameras import Cameras
from trainer.catalogue import find_results
from trainer.export import paths, pictures
from trainer.export.subjects import Subject
from trainer.rendering.rays import Rendering
from trainer.reports import charts
from trainer.runs import Run

PREVIEW_SIDE, FULL_SIDE = 256, 800
LAMPS = {"D65": "Daylight (D65)", "A": "Tungsten (A)", "FL2": "Fluorescent (FL2)"}


def rendered(subject: Subject, cameras: Cameras, view: int = 0, real: bool = False, normals: bool = False) -> Rendering:
    with loading.MODELS:
        return subject.render(cameras, view, real, normals)


def free_camera(subject: Subject) -> Cameras:
    if line := subject.centreline:
        top, bottom = subject.cameras.centres[:, 2].min(), subject.cameras.centres[:, 2].max()
        depth = st.slider("Depth (mm)", int(top), int(bottom) + 1, int(top + bottom) // 2)
        azimuth, tilt = (
            30 * st.slider("Towards (o'clock)", 0.0, 12.0, 0.0, 0.25),
            st.slider("Tilt from straight down", 0, 180, 75),
        )
        lens, pose = paths.SHAFT_LENS, paths.in_shaft(line, depth, azimuth, tilt)
    else:
        start = st.selectbox("Start from", range(len(subject.names)), format_func=subject.names.__getitem__)
        turn, rise = st.slider("Turn (degrees)", -180, 180, 0), st.slider("Rise (degrees)", -90, 90, 0)
        nearer = st.slider("Nearer (times)", 0.5, 3.0, 1.0, 0.05)
        pose = paths.turned(subject.cameras.world_from_camera[start], subject.focus, subject.up, turn, rise, nearer)
        lens = paths.pinhole(subject.cameras[np.array([start])])
    return Cameras.of([lens.shrunk(max(lens[:2]) / (FULL_SIDE if st.toggle("Full size") else PREVIEW_SIDE))], [pose])


def free_view(subject: Subject) -> None:
    left, right = st.columns([1, 2], gap="large")
    with left:
        output, cameras = st.radio("Show", ["Colour", "Depth", "Normals"], horizontal=True), free_camera(subject)
    rendering = rendered(subject, cameras, normals=output == "Normals")
    with right, st.container(width=round(560 * cameras.lens(0).width / cameras.lens(0).height)):
        if output == "Depth":
            depth = pictures.camera_depth(rendering, cameras.lens(0))
            limits = pictures.depth_limits(depth, rendering)
            unit = "mm" if subject.centreline else "units"
            show(
                pictures.depth_picture(depth, rendering, limits),
                f"Red is {np.exp(limits[0]):.4g} {unit} away, and blue {np.exp(limits[1]):.4g}.",
            )
        elif output == "Normals":
            show(pictures.normal_picture(rendering, cameras.world_from_camera[0]))
        else:
            show((rendering.rgb if rendering.albedo is None else rendering.albedo).numpy())


def test_view(subject: Subject, key: str) -> None:
    view = st.selectbox("Test view", subject.test.tolist(), format_func=subject.names.__getitem__)
    if st.session_state.get("test_view", [None])[0] != (key, view):
        st.session_state.test_view = (
            (key, view),
            rendered(subject, subject.cameras, view, real=True).rgb.numpy().clip(0, 1),
        )
    truth = subject.truth(view)
    ours = metrics.fitted_exposure(st.session_state.test_view[1], truth, everywhere := np.ones(truth.shape[:2], bool))
    (error, most), psnr = pictures.error_picture(ours, truth), metrics.psnr(ours, truth, everywhere)
    drawn = {
        "The truth": truth,
        f"Rendered: {psnr:.1f} dB with its exposure fitted": ours,
        f"Error; red is {100 * most:.1f}% of white": error,
    }
    for column, (caption, picture) in zip(st.columns(3), drawn.items(), strict=True):
        with column:
            show(picture, caption)
    left, middle, right = st.columns(3)
    region = (
        left.slider("Magnify: across", 0.0, 1.0, 0.5),
        middle.slider("Down", 0.0, 1.0, 0.5),
        right.slider("Times", 2, 8, 4),
    )
    for column, picture in zip(st.columns(3), drawn.values(), strict=True):
        with column:
            show(pictures.magnified(picture, *region))


def asnerf_view(subject: Subject, encoding: Any) -> None:
    left, middle, right = st.columns([1, 1.3, 1.3], gap="large")
    with left:
        lamp = st.selectbox("Illuminant", LAMPS, format_func=LAMPS.__getitem__)
        rendering = rendered(subject.under(lamp), free_camera(subject))
    assert rendering.scale is not None and rendering.spectrum is not None and rendering.samples is not None
    with middle:
        across, down = clicked(
            chart(clickable(rendering.rgb.numpy(), 300), key="pixel", on_select="rerun", selection_mode="points")
        ) or (0.5, 0.5)
        bands = rendering.spectrum[int(down * rendering.rgb.shape[0]), int(across * rendering.rgb.shape[1])].numpy()
        if len(bands) == len(spectra.WAVELENGTHS_NM):
            chart(charts.spectrum(spectra.WAVELENGTHS_NM, bands).update_layout(height=220))
            st.caption(
                "Click a pixel for its spectrum. Spectra learned from colour pictures are plausible, not measured."
            )
    with right:
        mean = rendering.samples.float().mean()
        caption = f"The scale: red gets fine features and the most samples. Mean: {mean:.1f} on a ray."
        show(pictures.masked(pictures.heat(2 * rendering.scale.numpy() - 0.5), rendering), caption)
    st.subheader("The four tasks, on the first photo", anchor=False)
    for column, (task, picture) in zip(st.columns(4), pictures.task_pictures(encoding).items(), strict=True):
        with column:
            show(picture, task.capitalize())


st.header("Views", anchor=False)
readable = [own for own in loading.summaries() if not own.fault]
kinds = {own.run.folder: own.kind for own in readable if own.run.checkpoint.exists()}
for deep in (own.run for own in readable if own.run.deep):
    kinds |= {part: "shaft" for part in sorted(find_results(deep.folder / "segments")) if Run(part).checkpoint.exists()}
kinds |= dict.fromkeys(find_results(folders.runs(), "toy.json"), "toy")
if not kinds:
    st.markdown("Nothing has been trained or reconstructed yet.")
    st.stop()
left, right = st.columns(2)
run_name = resolve_run_name("Views", get_default_name(list(kinds)))
with left:
    folder = select_run("Run", list(kinds), run_name)
if folder is None:
    show_unavailable(run_name, "trained run")
    st.stop()
case = None
if kinds[folder] == "toy model":
    names = [f"{own.sequence.name}/{own.target} from {len(own.sources)} of its views" for own in loading.cases(folder)]
    case = right.selectbox("Test toy", range(len(names)), format_func=names.__getitem__)
changed = loading.stamp(folder)
with st.spinner("Loading the model"):
    subject = loading.subject(folder, changed, case)
encoding = getattr(subject.renderer, "encoding", None)
offered = {"Free camera": True, "Test views": len(subject.test) > 0, "Inside AS-NeRF": hasattr(encoding, "features")}
labels = [label for label, present in offered.items() if present]
view = tabs(labels, "/".join(labels))
if view == "Free camera":
    free_view(subject)
elif view == "Test views":
    test_view(subject, f"{folder} {changed} {case}")
else:
    asnerf_view(subject, encoding)
