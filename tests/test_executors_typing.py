"""What type checkers make of a user's code."""

import re
import sys
from pathlib import Path

import pytest
from harness import ROOT

CODE = """
import contextlib
import multiprocessing
from concurrent.futures import Executor, Future

import fifopool


def repeat(text: str, times: int = 1) -> str:
    return text * times


standard: Executor = fifopool.ThreadExecutor(4, "io")
with fifopool.ProcessExecutor("cpu", multiprocessing.get_context("spawn"), max_workers=2) as executor:
    future: Future[str] = executor.submit(repeat, "a", times=2)
    executor.submit(repeat, 1)  # wrong
    executor.submit(repeat, "a", count=2)  # wrong
    executor.submit(repeat)  # wrong
    executor.submit(repeat, "a").result().decode()  # wrong
    executor.schedule(repeat, ["a"], weight="all")
    executor.schedule(repeat, ["a"], weight="most")  # wrong
    results = executor.map(repeat, ["a"], buffersize=4)
    next(results).upper()
    next(results).decode()  # wrong
    results.close()
    with contextlib.closing(executor.map(repeat, ["a"])) as texts:
        print([text.upper() for text in texts])
    executor.kill_workers()
"""


@pytest.mark.parametrize(
    "checker",
    [["mypy", "--strict", "--follow-imports=silent"], ["basedpyright", "--pythonpath", sys.executable]],
    ids=["mypy", "pyright"],
)
def test_only_the_wrong_lines_are_refused(world, checker):
    Path("user.py").write_text(CODE)
    Path("pyrightconfig.json").write_text(f'{{"typeCheckingMode": "standard", "extraPaths": ["{ROOT}"]}}')
    report = world.run(sys.executable, "-m", *checker, "user.py", env={"MYPYPATH": str(ROOT)}, status=1).out
    refused = {int(number) for number in re.findall(r"user\.py:(\d+)\S* (?:- )?error", report)}
    assert refused == {number for number, line in enumerate(CODE.split("\n"), 1) if "# wrong" in line}, report
