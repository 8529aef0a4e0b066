"""A server's own /tmp, /var/lib, home folders and boot id, in a mount namespace that a reboot replaces."""

import json
import os
import signal
import subprocess
import uuid

from harness import client, eventually, kill, stat
from server import GROUP, MEMBERS, OUTSIDER, as_user

from fifopool.store import rows
from fifopool.store.folder import Folder

ROOT_USER = 0
POOL = f"p{os.getpid()}"  # the machines of tests that run at once share one /proc, and would see a name twice

# The test's folder and the install lie in the real /tmp, so they are carried into the new one.
_NEW_TMP = """
tmp=$WORLD/new-tmp
mount -t tmpfs -o mode=1777 none "$tmp"
for kept in "$WORLD" "$PYTHONPATH"; do
    [[ $kept != /tmp/* ]] || { mkdir -pm755 "$tmp/${kept#/tmp/}" && mount --bind "$kept" "$tmp/${kept#/tmp/}"; }
done
mount --rbind "$tmp" /tmp
"""
_BOOT = """
mount --bind "$WORLD/var-lib" /var/lib
mount --bind "$WORLD/boot_id" /proc/sys/kernel/random/boot_id
echo ready
exec sleep infinity
"""


def with_mounts(commands):
    """The words to put before a command that is to run, as root, after these commands in a namespace of its own."""
    return ["unshare", "--mount", "--propagation", "private", "bash", "-ec", f'{commands}\nexec "$@"', "bash"]


PRIVATE_TMP = with_mounts(_NEW_TMP)


class Machine:
    """Commands run with no FIFOPOOL_DIR. `within` is what to put before `setpriv`, such as a container."""

    def __init__(self, server):
        self.server, self.folder = server, server.folder
        self.pools = self.folder / "var-lib/fifopool"
        for name in ("new-tmp", "var-lib", "home"):
            (self.folder / name).mkdir()
            (self.folder / name).chmod(0o755)
        for uid in (ROOT_USER, *MEMBERS, OUTSIDER):
            self.home(uid).mkdir(0o700)
            os.chown(self.home(uid), uid, uid)
        server.env["FIFOPOOL_DIR"] = ""
        self._boot()

    def _boot(self):
        (self.folder / "boot_id").write_text(f"{uuid.uuid4()}\n")
        (self.folder / "boot_id").chmod(0o444)
        init = self.server.start(*with_mounts(_NEW_TMP + _BOOT), stdout=subprocess.PIPE)
        assert init.stdout.readline() == b"ready\n"
        self._init = init.pid

    def halt(self):
        """Again and again, as a keeper and its standby replace each other."""
        eventually(lambda: not [kill(pid) for pid in self.server.processes()])

    def reboot(self):
        self.halt()
        self._boot()

    def home(self, uid):
        return self.folder / f"home/{uid}"

    def seen(self, path):
        """How the test reaches a path of the machine."""
        return f"/proc/{self._init}/root{path}"

    def _argv(self, uid, argv, within):
        enter = ["nsenter", f"--target={self._init}", "--mount", *within, *(as_user(uid) if uid else ())]
        return [*enter, "env", "-C", self.folder, f"HOME={self.home(uid)}", *self.server.public(argv)]

    def start(self, uid, *argv, within=(), **options):
        return self.server.start(*self._argv(uid, argv, within), **options)

    def run(self, uid, *argv, within=(), **options):
        return self.server.run(*self._argv(uid, argv, within), **options)

    def cli(self, uid, *arguments, **options):
        return self.run(uid, "fifopool", *arguments, **options)

    def refuses(self, uid, *arguments, **options):
        error = self.cli(uid, *arguments, status=125, **options).err
        assert error.startswith("fifopool: ") and error.count("\n") == 1, error
        return error

    def create(self, *terms):
        self.cli(ROOT_USER, "create", "--group", GROUP, *terms, POOL)

    def jobs(self, uid, kind, name, within=(), **options):
        return self.start(uid, *client(kind, POOL, "job", name, **options), within=within)

    def status(self, uid=ROOT_USER, **options):
        return json.loads(self.cli(uid, "status", POOL, "--json", **options).out)

    def live(self):
        """The live folder of the group's pool."""
        (found,) = self.pools.glob(f"{POOL}/life-*")
        return found

    def rows(self, step):
        """The group's rows at this step, read without joining the pool."""
        path = str(self.live())
        folder = Folder(path, os.open(path, os.O_RDONLY), os.open(f"{path}/state", os.O_RDWR), "")
        try:
            return [row for row in rows.read_all(folder) if row.step == step]
        finally:
            folder.close()

    def await_waiters(self, count=1):
        return eventually(lambda: len(found := self.rows(rows.WAITING)) >= count and found)

    def after_a_sweep(self):
        """The status once the keeper has looked for dead jobs, for tests that something does *not* happen."""
        self.cli(ROOT_USER, "log", POOL)
        return self.status()

    def kill_keeper(self):
        """With its standby, so that only a client can start the next."""
        for pid in eventually(self.server.keepers):  # or it could replace its standby in the instant between
            kill(pid, signal.SIGSTOP)
            eventually(lambda pid=pid: stat(pid)[:1] in ([b"T"], []))
        doomed = self.server.standbys() + self.server.keepers()
        for pid in doomed:
            kill(pid)
        eventually(lambda: not set(doomed) & set(self.server.processes()))

    def give_keeper_to(self, uid, within=()):
        self.kill_keeper()
        self.cli(uid, "status", POOL, within=within)
        assert self.keepers_user() == uid

    def keepers_user(self):
        return os.stat(f"/proc/{eventually(self.server.keepers)[0]}").st_uid
