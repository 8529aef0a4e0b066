"""The options of `fifopool map`."""

from __future__ import annotations

import os
import resource

from ...client.client import Client
from ...errors import BadValue
from ..options import JOBS, POOL, SLOT_VAR, TIMEOUT, WEIGHT, Command, Option, integer
from .batch import Batch
from .lines import Lines
from .progress import Progress
from .template import Template

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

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


def _map(options: dict[str, Any], words: list[str]) -> int:
    for pair in _AT_ODDS:
        if all(options[key] for key in pair):
            raise BadValue("cannot use --{} with --{}: choose one".format(*pair).replace("_", "-"))
    if (options["resume"] or options["resume_failed"]) and not options["joblog"]:
        raise BadValue("cannot resume: there is no log to resume from; add --joblog FILE")
    if ":::" in words or "::::" in words:
        raise BadValue("cannot use ':::': lines come from stdin or -a FILE; write printf '%s\\n' a b | fifopool map")
    if any("{%}" in word for word in words):
        raise BadValue("cannot use {%}: write {slot}, which counts from 0")
    if options["joblog"]:
        options["joblog"] = options["joblog"].removeprefix("+")  # how GNU parallel is told to append
    script = None if options["shell"] is None else os.fsencode(options["shell"])
    template = Template([os.fsencode(word) for word in words], script)
    path = options["arg_file"]
    fd = 0 if path in (None, "-") else os.open(path, os.O_RDONLY)
    # With -u the jobs write to the terminal themselves, and a bar would get in their way; so it would in typing.
    bar = os.isatty(2) and os.environ.get("TERM") != "dumb" and not (options["ungroup"] or os.isatty(fd))
    shown = bool((bar or options["progress"]) and not (options["no_progress"] or options["dry_run"]))
    lines = Lines(fd, path if fd else "the input", options["null"], counted=shown)
    batch = Batch(options, template, lines, Progress(shown, bar))
    if options["dry_run"]:
        return batch.dry_run()
    client = Client(options["pool"], options["jobs"])
    # Jobs inherit this limit, so it is raised only as far as the pool needs.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4 * (client.limit or 0) + 100)), hard))
    return batch.run(client)


COMMANDS = {
    "map": Command(
        "map [options] [--] [CMD...]",
        """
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
""",
        [
            POOL,
            JOBS,
            Option("-a, --arg-file FILE", "read the lines from FILE, not stdin"),
            Option("-0, --null", "items end in NUL, and are not altered"),
            Option("--shell SCRIPT", 'run a bash script, with the line as "$1"'),
            Option("-k, --keep-order", "show output in the order of the input"),
            Option("--tag", "start each line of output with the input line and a tab"),
            Option("--line-buffer", "show whole lines as they come, not whole jobs"),
            Option("-u, --ungroup", "let jobs write straight to stdout and stderr"),
            Option("--tmux", "give each job a window in a new tmux session"),
            TIMEOUT,
            Option("--retries N", "try a failed job up to N more times", integer, 0),
            Option("--halt soon|now", "after a failure start no more jobs; `now` also stops running ones", _halt),
            WEIGHT,
            SLOT_VAR,
            Option("--joblog FILE", "append a row to FILE as each job ends"),
            Option("--resume", "skip the jobs that are in the log"),
            Option("--resume-failed", "skip only the jobs that succeeded"),
            Option("--progress", "report progress even when stderr is no terminal"),
            Option("--no-progress", "show no progress bar"),
            Option("--dry-run", "print the commands, and run nothing"),
        ],
        None,
        _map,
    )
}
