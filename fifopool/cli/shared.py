"""The options that several commands have."""

from __future__ import annotations

import os

from ..client.client import Client
from ..client.nesting import Lender
from ..client.request import Wish
from ..store import host
from ..store.settings import Terms
from . import terminal
from .options import Command, integer, number, option, optional, seconds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..client.request import Weight

NONE = "none"  # clears a setting
_PER = {"s": 1, "m": 60, "h": 3600}
_SIZES = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}


def limit(text: str) -> int:
    why = "it must be a whole number, or a share of the CPUs such as 50%"
    if text.startswith(("+", "-")):  # GNU parallel adds such a number to the CPUs
        raise ValueError(why)
    if text.endswith("%"):
        share = number(text[:-1], why)
        return max(1, int(share * host.cpus() / 100)) if share else 0
    return integer(text)


def _weight(text: str) -> Weight:
    return "all" if text == "all" else integer(text)


def _labels(text: str) -> list[str] | str:
    labels = [label.strip() for label in text.split(",")]
    if any(len(ends := label.split("-")) == 2 and all(map(str.isdigit, ends)) for label in labels):
        raise ValueError("it must list each label, as in 0,1,2,3, and not a range")
    return text if text == NONE else labels


def _rate(text: str) -> float | str:
    if text == NONE:
        return text
    count, slash, unit = text.partition("/")
    why = "it must be a number of starts, such as 10/s, 30/m or 100/h"
    if slash and unit not in _PER:
        raise ValueError(why)
    return number(count, why) / _PER[unit or "s"]


def _size(text: str) -> int | str:
    if text == NONE:
        return text
    amount = text.upper().removesuffix("B").removesuffix("I")  # 8G, 8GB and 8GiB are the same
    why = "it must be a size, such as 512M or 8G"
    if amount[-1:] in _SIZES:
        return int(number(amount[:-1], why) * _SIZES[amount[-1]])
    return int(number(amount, why))


def _load(text: str) -> float | str:
    return text if text == NONE else number(text, "it must be a number of runnable processes")


class Limited(Command):
    jobs = optional("-j, --jobs LIMIT", "the pool's limit, or a share of the CPUs such as 50%", limit)
    slots = optional("--slots LABELS", "a label for each slot, such as the GPUs 2,3,5; not a count", _labels)
    rate = optional("--rate RATE", "at most this many starts, evenly spaced: 10/s, 30/m or 100/h", _rate)
    memfree = optional("--memfree SIZE", "start no job while less memory is available: 8G", _size)
    load = optional("--load N", "start no job while this many processes are runnable", _load)

    def changes(self) -> dict[str, object]:
        given = {"limit": self.jobs, "slots": self.slots, "rate": self.rate, "memfree": self.memfree, "load": self.load}
        return {key: None if value == NONE else value for key, value in given.items() if value is not None}

    def terms(self) -> Terms:
        return Terms().but(self.changes())


class RunsJobs(Limited):
    pool = optional(
        "-p, --pool NAME",
        "the pool to join; with -j, to create or join",
        str,
        "to hold two pools, nest them, always in the same order: fifopool run -p A -- fifopool run -p B -- CMD",
    )
    weight: Weight = option("--weight N|all", "tokens that a job takes (default 1); all is the whole pool", _weight, 1)
    priority = optional("--priority N", "higher goes first (default 10, or that of the job it runs in)", integer)
    slot_var = optional("--slot-var VAR", "set VAR to the job's slots, comma-separated", str)
    timeout = optional("--timeout SECS", "end a job and its descendants after this long", seconds)

    def wish(self, lender: Lender) -> Wish:
        wish = Wish(lender, self.weight, self.priority)
        wish.for_variable(self.slot_var)
        return wish

    def connect(self, wait: float | None = None, command: str = "") -> Client:
        self.wish(Lender([], 0, None))  # refuse bad values before a pool is made for nothing
        client = Client(self.pool, self.terms(), wait, command)
        if client.limit == 0 and wait != 0 and os.isatty(2):
            terminal.complain(f"waiting, as {client.connection.folder.label} is paused; `fifopool resize` opens it")
        return client
