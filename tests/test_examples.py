"""Every example runs, and so does an installed copy."""

import functools
import http.server
import os
import shutil
import sys
import threading

import pytest
from harness import ROOT, eventually, kill

EXAMPLES = ROOT / "examples"


@pytest.fixture
def site(world):
    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

    (world.folder / "site").mkdir()
    for name in "abc":
        (world.folder / "site" / name).write_text(name)
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=world.folder / "site")) as server:
        server.handle_error = lambda *arguments: None
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
        thread.join()


def test_the_demo(world):
    assert "requests: 20, and after the kill: 20 " in world.run(sys.executable, EXAMPLES / "demo.py").out


def test_the_demo_and_each_scanner_on_a_users_list(world, site):
    urls = [f"{site}/{name}" for name in ("a", "b?x=1&y=$(z)", "c", "missing")]
    saved = "\ufeff" + "\r\n\r\n".join(urls)
    expected = {f"{404 if 'missing' in url else 200} {url}" for url in urls}
    (world.folder / "urls").write_bytes(saved.encode())
    assert expected <= set(world.run(sys.executable, EXAMPLES / "demo.py", "urls").out.splitlines())
    for scanner in (["bash", "classic.sh"], ["bash", "helper.sh"], [sys.executable, "scan.py"]):
        assert set(world.run(scanner[0], EXAMPLES / "scan" / scanner[1], input=saved).out.splitlines()) == expected


def test_the_download_queue_picks_up_after_a_crash(world, site, tool):
    tool("curl")
    for count, name in enumerate("ab", 2):
        with open("out", "a") as out:
            queue = world.start(EXAMPLES / "download_queue.sh", "queue", stdout=out, env={"no_proxy": "127.0.0.1"})
        with open("queue", "a") as file:
            print(f"{site}/{name}", file=file)
        log = world.folder / "queue.log"
        eventually(lambda: log.exists() and log.read_text().count("\n") == count)
        kill(-queue.pid)
    assert (world.folder / "out").read_text() == "got a\ngot b\n" and (world.folder / "b").read_text() == "b"


def test_resume_batch(world):
    expected = "packed january.csv\npacked march.csv\nfailed jobs: 1\npacked february.csv\nfailed jobs: 0\n"
    assert world.run(EXAMPLES / "resume_batch.sh").out.startswith(expected)


def test_python_examples(world):
    def output(name):
        return world.run(sys.executable, "-W", "error", EXAMPLES / name).out

    assert "keeper: " in output("custom_popen.py")
    built = output("priorities.py").split()[1:8:2]
    assert built[0] == "daily" and [name for name in built if name != "urgent"] == ["daily", "weekly", "archive"]
    assert output("asyncio_with_bash.py").count("query") == 12


def test_gpus(world):
    done = world.run(EXAMPLES / "gpus.sh", env={"TMPDIR": str(world.folder)})
    lines = [line.split() for line in done.out.splitlines()]
    busy = set()
    for what, *_, gpus in lines:
        gpus = set(gpus.split(","))
        assert gpus <= set("235") and (what == "end" or not gpus & busy)
        busy ^= gpus
    assert len(lines) == 18 and not list(world.folder.glob("tmp.*"))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_main_job(world, tool, source):
    copy = world.folder / "source"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__", "tests"))
    pip = [sys.executable, "-m", "pip", "-q"]
    wheel = [*pip, "wheel", "--no-build-isolation", "--no-index", "-w", "dist"]
    if source == "git":
        git = [tool("git"), "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for step in (["init"], ["add", "."], ["commit", "-m", "test"]):
            world.run(*git, *step)
    world.run(*wheel, f"git+file://{copy}" if source == "git" else copy)
    venv = world.folder / "a venv"
    world.run(sys.executable, "-m", "venv", "--without-pip", venv)
    world.run(*pip, "--python", venv / "bin/python", "install", "--no-index", *(world.folder / "dist").iterdir())
    shutil.move(copy / "examples", "examples")
    shutil.rmtree(copy)
    env = {"PATH": f"{venv}/bin:{os.environ['PATH']}"}
    helper = world.cli("shell-path", env=env).out.strip()
    assert helper.startswith(str(venv)) and os.path.exists(helper.replace("shell/fifopool.sh", "py.typed"))
    assert os.access(helper.replace("fifopool.sh", "classic.sh"), os.X_OK)
    assert "after the kill: 5 " in world.run("python", "examples/demo.py", "-j5", env=env).out
    cron = f"PATH=/none; source '{helper}'; fifopool_open -j1 && fifopool_run --slot-var S echo ok"
    assert world.run("bash", "-c", cron).out == "ok\n"
