"""`reconstruct` with the shipped weights, on a toy whose shape is known."""

import numpy as np
import pytest
import trimesh
from helpers import run
from PIL import Image
from toy_photos import LENS, bear, photograph

from trainer import metrics
from trainer.data.scene import Scene, View
from trainer.data.scene_writer import write_scene
from trainer.io.clouds import read_cloud
from trainer.io.images import write_image
from trainer.io.video import read_video
from trainer.models.asnerf.backbone import load_vit
from trainer.toys import posing
from trainer.toys.cutout import Hints, Picture


def error_of(folder):
    """The Chamfer distance, with only the size and the place fitted. The bear is 1.86 high."""
    mesh, _, outside = bear()
    clouds = (
        trimesh.sample.sample_surface(trimesh.load_mesh(folder / "toy.glb"), 8000, seed=0)[0],
        mesh.vertices[outside],
    )
    ours, truth = ((cloud - (cloud.min(0) + cloud.max(0)) / 2) * 1.86 / np.ptp(cloud[:, 1]) for cloud in clouds)
    return metrics.chamfer(ours, truth)


def saved(path, pixels):
    write_image(path, pixels)
    return path


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    folder = tmp_path_factory.mktemp("b\N{LATIN SMALL LETTER A WITH DIAERESIS}r")
    photo = saved(folder / "on grass.jpg", photograph()[0][..., :3])
    run("reconstruct", photo, "--out", folder / "out", "--height", 80, "--diffusion-views", 1)
    return folder / "out"


def test_a_photo_with_a_background_gives_the_upright_solid(single):
    model, printed = trimesh.load_mesh(single / "toy.glb"), trimesh.load_mesh(single / "toy.stl")
    assert model.is_volume and printed.is_volume and model.body_count == 1 and error_of(single) < 0.075
    assert model.bounds[:, 1] == pytest.approx([0, 0.08], abs=1e-6) and printed.bounds[:, 2] == pytest.approx(
        [0, 80], abs=1e-3
    )
    assert trimesh.load_mesh(single / "toy.glb", process=False).visual.material.metallicFactor == 0
    assert printed.volume == pytest.approx(1e9 * model.volume, rel=1e-4)
    assert len(list(read_video(single / "turntable.mp4"))) == 48


def test_the_face_is_in_front_and_not_behind(single):
    cloud = read_cloud(single / "cloud.ply")
    blue = cloud.colours[:, 2].astype(int) > cloud.colours[:, 0].astype(int) + 40
    head = cloud.points[cloud.points[:, 1] > 55]
    assert blue.sum() > 200 and cloud.points[blue, 2].min() > head[:, 2].mean()
    assert np.median(cloud.points[blue, 1]) == pytest.approx(80 * (0.55 + 0.93) / 1.86, abs=5)
    behind = np.median(cloud.colours[cloud.points[:, 2] < -10], 0)
    assert behind / behind[0] == pytest.approx([1, 0.5 / 0.85, 0.2 / 0.85], abs=0.15)


def test_a_diffusion_view_shows_the_back_on_white(single):
    view = np.asarray(Image.open(single / "diffusion" / "01.png")).astype(int)
    assert (view[0] > 250).all() and view[150, 128, 0] > view[150, 128, 2] + 50


def test_rough_directions_are_refined_and_beat_one_photo(single, tmp_path, monkeypatch):
    shots = photograph(0), photograph(72, 25, 5.0, (0.2, 0.1, 0)), photograph(195, 8, 3.6), photograph(280, 15)
    photos = [saved(tmp_path / f"{number}.png", pixels) for number, (pixels, _) in enumerate(shots)]
    run("reconstruct", *photos, "--out", tmp_path / "out", "--directions", "Front", "left", "back", "-90")
    monkeypatch.setattr(posing, "agreeing", lambda photos: photos)
    run("reconstruct", *photos, "--out", tmp_path / "rough", "--directions", "0", "90", "180", "right")
    assert error_of(tmp_path / "out") < min(error_of(single), error_of(tmp_path / "rough"), 0.05)


def test_posed_photos_in_any_frame(tmp_path):
    frame = trimesh.transformations.euler_matrix(1, 2, 3) @ trimesh.transformations.translation_matrix([5, -3, 9])
    views = []
    for azimuth in (0, 100, 230):
        pixels, pose = photograph(azimuth, aim=(0.3, 0, 0.2))
        pose = frame @ pose
        pose[:3, 3] *= 250
        views.append(View(f"{azimuth}.png", saved(tmp_path / f"{azimuth}.png", pixels), LENS, pose))
    write_scene(tmp_path, Scene(views))
    run("reconstruct", *(view.image for view in views), "--poses", tmp_path, "--out", tmp_path / "out")
    assert error_of(tmp_path / "out") < 0.045


def test_a_toy_off_centre_is_found_and_a_point_or_a_box_picks_another(tmp_path):
    left, right = (photograph(distance=away, aim=(aim, 0, 0))[0] for away, aim in ((6, 1.4), (9, -2.4)))
    picture = Picture(saved(tmp_path / "two.webp", np.where(right[..., 3:] > 127, right, left)[..., :3]))
    for hints, truth in ((None, left), (Hints(on=((328, 165),)), right), (Hints(box=(280, 95, 375, 210)), right)):
        ours, true = picture.cut_out(hints)[..., 3] > 127, truth[..., 3] > 127
        assert (ours & true).sum() / (ours | true).sum() > 0.85


@pytest.mark.parametrize("background_alpha", [0, 40, 127])
def test_a_translucent_background_becomes_transparent(tmp_path, background_alpha):
    pixels = photograph()[0]
    true_alpha = pixels[..., 3].copy()
    pixels[..., 3] = true_alpha.clip(min=background_alpha)
    alpha = Picture(saved(tmp_path / "photo.png", pixels)).cut_out()[..., 3]
    assert not alpha[true_alpha == 0].any()
    assert np.array_equal(alpha > 127, true_alpha > 127)
    assert background_alpha or np.array_equal(alpha, true_alpha)


def test_heic_and_rotation_tags(tmp_path):
    pixels, exif = photograph()[0], Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(pixels)).save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(pixels).save(tmp_path / "photo.HEIC", quality=95)
    for name in ("turned.png", "photo.HEIC"):
        assert np.abs(Picture(tmp_path / name).cut_out().astype(int) - pixels)[pixels[..., 3] > 0].mean() < 3


@pytest.mark.parametrize(
    ("make", "options", "cause"),
    [
        (lambda: Image.new("RGB", (300, 200), "grey"), (), "No toy was found"),
        (lambda: Image.new("RGBA", (300, 200)), (), "No toy was found"),
        (lambda: Image.linear_gradient("L"), (), "No toy was found"),
        (lambda: Image.new("RGB", (20, 20)), (), "needs 64 pixels"),
        (lambda: Image.new("1", (12_000, 11_000)), (), "120 million"),
        (lambda: Image.fromarray(photograph(distance=40)[0]), (), "too small"),
        (lambda: Image.fromarray(photograph()[0]), ("--point", "900,10"), "outside"),
        (lambda: Image.fromarray(photograph()[0]), ("--point", "2:9,10"), "last photo is 1"),
        (lambda: Image.fromarray(photograph()[0]), ("--directions", "nan"), "is not front"),
        (lambda: Image.fromarray(photograph()[0]), ("--directions", "front", "back"), "one for each photo"),
    ],
)
def test_bad_photos_get_one_message_and_leave_nothing(tmp_path, refused, make, options, cause):
    make().save(tmp_path / "photo.png")
    assert cause in refused("reconstruct", tmp_path / "photo.png", "--out", tmp_path / "out", *options)
    assert [path.name for path in tmp_path.iterdir()] == ["photo.png"]


def test_no_backbone_and_a_pickle_for_weights_are_named(tmp_path, refused, monkeypatch):
    photo = saved(tmp_path / "photo.png", photograph()[0])
    (tmp_path / "model.pt").write_bytes(b"\x80\x04cos\nsystem\n.")
    assert "as a checkpoint" in refused("reconstruct", photo, "--out", tmp_path / "out", "--run", tmp_path / "model.pt")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr("trainer.models.asnerf.backbone.load_vit", load_vit.__wrapped__)
    assert "Cannot fetch timm/" in refused("reconstruct", photo, "--out", tmp_path / "out")
