"""Choosing or installing a browser, on a machine whose only programs are fakes."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests import browser_setup
from tests.browser_setup import BrowserMissing, find_browser, find_or_install_browser
from tests.browsing import chromium

COPY = shutil.which("cp")
ENV = shutil.which("env")
APT_INSTALL = "apt-get -qq install -y chromium fonts-dejavu-core"
DOWNLOAD = "python -m playwright install --no-shell chromium"


class FakeMachine:
    """A folder that is all of PATH, and holds shell scripts that log how they are called."""

    def __init__(self, root: Path):
        self.root = root
        self.bin = root / "bin"
        self.log = root / "calls.log"
        self.log.touch()
        self.downloaded_browser = root / "downloaded-chrome"
        self.packaged_browser = self.add_program(root / "package" / "chromium")

    def add_program(self, name: str | Path, script: str = "") -> str:
        path = self.bin / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f'#!/bin/sh\necho "{path.name} $*" >> "{self.log}"\n{script}\n')
        path.chmod(0o755)
        return str(path)

    def add_package_manager(self, name: str) -> None:
        install = f'{COPY} "{self.packaged_browser}" "{self.bin}"'
        self.add_program(name, f'case "$*" in *chromium*) {install};; esac')

    def add_apt(self, candidate: str = "156.0-1~deb12u1") -> None:
        self.add_package_manager("apt-get")
        self.add_program("apt-cache", f"echo '  Candidate: {candidate}'")

    def allow_download(self) -> None:
        self.add_program("python", f'{COPY} "{self.packaged_browser}" "{self.downloaded_browser}"')

    def calls(self) -> list[str]:
        return self.log.read_text().splitlines()


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A machine with no browser, package manager or network, on which the user is root."""
    fake = FakeMachine(tmp_path)
    monkeypatch.setattr(sys, "executable", fake.add_program("python", "exit 1"))
    (fake.bin / "env").symlink_to(ENV)
    monkeypatch.setenv("PATH", str(fake.bin))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("WORKBENCH_CHROMIUM", raising=False)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr(browser_setup, "MACOS_APP_FOLDERS", ["~/Applications"])
    monkeypatch.setattr(browser_setup, "_playwright_browser", lambda: str(fake.downloaded_browser))
    return fake


@pytest.mark.parametrize("name", ["chromium", "google-chrome", "microsoft-edge"])
def test_a_browser_on_the_path_is_used_and_nothing_is_installed(machine, name):
    machine.add_apt()
    path = machine.add_program(name)
    assert find_or_install_browser() == path
    assert machine.calls() == [f"{name} --version"]


def test_a_macos_app_is_found(machine):
    app = machine.root / "Applications/Google Chrome.app/Contents/MacOS/Google Chrome"
    machine.add_program(app)
    assert find_browser() == str(app)


def test_an_earlier_download_is_used_again(machine):
    path = machine.add_program(machine.downloaded_browser)
    assert find_or_install_browser() == path
    assert DOWNLOAD not in machine.calls()


def test_a_stub_that_does_not_run_is_passed_over(machine):
    machine.add_program("chromium-browser", "echo 'requires the chromium snap' >&2; exit 1")
    chrome = machine.add_program("google-chrome")
    assert find_browser() == chrome


def test_the_setting_wins(machine, monkeypatch):
    machine.add_program("chromium")
    mine = machine.add_program("my-browser")
    monkeypatch.setenv("WORKBENCH_CHROMIUM", mine)
    assert find_browser() == mine


def test_a_wrong_setting_is_an_error(machine, monkeypatch):
    machine.add_program("chromium")
    monkeypatch.setenv("WORKBENCH_CHROMIUM", "missing")
    with pytest.raises(BrowserMissing, match="WORKBENCH_CHROMIUM names missing"):
        find_or_install_browser()


def test_root_installs_with_apt(machine):
    machine.add_apt()
    assert find_or_install_browser() == str(machine.bin / "chromium")
    assert machine.calls().index("apt-get -qq update") < machine.calls().index(APT_INSTALL)
    assert DOWNLOAD not in machine.calls()


@pytest.mark.parametrize("manager", ["dnf", "pacman"])
def test_root_installs_with_another_package_manager(machine, manager):
    machine.add_package_manager(manager)
    assert find_or_install_browser() == str(machine.bin / "chromium")


def test_sudo_is_used_if_it_needs_no_password(machine, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    machine.add_apt()
    machine.add_program("sudo", 'shift; "$@"')
    assert find_or_install_browser() == str(machine.bin / "chromium")
    assert f"sudo -n env DEBIAN_FRONTEND=noninteractive {APT_INSTALL}" in machine.calls()


@pytest.mark.parametrize("has_sudo", [True, False])
def test_a_user_who_cannot_become_root_gets_the_download(machine, monkeypatch, has_sudo):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    machine.add_apt()
    machine.allow_download()
    if has_sudo:
        machine.add_program("sudo", "echo 'a password is required' >&2; exit 1")
    assert find_or_install_browser() == str(machine.downloaded_browser)
    assert "apt-get" not in machine.log.read_text()


@pytest.mark.parametrize("candidate", ["(none)", "2:1snap1-0ubuntu2"])
def test_ubuntus_snap_is_not_installed(machine, candidate):
    machine.add_apt(candidate)
    machine.allow_download()
    assert find_or_install_browser() == str(machine.downloaded_browser)
    assert APT_INSTALL not in machine.calls()


def test_the_download_follows_a_package_manager_that_fails(machine):
    machine.add_program("dnf", "exit 1")
    machine.allow_download()
    assert find_or_install_browser() == str(machine.downloaded_browser)


def test_the_error_says_what_to_do_when_nothing_can_be_installed(machine):
    with pytest.raises(BrowserMissing, match="set WORKBENCH_CHROMIUM"):
        find_or_install_browser()
    assert machine.calls() == [DOWNLOAD]


def test_a_browser_test_without_a_browser_fails(machine):
    with pytest.raises(BrowserMissing, match="make browser"), chromium():
        pass
