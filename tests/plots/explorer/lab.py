"""A real JupyterLab on loopback, and a headless Chromium that looks at it."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import nbformat
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
_QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
)
_SERVER = {
    "ServerApp.ip": "127.0.0.1",
    "ServerApp.port": 0,
    "ServerApp.allow_root": True,
    "LabApp.expose_app_in_browser": True,
    "LabApp.extension_manager": "readonly",  # these three keep the server off the network
    "LabApp.news_url": "None",
    "LabApp.check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
}


def launch(playwright):
    return playwright.chromium.launch(executable_path=CHROMIUM, args=[*_QUIET.split(), "--disable-sync"])


@contextmanager
def notebook_page(folder, *cells, size=(1400, 1100)):
    """The page of a notebook with these cells, all of them started."""
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)), metadata=kernel)
    nbformat.write(notebook, folder / "explorer.ipynb")
    with _server(folder) as (url, token), sync_playwright() as playwright:
        browser = launch(playwright)
        page = browser.new_page(viewport={"width": size[0], "height": size[1]})
        page.set_default_timeout(120_000)
        page.goto(f"{url}lab/tree/explorer.ipynb?token={token}")
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        command(page, "application:toggle-left-area")
        command(page, "notebook:run-all-cells")
        yield page
        browser.close()


def command(page, name, **arguments):
    page.evaluate("([name, given]) => { window.jupyterapp.commands.execute(name, given) }", [name, arguments])


@contextmanager
def _server(folder):
    token, home = secrets.token_hex(), folder / ".jupyter"
    places = {f"JUPYTER_{name}_DIR": str(home) for name in ("CONFIG", "DATA", "RUNTIME")}
    options = [f"--{name}={value}" for name, value in _SERVER.items()]
    process = subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", "--no-browser", "--log-level=ERROR", *options],
        cwd=folder,
        env=os.environ | places | {"JUPYTER_TOKEN": token},
    )
    try:
        deadline = time.monotonic() + 120
        while not (found := [text for path in home.glob("jpserver-*.json") if (text := path.read_text())]):
            assert process.poll() is None, "JupyterLab ended"
            assert time.monotonic() < deadline, "JupyterLab did not start"
            time.sleep(0.2)
        yield json.loads(found[0])["url"], token
    finally:
        process.terminate()
        process.wait()
