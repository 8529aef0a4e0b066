"""`fifopool run`."""

from __future__ import annotations

import os
import time

from ..client import nesting
from ..client.token import JobToken
from ..errors import BadValue, TurnedAway, time_limit
from ..jobs.family import Family
from ..jobs.launch import Launcher, start_words
from ..jobs.reaper import Reaper, Run
from ..store.linux import signals
from ..store.settings import Settings
from . import terminal
from .options import flag, optional, seconds
from .shared import RunsJobs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..jobs.jobserver import Jobserver

_FROM_KEYBOARD = (signals.SIGINT, signals.SIGQUIT)
_ENDING = (*terminal.STOP_SIGNALS, signals.SIGQUIT)
_FORWARDED = (*_ENDING, signals.SIGUSR1, signals.SIGUSR2)


def _in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as tty:
            return terminal.in_foreground(tty.fileno())
    except OSError:
        return False


class RunCommand(RunsJobs):
    usage = "run [options] [--] CMD..."
    about = """
Wait for a token, and run one job. Its arguments, stdio, terminal and status pass through.
Without -p, the pool is the one that this runs in.

Exit status: the job's; 75 if no token came within --wait; 124 on timeout; 125 for fifopool's own
errors; 126 or 127 if the job cannot start; 128+n if signal n ended it.

examples:
  fifopool run -p db -j 2 -- ./nightly-report.sh
  fifopool run -p db -j 1 --wait 0 --quiet -- ./sync.sh    # skip this run if the last still goes on
  fifopool run -p gpus --slots 2,3,5 --slot-var CUDA_VISIBLE_DEVICES -- python train.py
  fifopool run -p cpu -j 16 --jobserver -- make
"""
    counts = None

    wait = optional("--wait SECS", "give up if no token comes in this time; 0 tries once", seconds)
    quiet = flag("-q, --quiet", "say nothing on giving up, so that cron sends no mail")
    jobserver = flag("--jobserver", "let make, ninja and cargo inside draw on the pool")

    def main(self) -> int:
        if not self.words:
            raise BadValue("nothing to run: give a command; see `fifopool run --help`")
        in_job = not self.terms().given() and nesting.current_pool()
        if self.pool is None and not (in_job or self.jobserver):
            raise BadValue("cannot run: a private pool would limit nothing; name a pool with -p NAME")
        reaper, run = Reaper(time_limit(self.timeout)), Run([os.fsencode(word) for word in self.words])
        if self.jobserver:
            from ..jobs import jobserver

            jobserver.check_command(self.words)
        try:
            began = time.monotonic()
            client = self.connect(self.wait, " ".join(self.words))
            if self.jobserver and Settings.of(client.connection.folder).present.rate:
                raise BadValue("cannot use --jobserver: a build cannot be held to the pool's rate")
            wish = self.wish(client.lender())
            wish.by_grant |= self.jobserver
            run.token = JobToken(client.wait(wish, self.wait and self.wait - (time.monotonic() - began)))
        except (TimeoutError, TurnedAway) as why:
            if not self.quiet:
                terminal.complain(f"cannot run {self.words[0]}: {why}")
            return 75
        launcher = Launcher(client, lambda run, env, fds: start_words(run.item, env, fds), self.slot_var)
        received = _forward_signals(run)
        server = jobserver.Jobserver(client, run.token, wish) if self.jobserver else None
        unfinished = _see_through(run, launcher, reaper, server)
        if signals.SIGTERM in received and run.returncode == -signals.SIGTERM:
            Family([], run.token.trace()).end()  # a shell dies without passing TERM on
        run.give_back(in_doubt=unfinished or not received.keys().isdisjoint(_ENDING))
        if run.problem:
            hint = " (CMD is not a shell line; use sh -c)" if run.returncode == 127 and " " in self.words[0] else ""
            terminal.complain(f"cannot run {self.words[0]}: {run.problem}{hint}")
        if run.timed_out:
            terminal.complain(f"{self.words[0]} timed out: it ran for more than {self.timeout:g} s")
        if run.returncode == -signals.SIGINT and received.get(signals.SIGINT):
            terminal.die_by(signals.SIGINT)
        return run.status or (128 + signals.SIGTERM) * run.cancelled


def _forward_signals(run: Run) -> dict[int, bool]:
    """Returns the signals that come, each with whether it came from the keyboard: then the job has had it too."""
    received: dict[int, bool] = {}

    def forward(number: int, frame: object) -> None:
        received[number] = number in _FROM_KEYBOARD and _in_foreground()
        if run.child and not received[number]:
            run.child.signal(number)

    signals.pthread_sigmask(signals.SIG_BLOCK, _FORWARDED)  # until there is a job to pass them to
    terminal.catch(_FORWARDED, forward)
    return received


def _see_through(run: Run, launcher: Launcher, reaper: Reaper, server: Jobserver | None) -> bool:
    """Run the job to its end. Says whether it is a build that broke off, whose own jobs may run on."""
    try:
        if server:
            server.set_flags(launcher.env)
        launcher.launch(run, {})
        if run.child:
            reaper.add(run)
            signals.pthread_sigmask(signals.SIG_UNBLOCK, _FORWARDED)
            if server:
                server.serve(run.child.pid, run.child.fd)
            while not reaper.step(0 if server and not run.exited and server.step() else 3600):
                pass
    finally:
        unfinished = server and (server.close(succeeded=not run.returncode) or run.returncode > 128)
    return bool(unfinished)


COMMANDS = {"run": RunCommand}
