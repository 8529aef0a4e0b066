"""The real keeper and clients through their interleavings, and proof that each guard against a race is needed."""

import re
import shutil
import sys

import pytest
from harness import PROGRAMS, ROOT

RIG = [sys.executable, PROGRAMS / "rig.py"]

# For each scenario, the guards that it tests: a file, the guard, and what is left without it.
GUARDS = {
    "a release races a loan": [
        ("client/holds.py", "if self._watched[0]:", "if False:"),
        ("keeper/holds.py", " or not row.has_token:", ":"),
    ],
    "a loan races a release": [("keeper/holds.py", "        row = rows.read_one(client.file, row.at)\n", "")],
    "a take races a waiter": [("client/holds.py", "return bool(holds.gate[0])", "return True")],
    "a higher priority asks and then releases": [
        ("keeper/queue.py", "                read_requests()", " " * 16 + "pass")
    ],
    "a pause races the gate": [("keeper/queue.py", "state.gate, self.wake_at = 0, now", "pass")],
    "an exit is never taken for a kill": [
        ("keeper/holds.py", "if hold.row.step == rows.EXITED:\n            self.end", "if False:\n            self.end")
    ],
    "a descriptor is used again": [],
    "a grant is read while it is taken back": [
        (
            "keeper/queue.py",
            "elif self._tickets.take_back(hold.ticket):",
            "elif self._tickets.take_back(hold.ticket) or 1:",
        )
    ],
    "a client joins while the pool retires": [("keeper/upkeep.py", "state.stage = RETIRING", "pass")],
    "a recount races a client": [("keeper/recover.py", "!= (step, stamp) or", "!= before.get(key) or")],
    "a recount comes at each step of a client": [("keeper/recover.py", " or step == RELEASING:", ":")],
    "a script comes during a recount": [("keeper/recount.py", "0 if self.links else missing", "missing")],
    "a client is killed": [("keeper/holds.py", "if not row.has_token and", "if False and")],
    "a grant is unread when the keeper dies": [
        ("keeper/holds.py", "elif self._tickets.take_back(ticket):", "elif False:")
    ],
    "a job closes its ticket and then sends its pid": [("keeper/recovery.py", "self._read_requests()  #", "pass  #")],
    "a daemon has the ticket of an earlier job": [("client/holds.py", "not folder.has_reader(name)", "True")],
    "a shell opens its ticket after the keeper has died": [("keeper/main.py", "self._tickets.dismiss(name)", "pass")],
    "a lender is releasing when the keeper dies": [("store/rows.py", " or self.watched == ADOPTED", "")],
    "the keeper is killed": [
        ("keeper/holds.py", "ticket.write(messages.AGAIN)", "pass"),
        ("keeper/tickets.py", 'len(bytes(self._memory).rstrip(b"\\0"))', "0"),
        (
            "keeper/reserve.py",
            "self._change(-tokens)\n        pipe.put(self.fd, pipe.TOKEN * tokens)",
            "pipe.put(self.fd, pipe.TOKEN * tokens)\n        self._change(-tokens)",
        ),
        (
            "keeper/holds.py",
            "            rows.erase(hold.client.file, row)",
            "            self._reserve.receive(); rows.erase(hold.client.file, row); self._reserve._change(-1)",
        ),
        ("keeper/holds.py", "hold.row.step = rows.EXITED\n            self.save(hold)", "pass"),
    ],
}


def test_every_scenario_is_listed(world):
    assert sorted(world.run(*RIG).out.splitlines()) == sorted(GUARDS)


@pytest.mark.parametrize("scenario", GUARDS)
def test_the_promises_hold_at_every_step(world, scenario):
    assert int(world.run(*RIG, scenario).out) >= 1
    shutil.rmtree(world.pools)


@pytest.mark.parametrize(
    ("scenario", "file", "guard", "without"),
    [(scenario, *guard) for scenario, guards in GUARDS.items() for guard in guards],
    ids=lambda text: re.sub(r"\s+", " ", text).strip()[:30],
)
def test_without_a_guard_its_scenario_fails(world, scenario, file, guard, without):
    shutil.copytree(ROOT / "fifopool", "copy/fifopool")
    path = world.folder / "copy/fifopool" / file
    assert path.read_text().count(guard) == 1
    path.write_text(path.read_text().replace(guard, without) + "\n")
    failed = world.run(*RIG, scenario, env={"PYTHONPATH": str(world.folder / "copy"), "RIG_PATIENCE": "1"}, status=1)
    assert "AssertionError" in failed.err, failed.err
    shutil.rmtree(world.pools)
