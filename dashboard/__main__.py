"""Starts the dashboard on loopback."""

import argparse
import os
import socket
import sys
from pathlib import Path

from dashboard import folders
from trainer.commands.values import whole

ADDRESS = "127.0.0.1"
ALLOWED_HOSTS = (ADDRESS, "localhost")  # Against DNS rebinding: the dashboard has no login.
OPTIONS = {
    "server.address": ADDRESS,
    "server.headless": True,
    "server.fileWatcherType": "none",
    "server.maxUploadSize": folders.MAX_UPLOAD_MB,
    "browser.gatherUsageStats": False,
    "client.showErrorDetails": "none",
    "client.toolbarMode": "viewer",
    "logger.hideWelcomeMessage": True,
    "runner.magicEnabled": False,
    "theme.light.primaryColor": "#1f6fb2",
    "theme.dark.primaryColor": "#3d8fd6",
}


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m dashboard", description="Fieldgauge in the browser.")
    parser.add_argument("--runs", type=Path, default=folders.runs(), metavar="DIR", help="default: checkpoints")
    parser.add_argument("--data", type=Path, default=folders.data(), metavar="DIR", help="default: datasets")
    parser.add_argument("--port", type=whole(1, 65535), default=8501, help="default: 8501")
    options = parser.parse_args(arguments)
    try:
        socket.create_server((ADDRESS, options.port)).close()
    except OSError:
        print(f"error: Port {options.port} is in use or not allowed. Choose another --port.", file=sys.stderr)
        return 2
    for variable, folder in ((folders.RUNS_VARIABLE, options.runs), (folders.DATA_VARIABLE, options.data)):
        if folder.is_file():
            print(f"error: {folder} is not a folder.", file=sys.stderr)
            return 2
        os.environ[variable] = str(folder.resolve())
    print(f"Fieldgauge is starting at http://{ADDRESS}:{options.port}. Jobs go on after Ctrl-C.", flush=True)
    from streamlit.web import cli

    from dashboard import loading  # Imports torch, so that no page waits for it.

    loading.warm_up()
    flags = [f"--{name}={value}" for name, value in (OPTIONS | {"server.port": options.port}).items()]
    flags += [f"--server.allowedHosts={host}" for host in ALLOWED_HOSTS]
    cli.main(["run", str(Path(__file__).with_name("app.py")), *flags], standalone_mode=False)
    return 0


if __name__ == "__main__":
    sys.exit(main())
