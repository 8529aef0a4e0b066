"""`fifopool map --results`, and resuming after `kill -9` with each kind of input."""

import os
import random
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest
from harness import eventually, kill


def files(folder, name):
    paths = filter(Path.is_file, Path(folder).rglob(name))
    return {str(path.parent.relative_to(folder)): path.read_bytes() for path in paths}


@pytest.mark.parametrize(
    ("options", "sources"), [([], "::: a b/c x\\y ::: 1 2"), (["--header", ":"], "::: z 1 ::: a 2 3")]
)
def test_the_layout_is_gnu_parallels(world, tool, options, sources):
    words = [*options, "ls", "-d", "/", *sources.split()]
    both = {"status": None, "env": {"PARALLEL_HOME": str(world.folder)}}
    world.run(tool("parallel", "GNU"), "--will-cite", "--results", "theirs", *words, **both)
    assert world.cli("map", "--results", "ours", *words, **both).out == ""
    for name in ("stdout", "stderr", "seq"):
        assert files("ours", name) == files("theirs", name) != {}
    assert set(files("ours", "status").values()) == {b"2\n"}


def test_every_job_has_files_of_its_own_inside_the_folder(world):
    values = ["..", ".", "", "../../x", str(world.folder / "x"), "a/b", "a\\_b", "\\", "\\..", "a", "a", "a\\#2",
              "stdout", "\udcff\n", "é" * 300, "é" * 300 + "!"]  # fmt: skip
    world.cli("map", "--results", "in/out", "--header", "printf", "%s", ":::", "../..", *values)
    assert sorted(files("in/out", "stdout").values()) == sorted(map(os.fsencode, values))
    assert os.listdir("in") == ["out"] and len(os.listdir("in/out")) == 1 and not os.path.exists("x")
    wide = "".join(",".join(["v" * 200] * 40 + [last]) + "\n" for last in "ab")
    world.cli("map", "--results", "wide", "--csv", "echo", "{41}", input=wide)
    assert sorted(files("wide", "stdout").values()) == [b"a\n", b"b\n"]


def test_a_job_that_cannot_speak_has_the_reason_in_its_files(world):
    world.cli("map", "--results", "out", ":::", "kill -9 $$", status=1)
    assert list(files("out", "status").values()) == [b"137\n"] and b"SIGKILL" in files("out", "stderr").popitem()[1]


def test_a_resume_fills_in_the_results_that_are_missing(world):
    argv = ["map", "--results", "out", "--joblog", "j", "--resume", "--shell", "echo $RUN", ":::", *"aab"]
    world.cli(*argv, env={"RUN": "old"})
    os.unlink("out/1/a/seq")
    world.cli(*argv, env={"RUN": "new"})
    assert files("out", "stdout") == {"1/a": b"new\n", "1/a\\#2": b"old\n", "1/b": b"old\n"}


VALUES = [f"v{n}" for n in range(120)]
INPUTS = {
    "lines": (["-a", "list"], []),
    "sweep": ([], [":::", "v", "::::", "numbers"]),
    "sheet": (["--csv", "--header", "-a", "sheet"], []),
    "-n": (["-n3", "-a", "list"], []),
    "-X": (["-X", "-n7", "-a", "list"], []),
}


@pytest.mark.parametrize("output", [["-k"], ["--results", "results"]], ids=lambda words: words[0])
@pytest.mark.parametrize("kind", INPUTS)
def test_kill_9_at_random_moments_then_resume(world, kind, output):
    pick = random.Random(kind + output[0])
    (world.folder / "list").write_text("\n".join(VALUES))
    (world.folder / "numbers").write_text("\n".join(value[1:] for value in VALUES))
    (world.folder / "sheet").write_text("a,b\r\n" + "".join(f'"v",{value[1:]}\r\n' for value in VALUES))
    options, sources = INPUTS[kind]
    # Each value is printed as one word. A job fails if it has v50 and no job has failed yet.
    script = 'text=" $* "; text=${text/v /v}; echo $text >>ran; echo $text; [[ $text != *v50* ]] || ! mkdir failed 2>&-'
    argv = ["--joblog", "j", "--resume-failed", *options, *output, "--shell", script, *sources]
    ran, log = world.folder / "ran", world.folder / "j"
    succeeded = Counter()
    with open("out", "ab") as out:
        for kills_left in range(4, -4, -1):
            ran.write_text("")
            process = world.start(
                "fifopool", "map", f"-j{pick.randint(2, 5)}", *argv, stdout=out, stderr=subprocess.PIPE
            )
            if kills_left > 0:
                eventually(lambda: ran.read_text() or process.poll() is not None)
                time.sleep(pick.random() * 0.02)
                if process.poll() is None:
                    kill(pick.choice([1, -1]) * process.pid)
            process.communicate()
            eventually(lambda: set(world.processes()) <= {*world.keepers(), *world.standbys()})
            assert not succeeded.keys() & ran.read_text().split()
            rows = [row.split("\t") for row in log.read_text().split("\n")[1:-1]]
            commands = [row[8].rpartition(" bash ")[2] for row in rows if row[6:8] == ["0", "0"]]
            succeeded = Counter(command.replace(" ", "") for command in commands)
            if process.returncode == 0:
                break
    assert process.returncode == 0 and succeeded == Counter(VALUES)
    shown = Path("out").read_bytes() + b"".join(files("results", "stdout").values())
    assert set(shown.decode().split()) == set(VALUES)
