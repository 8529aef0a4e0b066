"""The options of `fifopool map`."""

from __future__ import annotations

import os
import resource

from ...errors import BadValue
from ..options import flag, integer, option, optional
from ..shared import RunsJobs
from .batch import Batch
from .lines import Lines
from .progress import Progress
from .template import Template

_AT_ODDS = [
    ("ungroup", "keep_order"),
    ("ungroup", "tag"),
    ("ungroup", "line_buffer"),
    ("tmux", "keep_order"),
    ("tmux", "tag"),
    ("tmux", "line_buffer"),
    ("progress", "no_progress"),
]


def _halt(text: str) -> str:
    if text not in ("soon", "now"):
        raise ValueError("it must be soon or now")
    return text


class MapCommand(RunsJobs):
    usage = "map [options] [--] [CMD...]"
    about = """
Run one job for each input line. With CMD there is no shell, and these stand for parts of the line:
  {} the line    {.} without extension    {/} base name    {//} folder    {/.} base name without extension
  {#} the job's number, from 1    {slot} its slot, from 0
The line is appended if no placeholder uses it. Without CMD, each line is a bash command line.
Without -p the pool is private, and -j defaults to the CPUs; inside a job, with neither, it is the job's pool.

Exit status: the number of failed jobs, at most 101; 125 for fifopool's own errors.

examples:
  find . -name '*.log' -print0 | fifopool map -0 gzip
  fifopool map -p web -j 200 -a urls.txt --retries 2 --joblog scan.log --resume-failed curl -fsSO
  fifopool map -k --shell 'wc -l < "$1"' < files.txt
  tail -n +1 -f joblist | fifopool map -j 2 --joblog done.log --resume
"""
    counts = None

    arg_file = optional(
        "-a, --arg-file FILE", "read the lines from FILE, not stdin", str, "write cat A B | fifopool map"
    )
    null = flag("-0, --null", "items end in NUL, and are not altered")
    shell = optional("--shell SCRIPT", 'run a bash script, with the line as "$1"', str)
    keep_order = flag("-k, --keep-order", "show output in the order of the input")
    tag = flag("--tag", "start each line of output with the input line and a tab")
    line_buffer = flag("--line-buffer", "show whole lines as they come, not whole jobs")
    ungroup = flag("-u, --ungroup", "let jobs write straight to stdout and stderr")
    tmux = flag("--tmux", "give each job a window in a new tmux session")
    retries = option("--retries N", "try a failed job up to N more times", integer, 0)
    halt = optional("--halt soon|now", "after a failure start no more jobs; `now` also stops running ones", _halt)
    joblog = optional("--joblog FILE", "append a row to FILE as each job ends", str)
    resume = flag("--resume", "skip the jobs that are in the log")
    resume_failed = flag("--resume-failed", "skip only the jobs that succeeded")
    progress = flag("--progress", "report progress even when stderr is no terminal")
    no_progress = flag("--no-progress", "show no progress bar")
    dry_run = flag("--dry-run", "print the commands, and run nothing")

    def main(self) -> int:
        for pair in _AT_ODDS:
            if all(getattr(self, key) for key in pair):
                raise BadValue("cannot use --{} with --{}: choose one".format(*pair).replace("_", "-"))
        if (self.resume or self.resume_failed) and not self.joblog:
            raise BadValue("cannot resume: there is no log to resume from; add --joblog FILE")
        if ":::" in self.words or "::::" in self.words:
            raise BadValue(
                "cannot use ':::': lines come from stdin or -a FILE; write printf '%s\\n' a b | fifopool map"
            )
        if any("{%}" in word for word in self.words):
            raise BadValue("cannot use {%}: write {slot}, which counts from 0")
        if self.joblog:
            self.joblog = self.joblog.removeprefix("+")  # how GNU parallel is told to append
        script = None if self.shell is None else os.fsencode(self.shell)
        template = Template([os.fsencode(word) for word in self.words], script)
        path = self.arg_file
        fd = 0 if path in (None, "-") else os.open(path, os.O_RDONLY)
        # With -u the jobs write to the terminal themselves, and a bar would get in their way; so it would in typing.
        bar = os.isatty(2) and os.environ.get("TERM") != "dumb" and not (self.ungroup or os.isatty(fd))
        shown = bool((bar or self.progress) and not (self.no_progress or self.dry_run))
        lines = Lines(fd, str(path) if fd else "the input", self.null, counted=shown)
        batch = Batch(self, template, lines, Progress(shown, bar))
        if self.dry_run:
            return batch.dry_run()
        client = self.connect()
        # Jobs inherit this limit, so it is raised only as far as the pool needs.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4 * (client.limit or 0) + 100)), hard))
        return batch.run(client)


COMMANDS = {"map": MapCommand}
