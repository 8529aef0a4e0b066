"""Completion in real shells, and the man page."""

import os
import select
import shutil
import sys

import pytest
from harness import HANG_SECONDS, ROOT

from fifopool.cli import commands

# What is typed before the tab, and the line that results.
COMPLETIONS = {
    "fifopool sta": "fifopool status",
    "fifopool status gp": "fifopool status gpus",
    "fifopool log --since 1h gp": "fifopool log --since 1h gpus",
    "fifopool log gpus --tim": "fifopool log gpus --timeline",
    "fifopool run -p gp": "fifopool run -p gpus",
    "fifopool run --pool=gp": "fifopool run --pool=gpus",
    "fifopool run -p gpus -- printen": "fifopool run -p gpus -- printenv",
    "fifopool run -p gpus ./inp": "fifopool run -p gpus ./input.sh",
    "fifopool run -p gpus cat inp": "fifopool run -p gpus cat input.sh",
    "fifopool run -p gpus cat --prio": "fifopool run -p gpus cat --prio",
    "fifopool map -a inp": "fifopool map -a input.sh",
    "fifopool resize gpus inp": "fifopool resize gpus inp",
    "fifopool resize gpus 0 --wa": "fifopool resize gpus 0 --wait",
    "fifopool completion z": "fifopool completion zsh",
}
SETUPS = {
    "bash": (["--norc", "-i"], "source <(fifopool completion bash)"),
    "zsh": (["-f", "-i"], "autoload compinit; compinit -u -D; source <(fifopool completion zsh)"),
    "zsh from a folder": (
        ["-f", "-i"],
        "fifopool completion zsh >_fifopool; fpath+=($PWD); autoload compinit; compinit -uD",
    ),
}


def read_until(fd, mark):
    seen = b""
    while mark not in seen:
        assert select.select([fd], [], [], HANG_SECONDS)[0], seen
        seen += os.read(fd, 4096)


@pytest.mark.parametrize("shell", SETUPS)
def test_the_tab_key(world, tool, shell):
    options, setup = SETUPS[shell]
    world.cli("create", "-j", 1, "gpus")
    (world.folder / "input.sh").touch(0o755)
    ours, theirs = os.openpty()
    env = {"HOME": str(world.folder), "TERM": "xterm", "INPUTRC": os.devnull, "PS1": "ready>"}
    process = world.start(tool(shell.split()[0]), *options, stdin=theirs, stdout=theirs, stderr=theirs, env=env)
    try:
        read_until(ours, b"ready>")
        os.write(ours, f'bindkey -e; {setup}; note() {{ echo "$*" >>lines; }}; echo DONE$?\n'.encode())
        read_until(ours, b"DONE0")
        for number, typed in enumerate(COMPLETIONS):  # Ctrl-A goes back to make the line an argument of `note`
            os.write(ours, f"{typed}\t\x01note \x05; echo NOTED$(({number}))\n".encode())
            read_until(ours, b"NOTED%d" % number)
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)
    assert (world.folder / "lines").read_text().splitlines() == list(COMPLETIONS.values())


def test_the_man_page_has_every_command_and_option(world, tool):
    shown = world.run(tool("groff"), "-man", "-ww", "-Tascii", "-P-cbou", input=world.cli("man").out)
    assert not shown.err
    text = " ".join(shown.out.split())
    for command in commands.public().values():
        assert f"fifopool {command.usage}" in text
        for key, option in command.options().items():
            assert key == "help" or " ".join(f"{option.spelling} {option.text}".split()) in text


def test_man_finds_the_page_of_an_install(world, tool):
    shutil.copytree(ROOT, "source", ignore=shutil.ignore_patterns(".*", "__pycache__", "tests"))
    world.run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", world.folder / "dist", cwd="source")
    install = "install", "--no-index", "--no-compile", "--ignore-installed", "--prefix", world.folder / "prefix"
    world.run(sys.executable, "-m", "pip", "-q", *install, *(world.folder / "dist").iterdir())
    page = world.folder / "prefix/share/man/man1/fifopool.1"
    assert page.read_text() == world.cli("man").out
    found = world.run(
        tool("man"), "-w", "fifopool", env={"PATH": f"{world.folder}/prefix/bin:/usr/bin:/bin", "MANPATH": ":"}
    )
    assert found.out == f"{page}\n"
