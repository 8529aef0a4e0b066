import os

from harness import WITNESS, client, eventually, kill
from storm import storm


def test_a_short_kill_storm(world, tool):
    tool("make")
    kills, jobs = storm(world, 200, seed=1)
    assert len(kills) == 4 and len(jobs) >= 6


def test_a_short_kill_storm_across_users_and_namespaces(server, tool, monkeypatch):
    tool("make")
    monkeypatch.setenv("FIFOPOOL_DIR", str(server.pools))
    kills, jobs = storm(server, 200, seed=2)
    assert len(kills) == 5 and len(jobs) >= 6


def test_the_witness_catches_an_overfilled_pipe(world):
    os.mkfifo("own")
    with open("own", "r+b", buffering=0) as own:
        own.write(b"\n" * 5)
        launcher = world.start(*client("spawn", "./own", *WITNESS, 1, 600, count=5), env={"SEATS": "4"})
        assert eventually(lambda: world.witnessed("faults"))[0].startswith("over")
        kill(-launcher.pid)


def test_the_witness_catches_a_slot_given_twice(world):
    jobs = [world.start(*WITNESS, 1, 600, env={"SEATS": "4", "SLOTS": "2"}) for _ in range(2)]
    assert eventually(lambda: world.witnessed("faults"))[0].startswith("slot 2")
    for job in jobs:
        job.kill()
