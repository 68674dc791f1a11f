"""Finds a Chromium for the browser tests, or installs one. `make browser` runs this module."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

PROGRAM_NAMES = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "chrome",
    "microsoft-edge",
    "microsoft-edge-stable",
)
MACOS_APP_NAMES = ("Chromium", "Google Chrome", "Microsoft Edge")
MACOS_APP_FOLDERS = ("/Applications", "~/Applications")


class BrowserMissing(Exception):
    """No browser that runs could be found or installed."""


def find_browser() -> str | None:
    """The path of an installed Chromium, Chrome or Edge that runs, or None.

    WORKBENCH_CHROMIUM overrides the search. If what it names doesn't run, that is an error.
    """
    named = os.environ.get("WORKBENCH_CHROMIUM")
    if named:
        path = shutil.which(named)
        if path is None or not _runs(path):
            raise BrowserMissing(f"WORKBENCH_CHROMIUM names {named}, which does not run.")
        return path
    for path in _system_browsers():
        if _runs(path):
            return path
    downloaded = _playwright_browser()
    if _runs(downloaded):
        return downloaded
    return None


def find_or_install_browser() -> str:
    """The path of a browser: an installed one, else the system's package, else Playwright's."""
    path = find_browser()
    if path is None:
        print("No browser was found. Trying the system's package manager.", flush=True)
        _install_system_package()
        path = find_browser()
    if path is None:
        print("That gave no browser. Trying Playwright's download.", flush=True)
        _download_with_playwright()
        path = find_browser()
    if path is None:
        raise BrowserMissing(
            "No browser that runs could be installed. Install Chromium, Chrome or Edge, or set"
            " WORKBENCH_CHROMIUM to the path of one. If Playwright's download succeeded, it may"
            " lack system libraries: run `playwright install-deps chromium` as root."
            " `make test-fast` needs no browser."
        )
    return path


def _system_browsers() -> list[str]:
    """The browsers on PATH, then the places where macOS would keep them."""
    paths = []
    for name in PROGRAM_NAMES:
        path = shutil.which(name)
        if path is not None:
            paths.append(path)
    for folder in MACOS_APP_FOLDERS:
        for name in MACOS_APP_NAMES:
            paths.append(str(Path(folder, f"{name}.app/Contents/MacOS/{name}").expanduser()))
    return paths


def _playwright_browser() -> str:
    """The path at which Playwright keeps its Chromium, whether or not it has downloaded it."""
    with sync_playwright() as playwright:
        return playwright.chromium.executable_path


def _runs(browser: str) -> bool:
    """Whether the program starts. Ubuntu's `chromium-browser` is a stub that fails without snap."""
    try:
        answer = subprocess.run([browser, "--version"], capture_output=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return answer.returncode == 0


def _root_prefix() -> list[str] | None:
    """The words that make a command run as root, or None if that would need a password."""
    if os.geteuid() == 0:
        return []
    if shutil.which("sudo") is None:
        return None
    if subprocess.run(["sudo", "-n", "true"], capture_output=True).returncode != 0:
        return None
    return ["sudo", "-n"]


def _install_system_package() -> None:
    """Try to install Chromium with apt, dnf or pacman. The caller checks whether that worked."""
    as_root = _root_prefix()
    if as_root is None:
        return
    if shutil.which("apt-get"):
        # sudo drops the caller's environment, so `env` sets the variable after it.
        apt_get = [*as_root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
        subprocess.run([*apt_get, "update"])
        if _apt_has_chromium():
            subprocess.run([*apt_get, "install", "-y", "chromium", "fonts-dejavu-core"])
    elif shutil.which("dnf"):
        subprocess.run([*as_root, "dnf", "install", "-y", "chromium", "dejavu-sans-mono-fonts"])
    elif shutil.which("pacman"):
        subprocess.run([*as_root, "pacman", "-S", "--noconfirm", "chromium", "ttf-dejavu"])


def _apt_has_chromium() -> bool:
    """Whether apt offers the browser itself. Ubuntu offers only a stub that installs a snap."""
    policy = subprocess.run(
        ["apt-cache", "policy", "chromium"],
        capture_output=True,
        text=True,
        env=os.environ | {"LC_ALL": "C"},
    )
    version = re.search(r"Candidate: (\d\S*)", policy.stdout)
    return version is not None and "snap" not in version[1]


def _download_with_playwright() -> None:
    subprocess.run([sys.executable, "-m", "playwright", "install", "--no-shell", "chromium"])


if __name__ == "__main__":
    try:
        print(f"The browser tests will use {find_or_install_browser()}")
    except BrowserMissing as error:
        sys.exit(str(error))
