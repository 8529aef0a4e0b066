"""Tasks for the executors' tests."""

import subprocess

import pytest

from fifopool import ProcessExecutor, ThreadExecutor

both = pytest.mark.parametrize("kind", [ThreadExecutor, ProcessExecutor])


def job(name):
    subprocess.run(["job", name], check=True)
    return name


def note(value):
    with open("notes", "a") as file:
        file.write(f"{value}\n")
    return value


def notes():
    with open("notes", "a+") as file:
        file.seek(0)
        return file.read().split()
