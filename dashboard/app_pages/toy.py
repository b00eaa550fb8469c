"""From photos of a toy to a model that can be turned and downloaded."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import streamlit as st

from dashboard import folders, loading, uploads, watching
from dashboard.components.selection import open_page, select_earlier_result
from dashboard.jobs import Job, all_jobs, start_once
from dashboard.widgets import chart, clickable, clicked, download, guarded, tabs
from trainer.catalogue import find_results
from trainer.data.images import resized
from trainer.data.toys import MAX_VIEWS
from trainer.errors import InputError
from trainer.io.images import SUFFIXES, write_image
from trainer.reports import figures, solids
from trainer.stages.reconstruct import DIRECTIONS_DEG
from trainer.toys.cutout import Hints, Picture, veiled
from trainer.toys.figurine import Figurine
from trainer.toys.record import FILE, read_record

SHOWN_SIDE = 720
ABOUT = (
    "Sides that no photo shows are **inferred**, not measured. The shipped weights learned from renders of 409 scanned "
    "and modelled objects (Google Scanned Objects, YCB, Quaternius, Kenney and others) and of procedural toys. "
    "No real photograph was among them."
)


def opened(upload: Any) -> dict[str, Any]:
    """This tab's work on one uploaded photo."""
    if upload.file_id not in (photos := st.session_state.photos):
        with tempfile.TemporaryDirectory() as folder:
            try:
                picture = Picture(uploads.keep(upload, Path(folder)))
            except InputError as error:
                raise InputError(str(error).replace(f"{folder}/", "")) from error
        picture.path = Path(picture.path.name)
        photos[upload.file_id] = {"picture": picture, "hints": Hints(), "cutouts": {}}
    return dict(photos[upload.file_id])


def cut_out(upload: Any, keep: bool, height: int) -> np.ndarray | None:
    """Shows the cut-out, and takes clicks that correct it."""
    work = opened(upload)
    picture, hints, cutouts = work["picture"], work["hints"], work["cutouts"]
    if hints not in cutouts:
        cutouts.clear()
        with guarded(), st.spinner("Finding the toy"), loading.MODELS:
            cutouts[hints] = picture.cut_out(hints)
    pixels, key = cutouts.get(hints, picture.pixels), f"photo/{upload.file_id}/{hints}"
    figure = clickable(
        veiled(resized(pixels, *np.ceil(picture.size * SHOWN_SIDE / picture.size.max()).astype(int))), height
    )
    for points, colour, symbol in ((hints.on, figures.GREEN, "circle"), (hints.off, figures.RED, "x")):
        x, y = (np.reshape(points, (-1, 2)) / picture.size).T
        figure.add_scatter(
            x=x,
            y=y,
            mode="markers",
            marker={"color": colour, "size": 13, "symbol": symbol, "line": {"color": "white", "width": 1.5}},
            hoverinfo="skip",
        )

    def correct() -> None:
        if place := clicked(st.session_state[key]):
            point = (tuple((picture.size * place).tolist()),)
            st.session_state.photos[upload.file_id]["hints"] = (
                replace(hints, on=hints.on + point) if keep else replace(hints, off=hints.off + point)
            )

    chart(figure, key=key, on_select=correct, selection_mode="points")
    if hints:
        st.button(
            "Clear the clicks",
            f"clear/{upload.file_id}",
            on_click=lambda: st.session_state.photos[upload.file_id].update(hints=Hints()),
        )
    return cutouts.get(hints)


def form() -> None:
    files = st.file_uploader(
        f"One photo of the toy, or up to {MAX_VIEWS}",
        sorted(suffix[1:] for suffix in SUFFIXES),
        True,
        max_upload_size=uploads.MAX_PHOTO_MB,
    )
    kept = st.session_state.get("photos", {})
    st.session_state.photos = {file.file_id: kept[file.file_id] for file in files if file.file_id in kept}
    if len(files) > MAX_VIEWS:
        raise InputError(f"There are {len(files)} photos. Remove {len(files) - MAX_VIEWS}.")
    if not files:
        return
    keep = (
        st.radio("If the cut-out is wrong, a click marks", ["Part of the toy", "Background"], horizontal=True)
        != "Background"
    )
    cutouts: list[Any] = [None] * len(files)
    directions = []
    for place, (column, file) in enumerate(zip(st.columns(len(files)), files, strict=True)):
        with column, guarded():
            cutouts[place] = cut_out(file, keep, 360 if len(files) < 3 else 260)
            if len(files) > 1:
                directions.append(
                    st.selectbox(
                        "This photo shows the toy's",
                        DIRECTIONS_DEG,
                        None,
                        key=f"side/{file.file_id}",
                        placeholder="Side, or type degrees",
                        accept_new_options=True,
                    )
                )
    left, middle, right = st.columns(3, vertical_alignment="bottom")
    height = left.number_input("Height (mm)", 1.0, 10_000.0, 100.0, 10.0, "%g")
    diffusion = middle.checkbox("Also draw diffusion views")

    def start_job() -> Job:
        job = Job.new("toy", name := Path(files[0].name).stem)
        with uploads.new_folder(name) as folder:
            paths = [folder / f"photo-{number}.png" for number in range(1, len(files) + 1)]
            for path, cutout in zip(paths, cutouts, strict=True):
                write_image(path, cutout)
        # A leading space keeps a direction from being parsed as a flag.
        sides = ["--directions", *(f" {side}" for side in directions)] if directions else []
        return job.start(
            ["reconstruct", *paths, "--out", job.out, "--height", height, "--diffusion-views", 5 * diffusion, *sides]
        )

    if right.button("Make the 3D model", type="primary", disabled=any(own is None for own in [*cutouts, *directions])):
        request = (*(file.file_id for file in files), *directions, height, diffusion)
        open_page("toy", start_once(request, start_job).out)


def result(folder: Path) -> None:
    record = read_record(folders.sealed(folder))
    left, right = st.columns([3, 2], gap="large")
    with left:
        toy = Figurine.read(folder).lighter()
        chart(solids.toy_mesh(toy.mesh, toy.colours))
        own = " Made with your own weights." * bool(record.weights)
        st.caption("Drag to turn it. {:.0f} mm wide, {:.0f} high and {:.0f} deep.".format(*record.size_mm) + own)
    with right:
        with st.container(horizontal=True):
            download(folder / "toy.glb", "GLB", type="primary")
            download(folder / "toy.stl", "STL")
            download(folder / "cloud.ply", "Cloud")
        views = sorted((folder / "diffusion").glob("*.png"))
        labels = ["Turntable", "Cut-outs", *["Diffusion views"] * bool(views)]
        if (view := tabs(labels, "/".join(labels))) == "Turntable":
            st.video(folder / "turntable.mp4", loop=True, autoplay=True, muted=True, width=400)
        else:
            st.image(
                [str(path) for path in (views if view == "Diffusion views" else sorted(folder.glob("cutout-*.png")))],
                width=150,
            )


jobs = {job.out: job for job in all_jobs() if job.kind == "toy" and job.state != "done"}
chosen = select_earlier_result("A toy from a photo", "toy", [*jobs, *find_results(folders.runs(), FILE)])
st.caption(ABOUT)
if chosen is None:
    form()
elif (chosen / FILE).exists():
    result(chosen)
else:
    watching.watch(jobs[chosen])
