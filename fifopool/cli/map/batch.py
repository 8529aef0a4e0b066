"""One run of `fifopool map`: starting its jobs, and turning finished ones into output, log rows and a status."""

from __future__ import annotations

import errno
import os
import time

from ...client.client import Client
from ...errors import ending
from ...jobs.joblog import JobLog, format_rows
from ...jobs.launch import start_words
from ...jobs.reaper import GRACE_SECONDS, Run
from ...jobs.runner import Rules, Runner
from ...jobs.shell_line import start_line
from ...store.linux import signals
from .. import terminal
from .lines import LONGEST
from .options import MapOptions
from .output import Output, Printer
from .plan import Job, Plan
from .progress import Progress
from .rows import BadRow
from .spool import Spool
from .summary import Summary, brief
from .template import SEQ_VARIABLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .tmux import Session

_SAME_MOMENT = 0.05  # a signal to the group can end a job before our handler has run


class _Interrupted(BaseException):
    pass


class Batch:
    def __init__(self, options: MapOptions, plan: Plan, progress: Progress, summary: Summary) -> None:
        self._options, self._plan, self._progress, self._summary = options, plan, progress, summary
        self._template = plan.template
        self._log: JobLog | None = None
        self._session: Session | None = None
        self._spool = Spool()
        self._printer = Printer(progress, options.keep_order and not plan.results, self._write_log)
        self._failures_left = 0.0  # until --halt takes effect
        self._halted_by: Run | None = None
        self._signal, self._signal_time = 0, float("inf")
        self._may_raise = False

    def dry_run(self, limit: int) -> int:
        bad = Summary(self._progress)  # the failures of earlier runs do not count here
        for number, job in self._plan.jobs(limit):
            if isinstance(job.rows[0], BadRow):
                terminal.complain(f"job {number} cannot start: {job.rows[0].problem}")
                bad.add(number, job.rows, failed=True)
            else:
                self._printer.write(1, self._template.describe(job.rows, b"%d" % number) + b"\n")
        return bad.status

    def _rules(self) -> Rules:
        options = self._options
        # Output that goes to /dev/null need not pass through us, unless we are to count or keep it.
        kept = options.joblog or options.results
        wanted = (fd for fd in (1, 2) if kept or not os.path.samestat(os.fstat(fd), os.stat(os.devnull)))
        capture = () if options.ungroup or options.tmux else tuple(wanted)
        each_job = options.timeout, options.retries, options.weight, options.slot_var, options.priority
        return Rules(capture, *each_job, options.delay, options.retry_delay)

    def run(self, client: Client) -> int:
        options, plan = self._options, self._plan
        self._runner = runner = Runner(client, self._rules(), self._start, self._new_output)
        if options.joblog:
            self._log = JobLog(options.joblog, options.resume or options.resume_failed, terminal.complain)
        if plan.results:
            plan.results.create()
        if halt := options.halt:
            self._failures_left = halt.failures * plan.count_rows() / 100 if halt.percent else halt.failures
            runner.on_failure = self._count_failure
        at_once = (client.limit or 1) // options.weight if isinstance(options.weight, int) else 1
        jobs = plan.jobs(max(1, at_once))
        if options.tmux:
            from .tmux import Session

            self._session = Session()
            terminal.complain(f"see the jobs with: tmux attach -t {self._session.name}")
        terminal.catch(terminal.STOP_SIGNALS, self._on_signal)
        runner.start(jobs, self._log)
        try:
            self._collect()
        finally:
            runner.stop()
            if self._session:
                self._session.close()
        if self._signal:
            terminal.die_by(self._signal)
        if last := self._halted_by:
            terminal.complain(f"halted, as job {last.number} {ending(last.returncode)}: {self._command(last)}")
        if not options.quiet:
            self._summary.say(plan.grouped)
        return self._summary.status

    def _count_failure(self, run: Run) -> None:
        halt = self._options.halt
        assert halt
        self._failures_left -= len(run.item.rows) if halt.percent else 1
        if self._failures_left <= 0 and not self._halted_by:
            self._halted_by = run
            self._runner.halt(GRACE_SECONDS if halt.now else float("inf"))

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
                    if progress.tick:
                        progress.show(runner.running, self._plan.total)
            except (BrokenPipeError, _Interrupted):
                raise
            except Exception:
                self._printer.finish()
                raise
            self._printer.finish()
            progress.show(0, self._plan.total, final=True)
            self._may_raise = False
        except _Interrupted:
            pass
        except OSError:
            if not self._signal:  # after a hangup the terminal is gone
                raise
        finally:
            self._may_raise = False
            progress.make_way()

    def _slots(self, run: Run) -> bytes:
        return os.fsencode(",".join(run.token.labels)) if self._template.needs_slots else b""

    def _new_output(self, run: Run) -> Output:
        job: Job = run.item
        tag = self._template.tag(job.rows, b"%d" % run.number, self._slots(run))
        return Output(self._spool, job.turn, tag, self._runner.post if self._options.line_buffer else None)

    def _start(self, run: Run, env: dict[bytes, bytes], fds: dict[int, int]) -> int:
        job: Job = run.item
        first, number = job.rows[0], b"%d" % run.number
        if isinstance(first, BadRow):
            raise OSError(errno.EINVAL, first.problem)
        if any(len(value) > LONGEST for row in job.rows for value in row):  # only its start was kept
            raise OSError(errno.E2BIG, os.strerror(errno.E2BIG))
        env = {**env, SEQ_VARIABLE: number}
        if self._template.has_command:
            argv = self._template.argv(job.rows, number, self._slots(run))
        elif self._session:
            argv = [b"bash", b"-c", b"--", first[0]]
        else:
            return start_line(first[0], env, fds)
        if self._session:
            argv = self._session.wrap(argv, b" ".join(first), self._options.weight)
        return start_words(argv, env, fds)

    def _command(self, run: Run) -> str:
        """The job's command, short enough for a message."""
        job: Job = run.item
        if isinstance(job.rows[0], BadRow):
            return brief(job.rows)
        rows = [tuple(value[:200] for value in row) for row in job.rows[:100]]
        return os.fsdecode(self._template.describe(rows))[:200]

    def _mishap(self, run: Run, interrupted: bool) -> str:
        """What went wrong, if the job had no chance to say so itself."""
        if run.problem:
            is_line = run.returncode == 127 and self._template.looks_like_script
            return f"cannot start: {run.problem}" + " (CMD is not a shell line; see --shell)" * is_line
        if run.timed_out:
            return f"timed out after {self._options.timeout:g} s"
        if run.cancelled:
            return "was cancelled"
        killed = run.returncode < 0 and -run.returncode not in (signals.SIGPIPE, signals.SIGINT)
        return ending(run.returncode) if killed and not interrupted else ""

    def _report(self, run: Run) -> None:
        job: Job = run.item
        output: Output | None = run.output
        # A job that we stopped, or that the same Ctrl-C ended, gets no row, and so runs again on resume.
        after_signal = run.started + run.duration - self._signal_time
        interrupted = run.stopped or after_signal > (-_SAME_MOMENT if run.returncode else 0)
        log_rows = note = b""
        if run.returncode and (what := self._mishap(run, interrupted)):
            note = terminal.message(f"job {run.number} {what}: {self._command(run)}")
        if not interrupted:
            self._summary.add(run.number, job.rows, failed=run.returncode != 0)
            if self._log:
                commands = (self._template.describe((row,)) for row in job.rows)
                log_rows = format_rows(run, job.logged_as, commands, output.out.size if output else 0)
            if output and job.folder and self._plan.results:
                self._plan.results.save(job.folder, job.logged_as, run.returncode, output, note)
        if note:
            output.err.append(note) if output else self._printer.write(2, note)
        if output:
            output.log_rows = log_rows
            self._printer.job_ended(output)
        elif log_rows:
            self._write_log(log_rows)

    def _write_log(self, rows: bytes) -> None:
        assert self._log
        self._log.write(rows)
