"""Sweeps, sheets and resumes at a usual size and at ten times that: the cost per row should not grow."""

from .measure import peak_memory, seconds, shell

LIST, LOG = '"$FIFOPOOL_DIR.list"', '"$FIFOPOOL_DIR.log"'


def cost(script, rows):
    elapsed, megabytes = peak_memory(script)
    return f"{seconds(elapsed / rows)} each, {megabytes:.0f} MB"


def sweep(rows):
    return cost(f"fifopool map --dry-run echo ::: $(seq {rows // 1000}) ::: $(seq 1000)", rows)


def sweep_over_a_file(rows):
    return cost(f"seq {rows // 2} | fifopool map --dry-run echo ::: a b :::: -", rows)


def sheet(rows):
    shell(f"""(echo id,name; seq {rows} | sed 's/.*/&,"a, &"/') > {LIST}""")()
    return cost(f"fifopool map --dry-run --csv --header -a {LIST} echo {{name}} {{id}}", rows)


def resume(options):
    """A resume with nothing left to do, from a log of jobs that took 100 lines each."""

    def measure(rows):
        command = f"seq {rows} | fifopool map --joblog {LOG} --resume"
        shell(f"rm -f {LOG}; {command} -n100 true")()
        return cost(f"{command} --quiet {options} true", rows)

    return measure


ROWS = (100_000, 1_000_000)
SIZES = {
    "map --dry-run, combinations": (sweep, ROWS),
    "map --dry-run, combinations with a long last source": (sweep_over_a_file, ROWS),
    "map --dry-run --csv, rows": (sheet, ROWS),
    "map -X, lines": (lambda rows: cost(f"seq {rows} | fifopool map -j4 -X true", rows), ROWS),
    "map --resume, lines": (resume(""), ROWS),
    "map --resume -n100, lines": (resume("-n100"), ROWS),
    "map --results, jobs": (
        lambda rows: cost(f'seq {rows} | fifopool map -j4 --results "$FIFOPOOL_DIR.{rows}" echo', rows),
        (1_000, 10_000),
    ),
}
