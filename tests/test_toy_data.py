"""The toy simulator, CO3D trees, and the geometry and colour that few-view models rest on."""

import gzip
import json
import shutil

import numpy as np
import pytest
import torch
import trimesh
from helpers import run
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial import KDTree

from trainer import spectra
from trainer.cameras import Cameras, Lens, looking_at, transformed
from trainer.data.crops import Photo, Sources
from trainer.data.dataparsers import co3d
from trainer.data.meshes import Mesh
from trainer.data.raster import rasterise
from trainer.data.sequences import read_sequences
from trainer.data.solids import Solid
from trainer.data.toys import ToyViews
from trainer.evaluation.cases import cases_for, cases_in
from trainer.models.fewview.frustums import Frustums
from trainer.rendering.rays import Rays
from trainer.runs import Run

SEEDS = st.integers(0, 2**31)


def random_camera(rng):
    eye = rng.normal(size=3)
    lens = Lens(96, 64, *rng.uniform(70, 110, 2), *rng.uniform([40, 28], [56, 36]))
    return lens, looking_at(4 * eye / np.linalg.norm(eye), np.zeros(3), rng.normal(size=3))


@pytest.fixture
def tree(toys, tmp_path):
    return shutil.copytree(toys, tmp_path / "tree")


def edit_frames(tree, change):
    path = tree / "toy" / co3d.ANNOTATIONS
    path.write_bytes(gzip.compress(json.dumps([change(frame) for frame in co3d.read_annotations(path)]).encode()))


@given(SEEDS)
def test_a_rasterised_ball_has_its_true_depth_and_outline(seed):
    (lens, pose), ball = random_camera(np.random.default_rng(seed)), trimesh.creation.icosphere(3)
    raster, rays = rasterise(Mesh(ball.vertices, ball.faces), lens, pose), lens.unproject(lens.pixels())
    misses = 4 * np.hypot(rays[..., 0], rays[..., 1])
    assert (raster.faces[misses < 0.98] >= 0).all() and (raster.faces[misses > 1.001] < 0).all()
    points = transformed(pose, (rays / rays[..., 2:])[misses < 0.98] * raster.depth[misses < 0.98, None])
    np.testing.assert_allclose(np.linalg.norm(points, axis=1), 1, atol=0.01)
    np.testing.assert_allclose(raster.of(ball.vertices)[misses < 0.98], points, atol=1e-3)


@given(SEEDS)
def test_frustums_agree_with_the_cameras(seed):
    rng = np.random.default_rng(seed)
    (lens, pose), pixels = random_camera(rng), np.zeros((64, 96, 4), np.uint8)
    pixels[rng.integers(25) : rng.integers(40, 64), rng.integers(40) : rng.integers(55, 96)] = 255
    crop, places = Photo(pixels, lens, pose).cropped(), torch.tensor(rng.uniform(-0.9, 0.9, (1, 30, 3))).float()
    frustums = Frustums(sources := Sources.of([[crop]], [np.zeros(3)]), sources.depths)
    points = frustums.world(places)
    torch.testing.assert_close(frustums.places(*frustums.project(points))[0][:, 0], places[0], atol=1e-3, rtol=0)
    cameras = Cameras.of([crop.lens], [pose])
    np.testing.assert_allclose(cameras.project(0, points[0].numpy()), 112 * (places[0, :, :2] + 1), atol=0.02)
    rays = Rays.through(cameras, np.zeros(30, int), 112 * (places[0, :, :2].numpy() + 1))
    (near, far), away = frustums.span(rays), (points[0] - rays.origins).norm(dim=1)
    assert ((near < away) & (away < far)).all()


def test_spectra_give_back_their_colours_and_tungsten_is_warm():
    colours = np.random.default_rng(0).random((50, 3))
    lifted = spectra.to_linear(colours) @ spectra.smooth_spectra()
    np.testing.assert_allclose(spectra.to_srgb(lifted @ spectra.rgb_from_spectrum()), colours, atol=1e-3)
    for lamp, chromaticity in (("D65", (0.3127, 0.3290)), ("A", (0.4476, 0.4074)), ("FL2", (0.3721, 0.3751))):
        xyz = np.linalg.solve(spectra.RGB_FROM_XYZ, spectra.rgb_from_spectrum(lamp).sum(0))
        np.testing.assert_allclose(xyz[:2] / xyz.sum(), chromaticity, atol=0.01)


def test_depths_cameras_and_solids_describe_one_surface(toys):
    for sequence in read_sequences(toys):
        photo, depth, solid = sequence.photo(2), sequence.depth(2), Solid.read(sequence.path(sequence.about["solid"]))
        rays, inside = photo.lens.unproject(photo.lens.pixels()), photo.pixels[..., 3] == 255
        points = transformed(photo.world_from_camera, (rays / rays[..., 2:] * depth[..., None])[inside])
        assert np.median(KDTree(solid.points).query(points)[0]) < 0.04
        assert np.linalg.norm(sequence.centre) < 0.1 and 0.01 < solid.inside.mean() < 0.8


def test_a_folder_of_meshes_is_photographed(tmp_path, refused):
    (tmp_path / "meshes").mkdir()
    assert "no meshes" in refused("simulate", "toys", tmp_path / "meshes", "--out", tmp_path / "tree")
    trimesh.creation.box([5, 5, 5]).subdivide().export(tmp_path / "meshes" / "Die.STL", "stl")
    run("simulate", "toys", tmp_path / "meshes", "--out", tmp_path / "tree", "--count", 1, "--procedural", 0)
    (sequence,) = read_sequences(tmp_path / "tree")
    assert Solid.read(sequence.path(sequence.about["solid"])).inside.mean() > 0.55


def test_bad_sequences_and_frames_are_counted_and_skipped(tree, capsys):
    shutil.rmtree(tree / "toy" / "00000")
    edit_frames(tree, lambda frame: frame | {"viewpoint": None} if frame["sequence_name"] == "00001" else frame)
    for path in (tree / "toy" / "00002" / "images").iterdir():
        Image.new("RGB", (256, 256)).save(path)
    data = ToyViews(tree, test_share=0)
    assert all(data.batch(step).sources.pictures[..., :3].flatten(2).any(2).all() for step in range(4))
    assert "Skipped 2 of 8 sequences" in capsys.readouterr().err
    assert {name for name, _ in data.skipped} == {"00002"}


@pytest.mark.parametrize(
    ("lists", "key", "batches"),
    [
        ("set_lists/set_lists_fewview_dev.json", "train", "eval_batches/eval_batches_fewview_dev.json"),
        ("set_lists.json", "train_known", "eval_batches_multisequence.json"),
    ],
)
def test_set_lists_and_eval_batches_of_v2_and_v1(tree, lists, key, batches):
    contents = {
        lists: {key: [["00003", frame, ""] for frame in (0, 1, 4)], "test": [["00004", 0, ""]]},
        batches: [[["00004", frame, ""] for frame in (5, 0, 2)]],
    }
    for name, content in contents.items():
        (tree / "toy" / name).parent.mkdir(exist_ok=True)
        (tree / "toy" / name).write_text(json.dumps(content))
    assert [(own.name, list(own.frames)) for own in ToyViews(tree, subset="fewview_dev").training] == [
        ("00003", [0, 1, 4])
    ]
    assert [(case.sequence.name, case.target, case.sources) for case in cases_in(tree)] == [("00004", 5, (0, 2))]


def test_a_run_is_never_tested_on_what_it_learned(toys, toy_run, tree):
    learned = {sequence.name for sequence in ToyViews(toys, test_share=0.3).training}
    for data in (None, tree):
        tested = {case.sequence.name for case in cases_for(Run(toy_run), data)}
        assert tested and not tested & learned and len(tested | learned) == 8


def test_a_wrong_tree_or_category_is_named(toys, room, tmp_path, refused):
    assert "not a CO3D tree" in refused("fit", room, "--preset", "asnerf", "--out", tmp_path / "a")
    assert "no category 'teddybear'" in refused(
        "fit", toys, "--out", tmp_path / "b", "--data.categories", "[teddybear]"
    )
