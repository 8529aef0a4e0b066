"""The options that several commands have."""

from __future__ import annotations

from ..client.client import Client
from .options import Command, integer, option, optional, seconds


class Limited(Command):
    jobs = optional("-j, --jobs LIMIT", "the pool's limit", integer)


class RunsJobs(Limited):
    pool = optional("-p, --pool NAME", "the pool to join; with -j, to create or join", str, "nest two commands")
    weight = option("--weight N", "tokens that a job takes (default 1)", integer, 1)
    priority = optional("--priority N", "higher goes first (default 10)", integer)
    slot_var = optional("--slot-var VAR", "set VAR to the job's slots, comma-separated", str)
    timeout = optional("--timeout SECS", "end a job and its descendants after this long", seconds)

    def connect(self) -> Client:
        return Client(self.pool, self.jobs)
