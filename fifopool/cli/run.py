"""`fifopool run`."""

from __future__ import annotations

import os

from ..client import nesting
from ..client.client import Client
from ..errors import BadValue, time_limit
from ..jobs.launch import Launcher, check_variable, start_words
from ..jobs.reaper import GRACE_SECONDS, Reaper, Run
from ..store.linux import signals
from . import terminal
from .options import flag, optional, seconds
from .shared import RunsJobs

_FROM_KEYBOARD = (signals.SIGINT, signals.SIGQUIT)
_FORWARDED = (*terminal.STOP_SIGNALS, signals.SIGQUIT, signals.SIGUSR1, signals.SIGUSR2)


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
  fifopool run -p db -j 1 --wait 0 -- ./sync.sh       # skip this run if the last still goes on
  fifopool run -p gpus -j 4 --slot-var CUDA_VISIBLE_DEVICES -- python train.py
  fifopool run -p cpu -j 16 --jobserver -- make
"""
    counts = None

    wait = optional("--wait SECS", "give up if no token comes in this time; 0 tries once", seconds)
    jobserver = flag("--jobserver", "let make, ninja and cargo inside draw on the pool")

    def main(self) -> int:
        if not self.words:
            raise BadValue("nothing to run: give a command; see `fifopool run --help`")
        in_job = self.jobs is None and nesting.current_pool()
        if self.pool is None and not (in_job or self.jobserver):
            raise BadValue("cannot run: a private pool would limit nothing; name a pool with -p NAME")
        reaper = Reaper(time_limit(self.timeout))
        check_variable(self.slot_var)  # before a pool is made for nothing
        client = Client(self.pool, self.jobs)
        launcher = Launcher(client, lambda run, env, fds: start_words(run.item, env, fds), self.slot_var)
        run = Run([os.fsencode(word) for word in self.words])
        try:
            run.token = token = client.acquire_for_job(self.weight, client.lender(), self.wait)
        except TimeoutError:
            terminal.complain(f"cannot run {self.words[0]}: no token came within {self.wait:g} s")
            return 75
        jobserver = None
        received: dict[int, bool] = {}  # signals, and whether each came from the keyboard

        def forward(number: int, frame: object) -> None:
            received[number] = number in _FROM_KEYBOARD and _in_foreground()  # then the job has had it too
            if run.child and not received[number]:
                run.child.signal(number)

        signals.pthread_sigmask(signals.SIG_BLOCK, _FORWARDED)  # until there is a job to pass them to
        terminal.catch(_FORWARDED, forward)
        try:
            if self.jobserver:
                from ..jobs.jobserver import Jobserver

                jobserver = Jobserver(client, token, self.weight)
                jobserver.set_flags(launcher.env)
            launcher.launch(run, {}, jobserver.guard if jobserver else None)
            if run.child:
                if jobserver:
                    jobserver.serve(run.child.pid)
                reaper.add(run)
                signals.pthread_sigmask(signals.SIG_UNBLOCK, _FORWARDED)
                while not reaper.step():
                    pass
                if signals.SIGTERM in received and run.returncode == -signals.SIGTERM:
                    from ..jobs.family import Family

                    Family(None, token.id).end(GRACE_SECONDS)  # a shell dies without passing TERM on
        finally:
            unfinished = jobserver.close(succeeded=not run.returncode) if jobserver else []
        # What the job started may run on if a build broke off, or if a signal of ours other than TERM ended it.
        build_broke_off = jobserver and (unfinished or not 0 <= run.returncode <= 128)
        if build_broke_off or -run.returncode in received.keys() - {signals.SIGTERM}:
            for each in (token, *unfinished):  # the keeper waits for those processes
                each.detach()
                each.forget()
        else:
            token.release()
        if run.problem:
            hint = " (CMD is not a shell line; use sh -c)" if run.returncode == 127 and " " in self.words[0] else ""
            terminal.complain(f"cannot run {self.words[0]}: {run.problem}{hint}")
        if run.timed_out:
            terminal.complain(f"{self.words[0]} timed out: it ran for more than {self.timeout:g} s")
            return 124
        if run.returncode == -signals.SIGINT and received.get(signals.SIGINT):
            terminal.die_by(signals.SIGINT)
        return run.returncode if run.returncode >= 0 else 128 - run.returncode


COMMANDS = {"run": RunCommand}
