"""Times the dashboard in headless Chromium, from a click or a key to the page's answer.

RUN is an inspected shaft. It is listed 200 times, beside a measured cloud of 4 million points.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path

import numpy as np
from playwright.sync_api import Page

from trainer.data.simulate.geometry import Dent, Shaft
from trainer.io.clouds import Cloud, write_ply
from trainer.stages.measure import measure

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from browser import chromium, dashboard  # noqa: E402

IDLE = "[data-testid=stApp][data-test-script-state=notRunning]"


def lay_out(run: Path, runs: Path) -> None:
    first = shutil.copytree(run, runs / "shaft")
    for number in range(199):
        shutil.copytree(first, runs / f"copy-{number}", copy_function=os.link)
    rng, shaft = np.random.default_rng(0), Shaft(length_mm=2500, bend_mm=20, dents=(Dent(1500, 270, 35),))
    points = shaft.wall(*rng.uniform(0, [2 * np.pi, 2500], (4_000_000, 2)).T) + rng.normal(0, 0.5, (4_000_000, 3))
    write_ply(runs / "scan.ply", Cloud(points, rng.integers(256, size=points.shape, dtype=np.uint8)))
    measure(runs / "scan.ply", runs / "scan", "540x1000")


def timed(page: Page, label: str, act: Callable[[], object], selector: str, repeats: int = 1) -> None:
    """Until the last element that `selector` finds is new or has changed."""
    content = f"[...document.querySelectorAll(`{selector}`)].pop()?.outerHTML"
    seconds = []
    for _ in range(repeats):
        before, start = page.evaluate(content), time.perf_counter()
        act()
        page.wait_for_function(
            f"before => ![undefined, before].includes({content})", arg=before, polling=20, timeout=15_000
        )
        seconds.append(time.perf_counter() - start)
        page.wait_for_selector(IDLE)
        page.wait_for_timeout(1500)
    print(f"{label}: {np.median(seconds):.2f} s", flush=True)


def journey(page: Page) -> None:
    def go(name: str) -> Callable[[], None]:
        return page.get_by_role("link", name=name, exact=True).click

    def nudge(label: str) -> Callable[[], None]:
        page.get_by_role("slider", name=label).first.focus()
        return lambda: page.keyboard.press("ArrowUp")

    def enter_values(label: str, values: Iterator[int]) -> Callable[[], None]:
        def enter_value() -> None:
            page.get_by_role("textbox", name=label).fill(str(next(values)))
            page.keyboard.press("Enter")

        return enter_value

    caption, picture = "[data-testid=stCaptionContainer]", "[data-testid=stImage] img"
    timed(page, "First load, with the browser's scripts", lambda: page.goto("/inspect"), "[data-testid=stFileUploader]")
    timed(page, "Runs", go("Runs"), "[data-testid=stDataFrame]")
    open_verdict = page.get_by_role("button", name="Open the verdict").click
    timed(page, "Shaft, 4 million points", open_verdict, ".js-plotly-plot .scatterlayer .point")
    timed(page, "A new depth", nudge("Section at depth (mm)"), ".js-plotly-plot .scatterlayer .point", 5)
    timed(
        page,
        "A new capsule diameter",
        enter_values("Capsule diameter", count(545, 5)),
        "[data-testid=stHtml] [role=status]",
        5,
    )
    timed(
        page,
        "A new capsule length",
        enter_values("Capsule length", count(1100, 100)),
        "[data-testid=stHtml] [role=status]",
        5,
    )
    timed(page, "Views, with loading the model", go("Views"), picture)
    timed(page, "A new view", nudge("Tilt from straight down"), picture, 5)
    timed(page, "Toy", go("Toy"), caption)


def time_pages(run: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        lay_out(run, runs := Path(folder))
        with dashboard(runs, runs / "data") as address, chromium() as browser:
            journey(browser.new_page(base_url=address, viewport={"width": 1400, "height": 1400}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    time_pages(parser.parse_args().run)
