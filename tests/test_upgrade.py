"""This version beside a real install of fifopool 0.1.0, whose pools have format 1."""

import compileall
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT, eventually, kill, succeed

RELEASE = "99d917b"
PARTS = ("fifopool", "shell", "tests/programs")


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """From the folder in $FIFOPOOL_RELEASED, or else from git. In CI, a missing one fails."""
    folder = tmp_path_factory.mktemp("released")
    if given := os.environ.get("FIFOPOOL_RELEASED"):
        for part in PARTS:
            if Path(given, part).is_dir():
                shutil.copytree(Path(given, part), folder / part)
    elif shutil.which("git"):
        archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE, *PARTS], capture_output=True)
        if archive.returncode == 0:
            subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
    if not all((folder / part).is_dir() for part in PARTS):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"commit {RELEASE} is missing; set FIFOPOOL_RELEASED")
    compileall.compile_dir(folder / "fifopool", quiet=1)
    (folder / "bin").mkdir()
    (folder / "bin/fifopool").write_text(f'#!/bin/sh\nexec "{sys.executable}" -IS {folder}/fifopool/__main__.py "$@"\n')
    (folder / "bin/fifopool").chmod(0o755)
    return folder


class Old:
    def __init__(self, world, folder):
        self._world, self._folder = world, folder
        self._env = {"PATH": f"{folder}/bin:{world.env['PATH']}", "PYTHONPATH": str(folder)}

    def cli(self, *arguments, **options):
        return self._world.run(self._folder / "bin/fifopool", *arguments, env=self._env, **options)

    def jobs(self, kind, name, count=1):
        programs = self._folder / "tests/programs"
        program = (
            [sys.executable, "-S", programs / "client.py"] if kind in ("acquire", "batch") else [programs / "client.sh"]
        )
        return self._world.start(*program, kind, "p", count, 1, "-", "job", name, env=self._env)


@pytest.fixture
def old(world, released):
    return Old(world, released)


def formats(world):
    return [path.read_bytes()[0] for path in world.pools.glob("p/life-*/state")]


def kill_all(world, spared=()):
    eventually(lambda: not [kill(pid) for pid in world.processes() if pid not in spared])


@pytest.mark.parametrize(("limit", "rebooted"), [(5, False), (0, True)])
def test_a_created_pool_keeps_its_limits(world, old, limit, rebooted):
    old.cli("create", "-j3", "p")
    old.cli("resize", "p", limit)
    assert formats(world) == [1]
    if rebooted:
        kill_all(world)
    assert "made with 3" in world.refuses("run", "-pp", "-j4", "true")
    status = world.pool(3).status()
    assert (status.limit, status.lasting, formats(world)) == (limit, True, [2])


def test_an_idle_pool_that_was_not_created_binds_nobody(world, old):
    old.cli("run", "-pp", "-j3", "true")
    assert world.pool(1).limit == 1


@pytest.mark.parametrize("kind", ["acquire", "spawn", "classic"])
def test_a_pool_in_use_is_waited_for(world, old, kind):
    old.cli("create", "-j1", "p")
    launcher = old.jobs(kind, "old", count=2)
    world.await_running(1)
    assert formats(world) == [1]
    new = [world.jobs(each, each) for each in ("run", "spawn")]
    assert "0.1.0" in world.cli("run", "-pp", "-j1", "--wait", 0.1, "true", status=75).err
    assert "0.1.0" in world.refuses("status", "p")
    world.open()
    succeed(launcher, *new)
    assert world.peak() == 1 and world.starts()[:2] == ["old0", "old1"] and formats(world) == [2]


@pytest.mark.parametrize("kind", ["run", "batch", "spawn"])
def test_an_orphan_job_is_waited_for(world, old, kind):
    old.cli("create", "-j1", "p")
    old.jobs(kind, "old")
    kill_all(world, spared=world.await_running(1).values())
    world.cli("run", "-pp", "--wait", 0, "true", status=75)
    new = world.jobs("run", "new")
    world.open()
    succeed(new)
    assert world.peak() == 1


def test_the_old_version_makes_no_second_pool(world, old):
    world.pool(1)
    holder = world.jobs("run", "new")
    world.await_running(1)
    for words in (["run", "-pp", "-j1", "true"], ["create", "-j1", "p"], ["path", "-j1", "p"], ["remove", "-f", "p"]):
        assert "format 2" in old.cli(*words, status=125).err
    assert formats(world) == [2]
    world.open()
    succeed(holder)


def test_a_job_of_the_old_version_is_refused_and_not_left_to_wait_for_itself(world, old):
    new = [sys.executable, "-IS", ROOT / "fifopool/__main__.py", "run", "-pp", "true"]
    assert "use one version for both" in old.cli("run", "-pp", "-j1", *new, status=125).err
