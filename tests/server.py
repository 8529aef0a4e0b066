"""A shared server for one test: made-up users, a group, and an install that they can all run. Needs root."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import PROGRAMS, ROOT, World

GROUP = 54300
MEMBERS = FIRST, SECOND, THIRD = 54301, 54302, 54303
OUTSIDER = 54309


def as_user(uid, *groups):
    """The words to put before a command. Members are in the group, unless other groups are given."""
    groups = groups or ([GROUP] if uid in MEMBERS else [])
    listed = ["--groups", ",".join(map(str, groups))] if groups else ["--clear-groups"]
    return ["setpriv", "--reuid", str(uid), "--regid", str(uid), *listed]


CONTAINER = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]


def public_python():
    """Ours may lie under a home folder that other users cannot enter, or in /tmp, which some tests replace."""
    check = "import sys; assert sys.version_info >= (3, 10)"
    for python in (os.path.realpath(sys.executable), "/usr/bin/python3"):
        if python.startswith("/tmp/"):
            continue
        if not subprocess.run([*as_user(OUTSIDER), "env", python, "-IS", "-c", check], capture_output=True).returncode:
            return python
    return None


def install(folder, python):
    """A copy of the package, the helper and the test programs, with `fifopool` and `python` in `bin`."""
    folder = Path(folder)
    for source, name in ((ROOT / "fifopool", "fifopool"), (ROOT / "shell", "shell"), (PROGRAMS, "tests/programs")):
        shutil.copytree(source, folder / name)
    subprocess.run([python, "-m", "compileall", "-q", folder / "fifopool"], check=True)
    (folder / "bin").mkdir()
    (folder / "bin/fifopool").write_text(f'#!/bin/sh\nexec {python} -IS {folder}/fifopool/__main__.py "$@"\n')
    (folder / "bin/python").symlink_to(python)
    (folder / "bin/python3").symlink_to(python)
    subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
    (folder / "bin/fifopool").chmod(0o755)
    return folder


class Server(World):
    """A World that every made-up user can write to. `pools` belongs to root, as /var/lib/fifopool would."""

    def __init__(self, installed):
        super().__init__(tempfile.mkdtemp(prefix="fifopool-test-"))
        self.installed = installed
        self.pools.mkdir()
        for name, mode in {
            ".": 0o777,
            "gates": 0o777,
            "witness": 0o777,
            "nap": 0o666,
            "quiet": 0o666,
            "log": 0o666,
            "pools": 0o755,
        }.items():
            (self.folder / name).chmod(mode)
        path = [f"{installed}/bin", f"{installed}/tests/programs", "/usr/bin", "/bin"]
        self.env |= {"PATH": ":".join(path), "PYTHONPATH": str(installed), "HOME": str(self.folder / "home")}

    def public(self, argv):
        """A command from `client`, `script` or `program`, with the shared install in place of this checkout."""
        words = (str(word).replace(sys.executable, f"{self.installed}/bin/python") for word in argv)
        return [word.replace(f"{ROOT}/", f"{self.installed}/") for word in words]

    def end(self):
        super().end()
        shutil.rmtree(self.folder, ignore_errors=True)
