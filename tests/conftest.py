import gc
import os
import shutil
import subprocess
import tempfile
import threading

import pytest
from harness import World, await_whole, eventually
from machine import Machine
from server import CONTAINER, Server, install, public_python

import fifopool
from fifopool.client import control, registry
from fifopool.store import places
from fifopool.store.settings import Terms


def is_live(pool):
    folder = pool._client.connection.folder
    return folder.intact() and not folder.state.ended


def descriptors():
    return len(os.listdir("/proc/self/fd"))


@pytest.fixture(autouse=True)
def world(tmp_path, monkeypatch):
    """Every test ends with a check for leaked tokens, processes, threads and descriptors."""
    world = World(tmp_path)
    for name in ("FIFOPOOL", "FIFOPOOL_HOLDS", "FIFOPOOL_CLIENTS", "MAKEFLAGS", "TMUX"):
        monkeypatch.delenv(name, raising=False)
    for name, value in world.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    gc.collect(1)
    before = descriptors(), threading.active_count()
    yield world
    try:
        if not world.failed:
            world.open()
            eventually(lambda: set(world.processes()) <= {*world.keepers(), *world.standbys()})
            for pool in world.opened:
                if not pool._client.closed and is_live(pool) and pool.limit is not None:
                    await_whole(pool)
                pool.close()
            for name in places.names() if world.pools.is_dir() and not world.pools.is_symlink() else ():
                try:
                    connection = registry.join(name, Terms())
                except fifopool.PoolError:
                    continue
                control.remove(connection, None)
                connection.close()
            eventually(lambda: not world.processes())
    finally:
        world.end()
    if not world.failed:
        # There may be fewer than before, when the garbage of an earlier test has been collected.
        eventually(lambda: (descriptors() <= before[0] and threading.active_count() <= before[1]) or gc.collect() < 0)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    if call.when != "teardown" and "world" in item.funcargs:
        item.funcargs["world"].failed = call.excinfo is not None
    return (yield)


@pytest.fixture
def tool():
    """Finds a program, in any folder of the PATH, whose --version has this text. In CI, a missing one fails."""

    def find(name, version=""):
        for folder in [*os.environ["PATH"].split(":"), *os.environ.get("FIFOPOOL_TEST_TOOLS", "").split(":")]:
            if folder and (path := shutil.which(name, path=folder)):
                if not version or version in subprocess.run([path, "--version"], capture_output=True, text=True).stdout:
                    return path
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} {version} is not installed")

    return find


@pytest.fixture(scope="session")
def installed():
    """An install that any user can run. Only CI's run as an ordinary user may skip the tests that need it."""
    if os.geteuid():
        pytest.skip("it needs root")
    python = public_python()
    if not python or subprocess.run([*CONTAINER, "true"], capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("it needs namespaces, and a Python that all can run")
    with tempfile.TemporaryDirectory(prefix="fifopool-install-") as folder:
        yield install(folder, python)


@pytest.fixture
def server(installed):
    made = Server(installed)
    yield made
    made.end()


@pytest.fixture
def machine(server):
    made = Machine(server)
    yield made
    made.halt()
