"""The two journeys, and the faults that only a browser shows, in headless Chromium."""

import json
import re
import shutil
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
import trimesh
from browser import chromium, dashboard
from helpers import read, run
from PIL import Image
from playwright.sync_api import expect
from shaft_runs import measure_surveys
from toy_photos import photograph

PATIENCE_MS = 400_000


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    expect.set_options(timeout=90_000)
    with dashboard(folder / "runs", folder / "data") as address, chromium() as browser:
        page = browser.new_page(base_url=address, viewport={"width": 1300, "height": 1100})
        page.set_default_timeout(90_000)
        yield page, folder / "runs"


@pytest.fixture(scope="module")
def surveys(site):
    """The runs `clear` and `dented`, which pass and fail a capsule of 570 x 400 mm."""
    return measure_surveys(site[1].parent)


def wait_until_idle(page):
    expect(page.get_by_test_id("stApp")).to_have_attribute("data-test-script-state", "notRunning")


def get_banner(page):
    return page.locator("[data-testid=stMain] [data-testid=stHtml] [role=status]")


def select_option(page, label, name):
    wait_until_idle(page)
    page.get_by_role("combobox", name=label).click()
    page.get_by_role("option", name=name, exact=True).click()


def click_in(page, chart, across, down):
    """Plotly takes a click for the point that was last hovered."""
    wait_until_idle(page)
    area = chart.locator(".nsewdrag").first
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    place = box["x"] + across * box["width"], box["y"] + down * box["height"]
    page.mouse.move(*place, steps=4)
    page.wait_for_timeout(400)
    page.mouse.click(*place)


def test_a_photo_is_uploaded_corrected_and_downloaded_as_a_model(site, tmp_path):
    page, _ = site
    Image.fromarray(photograph()[0][..., :3]).save(tmp_path / "bear.jpg")
    page.goto("/toy")
    page.locator("input[type=file]").set_input_files(tmp_path / "bear.jpg")
    expect(page.get_by_role("button", name="Make the 3D model")).to_be_enabled()
    click_in(page, page.get_by_test_id("stPlotlyChart"), 0.5, 0.62)
    expect(page.get_by_role("button", name="Clear the clicks")).to_be_visible()
    wait_until_idle(page)
    page.get_by_role("button", name="Make the 3D model").click()
    with page.expect_download(timeout=PATIENCE_MS) as download:
        page.get_by_role("button", name="GLB").click(timeout=PATIENCE_MS)
    model = trimesh.load_mesh(download.value.path(), "glb")
    assert model.is_volume and model.extents[:2] == pytest.approx([0.1 * 1.44 / 1.86, 0.1], abs=0.01)


def test_an_upload_is_inspected_through_a_reload_to_its_verdict(site, tmp_path):
    page, runs = site
    filming = "--camera", "single", "--width", 480, "--length", 1100
    run("simulate", "shaft", "--out", tmp_path / "shaft", *filming, "--dent", "600,120,40", "--seed", 6)
    page.goto("/inspect")
    for place, name in enumerate(("descent.mp4", "winch.csv", "cameras.json")):
        page.locator("input[type=file]").nth(place).set_input_files(tmp_path / "shaft" / "capture" / name)
        expect(page.get_by_text(name)).to_be_visible()
    page.get_by_label("Capsule length").fill("1000")
    page.get_by_label("Capsule diameter").fill("590")
    page.keyboard.press("Enter")
    page.get_by_text("More options").click()
    page.get_by_label("Training steps", exact=True).fill("150")
    page.keyboard.press("Enter")
    page.wait_for_timeout(1000)
    page.get_by_role("button", name="Start the inspection").click()
    expect(page.get_by_text("Train the field")).to_be_visible()
    page.reload()
    page.get_by_role("button", name="Open the measurements").click(timeout=PATIENCE_MS)
    expect(page.get_by_text("Section at depth")).to_be_visible()
    expect(page.get_by_text("FAIL", exact=True)).to_be_visible()
    expect(page.get_by_text("Training was shorter")).to_be_visible()
    truth = read(tmp_path / "shaft" / "truth" / "summary.json")["max_capsule_diameter_mm"]
    assert read(runs / "descent" / "report.json")["max_capsule_diameter_mm"] == pytest.approx(truth, abs=4)
    before = page.get_by_text("Diameters: Kasa").inner_text()
    click_in(page, page.get_by_test_id("stPlotlyChart").first, 0.5, 0.25)
    expect(page.get_by_text("Diameters: Kasa")).not_to_have_text(before)


def test_a_capsule_typed_without_enter_gets_its_own_report_and_survives_a_reload(site, surveys):
    page, _ = site
    page.goto("/shaft?run=clear")
    page.get_by_text("Downloads").click()
    expect(page.get_by_role("button", name="wall.ply")).to_be_visible()
    expect(get_banner(page)).to_contain_text("PASS")
    page.get_by_label("Capsule diameter").fill("640")
    page.get_by_role("button", name="The report for this capsule").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="Save as JSON").click()
    report = read(download.value.path())
    assert (report["verdict"], report["capsule_diameter_mm"]) == ("fail", 640)
    with page.expect_download() as download:
        page.get_by_role("button", name="Save as HTML").click()
    assert download.value.suggested_filename == "clear-640x400-fail.html"
    assert "too wide" in download.value.path().read_text("utf-8")
    page.reload()
    expect(get_banner(page)).to_contain_text("FAIL Capsule 640")


def test_the_ticked_row_links_and_back_lead_to_the_selected_shaft(site, surveys):
    page, _ = site
    selection = page.get_by_role("combobox", name="Run")
    page.goto("/?run=clear")
    expect(selection).to_have_value("clear")
    page.get_by_role("textbox", name="Search").fill("dented")
    page.keyboard.press("Enter")
    rows = page.locator("[data-testid=stDataFrame] tbody tr")
    expect(rows).to_have_count(1)
    expect(rows).to_have_attribute("aria-selected", "false")
    wait_until_idle(page)
    box = page.get_by_test_id("stDataFrame").bounding_box()
    page.mouse.click(box["x"] + 16, box["y"] + 57, delay=100)
    expect(selection).to_have_value("dented")
    expect(rows).to_have_attribute("aria-selected", "true")
    page.get_by_role("link", name="Shaft", exact=True).click()
    expect(get_banner(page)).to_contain_text("Shaft dented")
    select_option(page, "Shaft", "clear")
    expect(get_banner(page)).to_contain_text("PASS")
    wait_until_idle(page)
    page.go_back()
    expect(get_banner(page)).to_contain_text("Shaft dented")
    expect(page.get_by_label("Capsule diameter")).to_have_count(1)  # The other shaft's field stays until the run ends.
    page.get_by_label("Capsule diameter").fill("590")
    expect(get_banner(page)).to_contain_text("Capsule 590")
    page.get_by_role("link", name="Runs", exact=True).click()
    expect(selection).to_have_value("dented")
    wait_until_idle(page)
    page.go_back()
    expect(get_banner(page)).to_contain_text(re.compile("FAIL Capsule 590.*Shaft dented"))


def test_an_open_page_drops_a_verdict_that_becomes_outdated(site, surveys):
    page, runs = site
    record_path = shutil.copytree(runs / "clear", runs / "retrained") / "run.json"
    page.goto("/shaft?run=retrained")
    expect(get_banner(page)).to_contain_text("PASS")
    wait_until_idle(page)
    record_path.write_text(json.dumps(read(record_path) | {"stages": {}}))
    expect(get_banner(page)).to_have_count(0)


def test_a_double_click_measures_an_uploaded_cloud_once_with_the_values_from_before_a_reload(site, surveys):
    page, runs = site
    page.goto("/inspect")
    page.get_by_text("Point cloud", exact=True).click()
    expect(page.get_by_text("A point cloud of the shaft")).to_be_visible()
    for label, text in (("Capsule diameter", "575"), ("Capsule length", "420"), ("Depth range", "50 to 480")):
        page.get_by_label(label).fill(text)
        page.keyboard.press("Tab")
    page.wait_for_url("**depth-range**")
    page.reload()
    expect(page.get_by_label("Capsule diameter")).to_have_value("575")
    page.locator("input[type=file]").set_input_files(shutil.copy(runs.parent / "dented.ply", runs.parent / "scan.ply"))
    expect(page.get_by_text("scan.ply")).to_be_visible()
    page.wait_for_timeout(1000)
    page.get_by_role("button", name="Start the inspection").dblclick(delay=60)
    expect(get_banner(page)).to_contain_text("PASS Capsule 575 \N{MULTIPLICATION SIGN} 420 mm, from 50 to 480 mm")
    assert [path.name for path in runs.glob(".jobs/scan*")] == ["scan"]


@pytest.mark.parametrize(("host", "expected_status"), [("localhost", 101), ("127.0.0.1", 101), ("other.invalid", 403)])
def test_only_loopback_host_names_get_a_session(site, host, expected_status):
    page, _ = site
    port = urlsplit(page.request.get("/_stcore/health").url).port
    headers = {
        "Host": f"{host}:{port}",
        "Origin": f"http://{host}:{port}",
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": "A" * 22 + "==",
    }
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/_stcore/stream", headers=headers)
        assert connection.getresponse().status == expected_status
