"""One run of `fifopool map`: from lines to jobs, and from finished jobs to output, log rows and a status."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Iterator

from ...client.client import Client
from ...errors import ending
from ...jobs.launch import start_words
from ...jobs.reaper import GRACE_SECONDS, Run
from ...jobs.runner import Rules, Runner
from ...jobs.shell_line import start_line
from ...store.linux import signals
from .. import terminal
from .joblog import History, JobLog
from .lines import LONGEST, Lines
from .output import Output, Printer
from .progress import Progress
from .spool import Spool
from .template import Template

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .tmux import Session

_MOST_FAILURES = 101
_SAME_MOMENT = 0.05  # a signal to the group can end a job before our handler has run


class _Interrupted(BaseException):
    pass


class Batch:
    def __init__(self, options: Any, template: Template, lines: Lines, progress: Progress) -> None:
        self._options, self._template, self._lines, self._progress = options, template, lines, progress
        self._history: History | None = None
        self._log: JobLog | None = None
        self._session: Session | None = None
        self._spool = Spool()
        self._printer = Printer(progress, options.keep_order, options.tag)
        self._failed_before = 0
        self._first_failure = ""
        self._signal, self._signal_time = 0, float("inf")
        self._may_raise = False

    def _load_history(self) -> None:
        options = self._options
        if (options.resume or options.resume_failed) and os.path.exists(options.joblog):
            self._history = History(options.joblog, with_failures=not options.resume_failed)

    def _items(self) -> Iterator[tuple[int, tuple[int, bytes]]]:
        """Each job's number in the input; and its turn among the jobs that run, with its line."""
        turn, history = 0, self._history
        for number, line in enumerate(self._lines, 1):
            if history:
                command = self._template.describe(line[:LONGEST])
                succeeded = history.succeeded.take(command)
                if succeeded or history.failed.take(command):
                    self._failed_before += not succeeded
                    self._progress.skipped += 1
                    continue
            yield number, (turn, line)
            turn += 1

    def dry_run(self) -> int:
        self._load_history()
        for number, (_, line) in self._items():
            self._printer.write(1, self._template.describe(line, b"%d" % number) + b"\n")
        return 0

    def run(self, client: Client) -> int:
        options = self._options
        # Output that goes to /dev/null need not pass through us, unless the log is to count it.
        wanted = (fd for fd in (1, 2) if options.joblog or not os.path.samestat(os.fstat(fd), os.stat(os.devnull)))
        capture = () if options.ungroup or options.tmux else tuple(wanted)
        rules = Rules(capture, options.timeout, options.retries, options.weight, options.slot_var, options.priority)
        self._runner = runner = Runner(client, rules, self._start, self._new_output)
        runner.halt_on_failure = {None: None, "soon": float("inf"), "now": GRACE_SECONDS}[options.halt]
        if options.joblog:
            self._log = JobLog(options.joblog)
        self._load_history()
        if options.tmux:
            from .tmux import Session

            self._session = Session()
            terminal.complain(f"see the jobs with: tmux attach -t {self._session.name}")
        terminal.catch(terminal.STOP_SIGNALS, self._on_signal)
        runner.start(self._items())
        try:
            self._collect()
        finally:
            runner.stop()
            if self._session:
                self._session.close()
        if self._signal:
            terminal.die_by(self._signal)
        if self._failed_before:
            terminal.complain(f"{self._failed_before} skipped had failed before; --resume-failed tries them again")
        if options.halt and self._first_failure:
            terminal.complain(f"halted, as {self._first_failure}")
        return min(self._progress.failed + self._failed_before, _MOST_FAILURES)

    def _on_signal(self, number: int, frame: object) -> None:
        """The first signal stops the jobs. A second kills them, and stops waiting for a stalled stdout."""
        again, self._signal = bool(self._signal), self._signal or number
        self._signal_time = min(self._signal_time, time.time())
        self._runner.halt(0 if again else GRACE_SECONDS)
        if again:
            self._give_up(number, frame)
        else:
            signals.signal(signals.SIGALRM, self._give_up)
            signals.setitimer(signals.ITIMER_REAL, GRACE_SECONDS + 1)

    def _give_up(self, number: int, frame: object) -> None:
        if self._may_raise:
            self._may_raise = False
            raise _Interrupted

    def _collect(self) -> None:
        progress, runner = self._progress, self._runner
        try:
            self._may_raise = True
            try:
                for event in runner.results(progress.tick):
                    if isinstance(event, Output):
                        self._printer.lines_ready(event)
                    elif event:
                        self._report(event)
                    progress.show(runner.running, self._lines.total)
            except (BrokenPipeError, _Interrupted):
                raise
            except Exception:
                self._printer.finish()
                raise
            self._printer.finish()
            progress.show(0, self._lines.total, final=True)
            self._may_raise = False
        except _Interrupted:
            pass
        except OSError:
            if not self._signal:  # after a hangup the terminal is gone
                raise
        finally:
            self._may_raise = False
            progress.make_way()

    def _new_output(self, run: Run) -> Output:
        turn, line = run.item
        return Output(self._spool, turn, line[:LONGEST], self._runner.post if self._options.line_buffer else None)

    def _start(self, run: Run, env: dict[bytes, bytes], fds: dict[int, int]) -> int:
        template, line = self._template, run.item[1]
        if len(line) > LONGEST:
            raise OSError(errno.E2BIG, os.strerror(errno.E2BIG))
        if template.has_command:
            slots = ",".join(run.token.labels).encode() if template.needs_slots else b""
            argv = template.argv(line, b"%d" % run.number, slots)
        elif self._session:
            argv = [b"bash", b"-c", b"--", line]
        else:
            return start_line(line, env, fds)
        return start_words(self._session.wrap(argv, line, self._options.weight) if self._session else argv, env, fds)

    def _brief(self, line: bytes) -> str:
        return os.fsdecode(self._template.describe(line[:200]))[:200]

    def _mishap(self, run: Run, interrupted: bool) -> str:
        """What went wrong, if the job had no chance to say so itself."""
        if run.problem:
            is_line = run.returncode == 127 and self._template.looks_like_script
            return f"cannot start: {run.problem}" + " (CMD is not a shell line; see --shell)" * is_line
        if run.timed_out:
            return f"timed out after {self._options.timeout:g} s"
        killed = run.returncode < 0 and -run.returncode not in (signals.SIGPIPE, signals.SIGINT)
        return ending(run.returncode) if killed and not interrupted else ""

    def _report(self, run: Run) -> None:
        line = run.item[1][:LONGEST]
        # A job that we stopped, or that the same Ctrl-C ended, gets no row, and so runs again on resume.
        after_signal = run.started + run.duration - self._signal_time
        interrupted = run.stopped or after_signal > (-_SAME_MOMENT if run.returncode else 0)
        if run.returncode and (what := self._mishap(run, interrupted)):
            text = terminal.message(f"job {run.number} {what}: {self._brief(line)}")
            run.output.err.append(text) if run.output else self._printer.write(2, text)
        if run.output:
            self._printer.job_ended(run.output)
        if interrupted:
            return
        self._progress.done += 1
        self._progress.failed += run.returncode != 0
        if run.returncode and not self._first_failure:
            self._first_failure = f"job {run.number} {ending(run.returncode)}: {self._brief(line)}"
        if self._log:
            self._log.add(run, self._template.describe(line), run.output.out.size if run.output else 0)
