"""`fifopool map`: its help, and setting a batch up."""

from __future__ import annotations

import os
import resource

from .. import terminal
from .batch import Batch
from .inputs import Inputs
from .options import MapOptions
from .plan import Plan
from .progress import Progress
from .summary import Summary


class MapCommand(MapOptions):
    usage = "map [options] [--] [CMD...] [::: VALUE... | :::: FILE...]..."
    about = """
Run one job for each input line, or for each combination of the values after ::: and the lines after ::::.
A source after :::+ or ::::+ is paired with the one before it. With CMD there is no shell, and these are replaced:
  {} the line    {.} without extension    {/} base name    {//} folder    {/.} base name without extension
  {..} and {/..} without two extensions    {#} the job's number, from 1    {slot} its slot, from 0
  {1}, {2} a source or a column    {name} a column, with --header    {2/.}, {name.} and so on: a part of it
The values are appended if no placeholder uses them. Without CMD, each line is a bash command line.
Without -p the pool is private, and -j defaults to the CPUs; inside a job, with neither, it is the job's pool.

Exit status: the number of failed jobs, at most 101; 125 for fifopool's own errors.

examples:
  find . -name '*.log' -print0 | fifopool map -0 -X gzip
  fifopool map -p web -j 200 -a urls.txt --retries 2 --joblog scan.log --resume-failed curl -fsSO
  fifopool map --results out ./train --rate {1} --seed {2} ::: 0.1 0.01 ::: 1 2 3
  fifopool map --csv --header -a samples.csv ./align {reads} -o {sample}.bam
  fifopool map -k --shell 'wc -l < "$1"' < files.txt
  tail -n +1 -f joblist | fifopool map -j 2 --joblog done.log --resume
"""
    counts = None

    def main(self) -> int:
        self.check()
        inputs = Inputs(self)
        # With -u the jobs write to the terminal themselves, and a bar would get in their way; so it would in typing.
        bar = os.isatty(2) and os.environ.get("TERM") != "dumb" and not (self.ungroup or inputs.typed)
        shown = bool((bar or self.progress) and not (self.no_progress or self.dry_run))
        if inputs.typed and os.isatty(2) and not self.quiet:
            terminal.complain("reading lines from the terminal until Ctrl-D; to give arguments, put ::: before them")
        inputs.open(counted=shown)
        if inputs.empty:  # it has no columns to check the command against
            return 0
        progress = Progress(shown, bar)
        summary = Summary(progress)
        batch = Batch(self, Plan(self, inputs, summary), progress, summary)
        if self.dry_run:
            return batch.dry_run(self.terms().completed().limit or 1)
        client = self.connect()
        # Jobs inherit this limit, so it is raised only as far as the pool needs.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 6 * (client.limit or 0) + 100)), hard))
        return batch.run(client)


COMMANDS = {"map": MapCommand}
