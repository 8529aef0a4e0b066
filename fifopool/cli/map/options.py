"""The options of `fifopool map`."""

from __future__ import annotations

from ...errors import BadValue
from ..options import flag, integer, option, optional, seconds
from ..shared import RunsJobs

_AT_ODDS = {
    "ungroup": ("keep_order", "tag", "tagstring", "line_buffer", "results"),
    "tmux": ("keep_order", "tag", "tagstring", "line_buffer", "results"),
    "results": ("tag", "tagstring", "line_buffer"),
    "progress": ("no_progress",),
}

_INSTEAD = {
    "-P --max-procs": "write -j LIMIT",
    "-I -i --replace": "write {} where the line goes",
    "-L -l --max-lines": "write -n N",
    "-d --delimiter": "items end in a line end, or in NUL with -0; convert others with tr",
    "-r --no-run-if-empty": "leave it out: empty input runs nothing",
    "-q --quote": "leave it out: CMD never goes through a shell",
    "-t --verbose": "--dry-run prints the commands, and --joblog FILE records them",
    "-s --max-chars": "write -n N to bound a job's arguments",
    "--xargs": "write -m",
    "--plus": "leave it out: {..} and {/..} always work; for the others, use --shell",
    "--will-cite --no-notice --group --env --gnu": "leave it out",
    "--bar --eta": "a terminal has the bar already; elsewhere, write --progress",
    "--link --xapply": "pair the sources with :::+ or ::::+",
    "--halt-on-error": "write --halt",
    "--retry-failed": "run the same command with --resume-failed",
    "--dryrun": "write --dry-run",
    "--linebuffer --latest-line --ll": "write --line-buffer",
    "--col-sep": "write --colsep SEP",
    "--res --result --files": "write --results DIR",
    "--skip-first-line": "write --header",
    "--shuf": "pipe the input through shuf",
    "--nice": "write nice fifopool map",
    "--workdir --wd": "write env -C DIR CMD",
    "--tmuxpane --tty": "write --tmux",
    "--semaphore --id --semaphorename --fg": "write fifopool run -p NAME",
    "--pipe --pipepart --pipe-part --block --round-robin": "stdin is not cut into chunks; use split, and map the files",
    "-S --sshlogin --slf --sshloginfile --onall --nonall": "jobs run on this host; write ssh HOST in the command",
}


class Halt:
    """When to stop: at `failures` failed jobs, or with `percent` at that share of the input."""

    def __init__(self, text: str) -> None:
        when, _, threshold = text.partition(",")
        self.now, self.percent = when == "now", threshold.endswith("%")
        number = threshold.removeprefix("fail=").removesuffix("%") if threshold else "1"
        digits = number.replace(".", "", 1) if self.percent else number
        if when not in ("soon", "now") or not (digits.isascii() and digits.isdigit()) or threshold[:5] not in "fail=":
            raise ValueError("it must be soon or now, alone or as in soon,fail=3 or now,fail=10%")
        self.failures = float(number)
        if not self.failures or (self.percent and self.failures > 100):
            raise ValueError("the threshold must be above 0, and at most 100%")


def _count(text: str) -> int:
    if integer(text) < 0:
        raise ValueError("it must be 0 or more")
    return int(text)


def _trim(text: str) -> str:
    if text not in ("n", "l", "r", "lr", "rl"):
        raise ValueError("it must be n, l, r or lr")
    return "".join(sorted(text))


class MapOptions(RunsJobs):
    instead = {name: advice for names, advice in _INSTEAD.items() for name in names.split()}  # noqa: RUF012

    arg_file = optional(
        "-a, --arg-file FILE",
        "read the lines from FILE, not stdin",
        str,
        "write :::: A B for every combination, or cat A B | fifopool map",
    )
    null = flag("-0, --null", "items end in NUL, and are not altered")
    colsep = optional("-C, --colsep SEP", "split lines into columns at a character or a regular expression", str)
    csv = flag("--csv", "read columns as CSV, with quotes")
    header = flag("--header", "each source starts with the names of its columns")
    trim = optional("--trim n|l|r|lr", "the ends of a column that lose their blanks (lr with --colsep)", _trim)
    max_args = optional("-n, --max-args N", "give each job up to N lines; with 0, one that it is not passed", _count)
    max_replace_args = optional("-N N", "as -n, and repeat a word such as x{}y for each line", _count)
    many = flag("-m", "give each job as many lines as fit, spread over the limit")
    fill = flag("-X", "as -m, and repeat a word such as x{}y for each line")
    shell = optional("--shell SCRIPT", 'run a bash script, with the values as "$1", "$2" and so on', str)
    keep_order = flag("-k, --keep-order", "show output in the order of the input")
    tag = flag("--tag", "start each line of output with the job's input and a tab")
    tagstring = optional("--tagstring TEXT", "as --tag, with this text and its placeholders", str)
    line_buffer = flag("--line-buffer, --lb", "show whole lines as they come, not whole jobs")
    ungroup = flag("-u, --ungroup", "let jobs write straight to stdout and stderr")
    results = optional("--results DIR", "keep each job's stdout, stderr and status in files under DIR", str)
    tmux = flag("--tmux", "give each job a window in a new tmux session")
    delay = option("--delay SECS", "leave at least this long between starts", seconds, 0.0)
    retries = option("--retries N", "try a failed job up to N more times", integer, 0)
    retry_delay = option("--retry-delay SECS", "wait this long before a retry, doubled each time", seconds, 0.0)
    halt = optional("--halt WHEN", "soon or now, at a failure or as in soon,fail=3 and now,fail=10%", Halt)
    joblog = optional("--joblog FILE", "append a row to FILE for each finished job", str)
    resume = flag("--resume", "skip the jobs that are in the log")
    resume_failed = flag("--resume-failed", "skip only the jobs that succeeded")
    progress = flag("--progress", "report progress even when stderr is no terminal")
    no_progress = flag("--no-progress", "show no progress bar")
    quiet = flag("--quiet", "do not end with the counts of failed and skipped jobs")
    dry_run = flag("--dry-run", "print the commands, and run nothing")

    def __init__(self, arguments: list[str]) -> None:
        super().__init__(arguments)
        first_word = len(arguments) - len(self.words)
        if self.header and arguments[first_word - 1 : first_word + 1] == ["--header", ":"]:  # as parallel spells it
            super().__init__(arguments[:first_word] + arguments[first_word + 1 :])
        if self.joblog:
            self.joblog = self.joblog.removeprefix("+")  # how GNU parallel is told to append
        self.lines_per_job = self.max_args if self.max_replace_args is None else self.max_replace_args

    def check(self) -> None:
        """Refuse options that make no sense together."""
        for one, others in _AT_ODDS.items():
            for other in others:
                if getattr(self, one) and getattr(self, other):
                    raise BadValue(f"cannot use --{one} with --{other}: choose one".replace("_", "-"))
        if (self.resume or self.resume_failed) and not self.joblog:
            raise BadValue("cannot resume: there is no log to resume from; add --joblog FILE")
        if self.retry_delay and not self.retries:
            raise BadValue("cannot use --retry-delay: no job is tried again; add --retries N")
        if self.trim and not (self.csv or self.header or self.colsep):
            raise BadValue("cannot use --trim: only columns are trimmed; add --colsep SEP")
        if self.lines_per_job == 0 and (self.fill or self.many):
            raise BadValue("cannot use -n 0 with -m or -X: choose one")
