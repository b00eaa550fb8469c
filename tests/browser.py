"""Finds Chromium and serves the dashboard to it. Run as a script, it exits with 1 if there is no browser."""

import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

FLAGS = ["--disable-quic", "--disable-background-networking", "--enable-unsafe-swiftshader", "--use-angle=swiftshader"]


def find_browser(playwright):
    places = [
        *map(shutil.which, ("chromium", "chromium-browser", "google-chrome")),
        playwright.chromium.executable_path,
    ]
    return next((place for place in places if place and Path(place).exists()), None)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_browser(playwright), args=FLAGS)
        yield browser
        browser.close()


@contextmanager
def dashboard(runs, data):
    """Yields the address of a dashboard of its own."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = subprocess.Popen([sys.executable, "-m", "dashboard", f"--runs={runs}", f"--data={data}", f"--port={port}"])
    try:
        while server.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()


if __name__ == "__main__":
    with sync_playwright() as playwright:
        sys.exit(find_browser(playwright) is None)
