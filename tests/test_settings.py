"""A pool's settings: labels, rate, memory and load, and how they are agreed on and changed."""

import json
import os
import sys
from itertools import pairwise

import pytest
from harness import MANAGED, ROOT, after_a_recount, await_waiters, client, eventually, kill, succeed

import fifopool
from fifopool.store import host

HOURLY = 1 / 3600


def make(world, limit=None, **settings):
    world.opened.append(fifopool.Pool("p", limit, **settings))
    return world.opened[-1]


def await_reason(pool, reason):
    return eventually(lambda: (status := pool.status()).reason == reason and status.waiters and status)


def labels_logged(world):
    return [slots for what, _, _, slots in world.log() if what == "start"]


def test_the_least_used_label_goes_first(world):
    pool = make(world, slots=["a", "a", "b", "b"])
    tokens = [pool.acquire() for _ in range(4)]
    assert [token.labels for token in tokens] == [("a",), ("b",), ("a",), ("b",)]
    assert [token.slots for token in tokens] == [(0,), (2,), (1,), (3,)]
    pytest.raises(TimeoutError, pool.acquire, timeout=0)
    for token in tokens[1::2]:
        token.release()
    pytest.raises(TimeoutError, pool.acquire, 2, timeout=0)  # two tokens are free, but only one label
    tokens[0].release()
    with pool.acquire(2) as pair:
        assert pair.labels == ("a", "b")
    tokens[2].release()
    with pytest.raises(ValueError, match="only 2 different labels"):
        pool.acquire(3)
    with pool.acquire("all") as whole:
        assert whole.labels == ("a", "b") and pool.status().free == 0


@pytest.mark.parametrize("kind", ["run", "map", "spawn", "foreground", "lines", "batch"])
def test_slot_var_gives_labels(world, kind):
    pool = make(world, slots=["2", "3", "5"])
    world.open()
    with pool.acquire():
        succeed(world.jobs(kind, "j", weight=2, slots=True))
    assert labels_logged(world) == ["3,5"]


def test_labels_from_map_the_helper_and_an_executor(world):
    assert world.cli("map", "--slots", "$(x)", "echo", "{slot}", "{}", input="1\n2\n").out == "$(x) 1\n$(x) 2\n"
    script = "fifopool_open --slots 7,9 q; fifopool_run --weight all --slot-var S printenv S"
    assert world.bash(script).out == "7,9\n"
    program = """
        def label(pool):
            with pool.acquire() as token:
                return token.labels
        with fifopool.Pool(slots=["x"]) as pool:
            for kind in fifopool.ThreadExecutor, fifopool.ProcessExecutor:
                with kind(pool) as executor:
                    print(*executor.submit(label, pool).result())
    """
    assert world.python(program).out == "x\nx\n"


def test_children_share_out_the_labels_of_their_job(world):
    pool = make(world, slots=["2", "3", "5"])
    with pool.acquire():
        job = world.start(*client("run", "p", *client("map", None, "job", count=3, slots=True), weight=2))
        world.await_running(2)
        assert sorted(labels_logged(world)) == ["3", "5"]
        world.open()
        succeed(job)
    assert set(labels_logged(world)) == {"3", "5"}


def test_labels_change_under_running_jobs_and_outlive_the_keeper(world):
    pool = make(world, slots=["2", "3"])
    with pool.acquire() as first:
        world.cli("set", "p", "--slots", "3,2,5")
        kill(*world.keepers())
        with pool.acquire() as second, pool.acquire() as third:
            assert (first.labels, second.labels, third.labels, pool.limit) == (("2",), ("3",), ("5",), 3)
            assert len({*first.slots, *second.slots, *third.slots}) == 3
        world.cli("set", "p", "--slots", "2")
        pytest.raises(TimeoutError, pool.acquire, timeout=0)
    assert "number of slots, 1" in world.refuses("resize", "p", 2)
    world.cli("set", "p", "--slots", "none")
    with pool.acquire() as token:
        assert token.labels == ("0",)


def test_slot_numbers_never_widen_the_users_devices(world):
    name, show = "CUDA_VISIBLE_DEVICES", ("printenv", "CUDA_VISIBLE_DEVICES")
    world.pool(2)
    narrow, run = {name: "2,3"}, ("run", "-p", "p", "--slot-var", name)
    for kind in run, ("map", *run[1:]):
        assert f'--slots "${name}"' in world.refuses(*kind, *show, env=narrow, input="x\n")
    helper = world.bash(f"fifopool_open p; fifopool_run --slot-var {name} echo ran", env=narrow, status=125)
    assert f'--slots "${name}"' in helper.err and not helper.out
    assert "limited it to ''" in world.refuses(*run, *show, env={name: ""})
    assert world.cli(*run, *show, env={name: "1,0,4"}).out == "0\n"
    assert world.cli(*run, "fifopool", *run, *show).out == "0\n"  # fifopool's own value is no allocation
    assert world.cli("run", "-p", "q", "--slots", "2,3", *run[3:], *show, env=narrow).out == "2\n"


def test_starts_are_evenly_spaced_over_all_kinds(world):
    pool = make(world, 20, rate=25)
    pool.resize(0)
    clients = [world.jobs(kind, kind) for kind in MANAGED]
    await_waiters(pool, len(clients))
    pool.resize(20)
    world.await_running(len(clients))
    ages = [holder.age for holder in pool.status().holders]
    assert len(ages) == len(clients) and min(a - b for a, b in pairwise(ages)) >= 0.035
    world.open()
    succeed(*clients)


@pytest.mark.parametrize("kind", ["acquire", "async", "fork", "batch", "process", "map", "spawn", "lines"])
def test_a_clients_next_job_waits_for_the_rate(world, kind):
    pool = make(world, 4, rate=HOURLY)
    world.open()
    jobs = world.jobs(kind, "j", count=3)
    eventually(lambda: len(world.log()) >= 2)
    await_reason(pool, "rate")
    assert len(world.starts()) == 1
    world.cli("set", "p", "--rate", "50/s")
    succeed(jobs)
    assert len(world.starts()) == 3


@pytest.mark.parametrize("kind", ["ThreadExecutor", "ProcessExecutor"])
def test_each_brief_task_of_an_executor_is_a_start(world, kind):
    world.python(f"""
        with fifopool.Pool("p", 2) as pool, fifopool.{kind}(pool) as executor:
            list(executor.map(abs, range(300)))  # so that it has learnt to batch them
            os.system("fifopool set p --rate 1/h")
            futures = [executor.submit(time.monotonic) for _ in range(30)]
            while not (any(future.done() for future in futures) and pool.status().reason == "rate"):
                time.sleep(0.005)
            done, began = sum(future.done() for future in futures), time.monotonic()
            os.system("fifopool set p --rate 200/s")
            assert done == 1 and max(future.result() for future in futures) - began >= 28 / 200
    """)


def test_a_nested_job_waits_for_the_rate(world):
    pool = make(world, 1, rate=HOURLY)
    job = world.start("fifopool", "run", "-p", "p", "fifopool", "run", "true")
    assert await_reason(pool, "rate").holders
    world.cli("set", "p", "--rate", "none")
    succeed(job)


def test_the_rate_holds_across_commands_and_keepers(world):
    run = "run", "-p", "p", "-j", 2, "--rate", "1/h", "--wait", 0, "true"
    world.cli(*run)
    world.cli(*run, status=75)
    kill(*world.keepers())
    world.cli(*run, status=75)
    with fifopool.Pool("p") as pool:
        after_a_recount(pool)
    world.cli(*run, status=75)


def test_a_private_pool_does_not_wait_out_its_rate(world):
    world.cli("map", "--rate", "1/h", "true", input="x\n")
    eventually(lambda: not world.processes())


def test_the_polite_scan_is_never_refused(world):
    scan = world.run(sys.executable, "-W", "error", ROOT / "examples/polite_scan.py")
    assert scan.out.startswith("36 pages and 0 answers of 429 in ") and float(scan.out.split()[-2]) >= 2.3


def test_the_polite_scans_server_does_refuse(world):
    world.python(f"""
        import runpy, threading
        example = runpy.run_path({str(ROOT / "examples/polite_scan.py")!r})
        example["last_second"].extend([float("inf")] * example["SERVER_ALLOWS"])
        with example["HTTPServer"](("127.0.0.1", 0), example["Handler"]) as server:
            threading.Thread(target=server.handle_request).start()
            example["fetch"](server.server_port, 0)
        assert example["answers"] == {{429: 1}}
    """)


def test_no_job_starts_without_memory_but_a_loan_does(world):
    pool = make(world, 2, memfree=1)
    parent = world.start("fifopool", "run", "-p", "p", "sh", "-c", "job outer; fifopool run job inner")
    world.await_running(1)
    world.cli("set", "p", "--memfree", host.total_memory() - 1)
    other = world.jobs("spawn", "other")
    await_reason(pool, "memory")
    world.open()
    succeed(parent)
    assert await_reason(pool, "memory").free == 2 and world.starts() == ["outer", "inner"]
    world.cli("set", "p", "--memfree", "none")
    succeed(other)


def test_no_job_starts_under_load_but_a_loan_does(world):
    pool = make(world, 2, load=1e6)
    parent = world.start("fifopool", "run", "-p", "p", "sh", "-c", "job outer; fifopool run job inner")
    world.await_running(1)
    spinner = world.start("sh", "-c", "while :; do :; done", preexec_fn=lambda: os.nice(19))
    world.cli("set", "p", "--load", 1)
    other = world.jobs("run", "other")
    await_reason(pool, "load")
    world.open()
    succeed(parent)
    assert await_reason(pool, "load") and world.starts() == ["outer", "inner"]
    spinner.kill()
    world.cli("set", "p", "--load", 100000)
    succeed(other)


def test_a_jobs_use_has_time_to_show_even_if_its_child_has_ended(world):
    pool = make(world, 2, load=1e6)
    with pool.acquire():
        with pool.acquire():
            first, second = pool.status().holders
    assert first.age - second.age >= 0.24
    program = """
        with fifopool.Pool("p") as pool, pool.acquire() as token:
            os.spawnlpe(os.P_WAIT, "fifopool", "fifopool", "run", "true", {**os.environ, **token.env})
            with pool.acquire():
                first, second = pool.status().holders
                print(first.age - second.age)
    """
    assert float(world.python(program).out) >= 0.24


def test_settings_must_agree_with_a_live_pool(world):
    pool = make(world, 2, slots="2 3 5".split(), rate=500)
    world.cli("run", "-p", "p", "--slots", "2,3,5", "--rate", "30000/m", "true")
    assert "its slots are 2,3,5" in world.refuses("run", "-p", "p", "--slots", "2,3", "true")
    assert "its rate is 500/s" in world.refuses("map", "-p", "p", "--rate", "1/h", "true")
    assert "its load is none" in world.bash("fifopool_open --load 9 p", status=125).err
    pytest.raises(fifopool.PoolError, fifopool.Pool, "p", memfree=1)
    world.cli("set", "p", "--rate", "none", "--memfree", "1.5K")
    assert pool.status().settings == {"slots": ["2", "3", "5"], "rate": None, "memfree": 1536, "load": None}
    world.cli("run", "-p", "p", "--rate", 500, "true")  # a change never breaks a script


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--slots 1,,2", "bad label ''"),
        ("--slots 1,2 -j 3", "number of slots, 2"),
        ("--slots a\x1bb", "bad label"),
        ("--rate 0", "above 0"),
        ("--rate 5/d", "10/s"),
        ("--rate none/s", "10/s"),
        ("--memfree 9000T", "this host has only"),
        ("--memfree lots", "such as 512M"),
        ("--load 0", "above 0"),
        ("-j x%", "50%"),
    ],
)
def test_bad_settings_make_no_pool(world, options, cause):
    assert cause in world.refuses("create", *options.split(), "p")
    assert cause in world.refuses("run", "-p", "p", *options.split(), "true")
    assert world.cli("status", "--json").out == "[]\n"


@pytest.mark.parametrize(
    "settings", [{"slots": "2,3"}, {"slots": []}, {"slots": 1.5}, {"rate": "9/s"}, {"memfree": 1 << 60}, {"load": True}]
)
def test_bad_settings_in_python(settings):
    pytest.raises(ValueError, fifopool.Pool, "p", **settings)


@pytest.mark.parametrize("setting", ["--rate=5", "--memfree=1M", "--load=500"])
def test_a_classic_script_cannot_use_a_paced_pool(world, setting):
    world.cli("create", "-j", 1, setting, "p")
    assert "helper" in world.refuses("path", "p")
    world.cli("set", "p", setting.partition("=")[0], "none")
    script = world.jobs("classic", "j")
    world.await_running(1)
    assert "classic script" in world.refuses("set", "p", setting)
    world.open()
    succeed(script)


def test_a_share_of_the_cpus(world):
    for share, expected in ("300%", 3 * host.cpus()), ("1%", max(1, host.cpus() // 100)):
        out = world.cli("run", "-p", share[:-1], "-j", share, "fifopool", "status", share[:-1], "--json").out
        assert json.loads(out)["limit"] == expected


@pytest.mark.parametrize(
    ("line", "files", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/a", {"a/cpu.max": "max 100000"}, None),
        ("3:cpu,cpuacct:/gone", {"cpu,cpuacct/cpu.cfs_quota_us": "200", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 2),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, None),
    ],
)
def test_the_quota_of_a_cgroup_and_those_above_it(tmp_path, line, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert host.cpu_quota(f"1:memory:/x\n{line}\n", str(tmp_path)) == expected
