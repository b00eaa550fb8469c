"""Each page under Streamlit's AppTest."""

import json
import shutil
from importlib.resources import files

import pytest
from helpers import read, run
from PIL import Image
from streamlit.testing.v1 import AppTest
from toy_photos import photograph

from dashboard import folders

ODD = "[a](b) *c* <i> $d$"
PAGES = "runs", "inspect", "shaft", "views", "compare", "toy"


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.setenv(folders.RUNS_VARIABLE, str(tmp_path / "runs"))
    monkeypatch.setenv(folders.DATA_VARIABLE, str(tmp_path / "data"))
    return tmp_path / "runs"


@pytest.fixture
def shaft(runs, bolted):
    return shutil.copytree(bolted / "run", runs / ODD, ignore=shutil.ignore_patterns("metrics.json"))


@pytest.fixture
def toy_model(runs, toys, toy_run):
    folder = shutil.copytree(toy_run, runs / "toy model")
    shutil.copytree(toys, folders.data() / "toys")
    (folder / "run.json").write_text(json.dumps(read(folder / "run.json") | {"data": "../../data/toys"}))
    return folder


def page(name, **query):
    app = AppTest.from_file(str(files("dashboard") / "app.py"), default_timeout=120).switch_page(f"app_pages/{name}.py")
    app.query_params.update(query)
    return app.run()


def errors(app):
    assert not app.exception
    return " ".join(error.value for error in app.error).replace("\\", "")


def widget(widgets, label):
    return next(own for own in widgets if own.label.startswith(label))


def view(app, label):
    assert not errors(app.segmented_control[0].set_value(label).run())
    return app


def get_banners(app):
    return [html.proto.body for html in app.get("html") if "role=" in html.proto.body]


def verdict(app):
    assert not errors(app)
    banner = get_banners(app)[0]
    return next(word for word in ("PASS", "FAIL", "INCONCLUSIVE") if f">{word}<" in banner)


def figures(app):
    return [json.loads(chart.proto.spec) for chart in app.get("plotly_chart")]


def test_with_no_runs_every_page_opens_and_the_demo_is_offered(runs):
    assert not any(errors(page(name)) for name in PAGES)
    assert widget(page("runs").button, "Start the demo")


def test_runs_are_listed_and_filtered(shaft, toy_model):
    app = page("runs", run=ODD)
    rows = app.dataframe[0].value.set_index("Run")
    assert rows.Verdict[ODD] == "FAIL at 565 x 1000 mm" and rows.Picture[ODD].startswith("data:image/jpeg")
    assert rows.PSNR["toy model"] == read(toy_model / "metrics.json")["psnr"] and set(rows.State) == {"done"}
    assert len(figures(app)) == 2 and any("method: shaft" in code.value for code in app.code)
    assert list(app.text_input[0].set_value("*c*").run().dataframe[0].value.Run) == [ODD]


def test_another_capsule_gets_its_verdict_and_every_view_opens(shaft):
    app = page("shaft")
    assert (
        verdict(app) == "FAIL"
        and f"{read(shaft / 'report.json')['max_capsule_diameter_mm']:.1f}" in app.metric[0].value
    )
    assert {"Capsule", "Inscribed", "Kasa", "Pratt", "Wall"} <= {trace["name"] for trace in figures(app)[1]["data"]}
    assert verdict(widget(app.text_input, "Capsule diameter").set_value("480").run()) == "INCONCLUSIVE"
    assert verdict(widget(app.text_input, "Capsule length").set_value("700").run()) == "PASS"  # The span is 810 mm.
    app.slider[0].set_value(502.5).run()
    assert any("Kasa 60" in caption.value for caption in app.caption)
    for label in ("Unrolled wall", "Cloud", "Frames"):
        assert figures(view(app, label))
    assert len(view(app, "Downloads").download_button) == 3


def test_a_run_without_a_saved_profile_gives_the_same_verdict_and_a_stale_one_none(shaft):
    before = page("shaft").metric[0].value
    (shaft / "profile.npz").unlink()
    assert page("shaft").metric[0].value == before
    record = read(shaft / "run.json")
    del record["stages"]["measure"]  # As after more training.
    (shaft / "run.json").write_text(json.dumps(record))
    assert not page("shaft").metric and page("runs").dataframe[0].value.Verdict[0] == ""


def test_views_of_a_shaft(shaft):
    app = page("views")
    for output in ("Normals", "Depth"):
        assert not errors(app.radio[0].set_value(output).run())
    caption = app.slider[2].set_value(90).run().get("image")[0].proto.imgs[0].caption
    assert 302 < float(caption.replace("\\", "").split()[-1].rstrip(".")) < 350  # The wall ahead, and a margin.
    assert len(view(app, "Test views").get("image")) == 6


def test_views_inside_asnerf(toy_model):
    app = view(page("views"), "Inside AS-NeRF")
    assert len(app.get("image")) == 5 and figures(app)[1]["layout"]["xaxis"]["title"]["text"] == "Wavelength (nm)"
    assert not errors(widget(app.selectbox, "Illuminant").set_value("A").run())


def test_compare_shows_spread_sweeps_and_pictures(toy_model, runs):
    scores = read(toy_model / "metrics.json")
    (shutil.copytree(toy_model, runs / ODD) / "metrics.json").write_text(
        json.dumps(scores | {"psnr": scores["psnr"] + 2})
    )
    app = page("compare")
    assert app.dataframe[0].value["PSNR (dB)"][0] == f"{scores['psnr'] + 1:.4g} +- 1.4 (n=2)"
    assert any("&lt;i&gt;" in trace["name"] for trace in figures(view(app, "Sweeps"))[0]["data"])
    assert len(view(app, "Side by side").get("image")) == 3


def test_the_toy_page_shows_a_model_and_refuses_a_bad_photo(runs, tmp_path):
    Image.fromarray(photograph()[0]).save(tmp_path / "bear.png")
    run("reconstruct", tmp_path / "bear.png", "--out", runs / "bear")
    app = page("toy", run="bear")
    assert figures(app)[0]["data"][0]["type"] == "mesh3d" and len(app.download_button) == 3
    assert "inferred" in app.caption[0].value and not errors(view(page("views"), "Inside AS-NeRF"))
    app = page("toy")
    assert f"{ODD}.jpg" in errors(app.file_uploader[0].set_value([(f"{ODD}.jpg", b"text", "image/jpeg")]).run())
    assert r"\[a\]\(b\)" in app.error[0].value and widget(app.button, "Make").disabled


def cut(path):
    path.write_bytes(path.read_bytes()[:90])


def link_outside(path):
    path.symlink_to(path.rename(folders.runs().parent / path.name))


@pytest.mark.parametrize(
    ("file", "damage", "name", "cause"),
    [
        ("run.json", cut, "runs", "Cannot read"),
        ("run.json", lambda path: path.write_text('{"format": 99}'), "runs", "newer Fieldgauge"),
        ("report.json", lambda path: path.write_text('{"format": 1, "verdict": 3}'), "shaft", "report.json"),
        ("profile.npz", cut, "shaft", "Cannot read"),
        ("checkpoint.safetensors", cut, "views", "Cannot read"),
        ("config.yaml", link_outside, "runs", "leads outside"),
        ("scene/images", link_outside, "views", "leads outside"),
    ],
)
def test_a_damaged_run_gets_a_message_and_the_others_still_open(shaft, bolted, runs, file, damage, name, cause):
    shutil.copytree(bolted / "run", runs / "sound")
    damage(shaft / file)
    message = errors(page(name, run=ODD))
    assert cause in message and "Internal error" not in message
    assert not errors(page(name, run="sound"))
