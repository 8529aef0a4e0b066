"""fifopool against the tools that people use today. The first contestant of each race is fifopool."""

from .measure import HELPER, printed, python, shell

POOL = "import fifopool; pool = fifopool.Pool(limit=4)"
TRUE = "/bin/true"
OWN_PIPE = "d=$(mktemp -u); mkfifo $d; exec 9<>$d; rm $d; printf '\\n\\n\\n\\n' >&9"


def classic_loop(jobs, opening=OWN_PIPE):
    return shell(f"{opening}; for ((i=0; i<{jobs}; i++)); do read -u 9; {{ {TRUE}; echo >&9; }} & done; wait")


def spawn_loop(jobs, limit=4, options="", inline=False):
    loop = f"for ((i=0; i<{jobs}; i++)); do fifopool_spawn {options} {TRUE}; done"
    return shell(f"{HELPER} fifopool_open -j {limit}; {loop}; fifopool_wait", inline=inline)


def ticket_loop(jobs):
    """The least that any client of the keeper can do with two forks: no function, check, pid, signal or status."""
    wrapper = f'{{ exec {TRUE} & wait $!; echo "exit $t" >&$out; }} &'
    turn = f'{{ echo "ask $t" >&$out; read -ru252 _; {wrapper} }} 252<"$_fifopool_folder/$t"'
    loop = f"for ((i=0; i<{jobs}; i++)); do read -rN24 -u$_fifopool_stock t; {turn}; ((i % 8)) || jobs; done; wait"
    return shell(f"{HELPER} fifopool_open -j 4; out=$_fifopool_requests; {loop}")


def promising_loop(jobs, inline=False):
    """The same as one function, with the least that the promises add: the job's pid, its hold, and its status."""
    job = 'echo "pid $t pid=$BASHPID" >&$out; export FIFOPOOL_HOLDS=$t; exec "$@"'
    wrapper = f'{{ {{ {job}; }} & wait $! && echo >&$_fifopool_tally; echo "exit $t" >&$out; }} &'
    turn = f'{{ echo "ask $t" >&$out; read -ru252 _; {wrapper} }} 252<"$_fifopool_folder/$t"'
    spawn = f"spawn() {{ read -rN24 -u$_fifopool_stock t; {turn}; ((i % 8)) || jobs; }}"
    loop = f"for ((i=0; i<{jobs}; i++)); do spawn {TRUE}; done; wait"
    return shell(f"{HELPER} fifopool_open -j 4; out=$_fifopool_requests; {spawn}; {loop}", inline=inline)


def bash_race(jobs):
    wait_n = f"for ((i=0; i<{jobs}; i++)); do ((i < 4)) || wait -n; {TRUE} & done; wait"
    return {
        "fifopool_spawn": spawn_loop(jobs),
        "the same under bash -c": spawn_loop(jobs, inline=True),
        "the same with a slot": spawn_loop(jobs, options="--slot-var S"),
        "classic loop": classic_loop(jobs),
        "wait -n loop": shell(wait_n),
        "floor: a bare ticket loop": ticket_loop(jobs),
        "floor: with pid and status": promising_loop(jobs),
        "that floor under bash -c": promising_loop(jobs, inline=True),
    }


def pool_run(command):
    return python(POOL, f"assert not any(job.returncode for job in pool.run([{command!r}] * 2000))")


def repeated(command, times=40):
    return shell(f"for ((i=0; i<{times}; i++)); do {command} || exit; done", per=times)


def held_briefly(setup, manager, times):
    return python(setup, f"for _ in range({times}):\n    with {manager}: pass", per=times)


def recovery(holder, wait):
    """From `kill -9` of a holder's process group until a waiter that was already waiting goes on."""
    return printed(f"""
import fifopool, os, statistics, subprocess, threading, time
pool = fifopool.Pool("recovery", 1); lock = os.environ["FIFOPOOL_DIR"] + ".lock"; times = []
for n in range(10):
    holder = subprocess.Popen({holder} + ["sh", "-c", "echo; sleep 60"], stdout=-1, start_new_session=True)
    holder.stdout.readline(); killed = []
    threading.Timer(0.2 + n * 0.0037, lambda: (killed.append(time.perf_counter()), os.killpg(holder.pid, 9))).start()
    {wait}
    times.append(time.perf_counter() - killed[0]); holder.wait()
print(statistics.median(times))""")


PIPE = "r, w = os.pipe(); os.write(w, b'x')"
LOCK = "os.environ['FIFOPOOL_DIR'] + '.lock'"
MP = "import multiprocessing; mp = multiprocessing.get_context('fork')\n"
BARE_FORK = """
for n in range(1000):
    if n >= 4: os.wait()
    if not os.fork(): os._exit(0)
for n in range(4): os.wait()"""
TOKEN_FORK = """
tokens, back = os.pipe(); os.write(back, b"xxxx"); results, out = os.pipe(); inbox = open(results, "rb")
for n in range(1000):
    os.read(tokens, 1)
    if not os.fork(): os.write(out, pickle.dumps(echo(n))); os.write(back, b"x"); os._exit(0)
    if n >= 4: os.wait(); pickle.load(inbox)
for n in range(4): os.wait(); pickle.load(inbox)"""
COMMANDPOOL = f"""
import commandpool
commandpool.ConcurrentCommandRunner([{TRUE!r}] * 2000, concurrency=4, sleep_seconds=0.001).run()"""

RACES = {
    "commands": (
        "2,000 x /bin/true, limit 4",
        {
            "fifopool map": shell(f"seq 2000 | fifopool map -j4 {TRUE}"),
            "Pool.run": pool_run([TRUE, "1"]),  # all pass one argument, which makes `true` load the locale
            "parallel": shell(f"seq 2000 | parallel -j4 {TRUE}"),
            "xargs -P": shell(f"seq 2000 | xargs -P4 -n1 {TRUE}"),
            "C posix_spawn loop": shell(f'"$FIFOPOOL_DIR.spawn_loop" 2000 4 {TRUE} 1'),
        },
    ),
    "lines": (
        "the same as command lines",
        {
            "fifopool map": shell(f"yes {TRUE} | head -2000 | fifopool map -j4"),
            "Pool.run": pool_run(TRUE),
            "xargs sh -c": shell(f"yes {TRUE} | head -2000 | xargs -P4 -d'\\n' -n1 sh -c"),
            "commandpool": python("", COMMANDPOOL),
        },
    ),
    "scripts": (
        "command lines that need a shell",
        {
            "fifopool map": shell(f"yes '{TRUE} >&2' | head -2000 | fifopool map -j4"),
            "xargs bash -c": shell(f"yes '{TRUE} >&2' | head -2000 | xargs -P4 -d'\\n' -n1 bash -c"),
            "xargs sh -c": shell(f"yes '{TRUE} >&2' | head -2000 | xargs -P4 -d'\\n' -n1 sh -c"),
        },
    ),
    "spawn": ("2,000 jobs from bash", bash_race(2000)),
    "spawn-long": ("10,000 jobs from bash", bash_race(10000)),
    "run": (
        "one command under a shared limit",
        {
            "fifopool run": repeated("fifopool run -p one -j4 -- true"),
            "sem": repeated("sem --id fifopool-bench -j4 --fg true", 10),
            "bare Python start": repeated("python -c pass"),
            "flock": repeated('flock "$FIFOPOOL_DIR.lock" true'),
        },
    ),
    "acquire": (
        "acquire and release",
        {
            "Pool.acquire": held_briefly(POOL, "pool.acquire()", 300000),
            "bare pipe": python(PIPE, "for _ in range(300000): os.write(w, os.read(r, 1))", per=300000),
            "filelock": held_briefly(f"import filelock; lock = filelock.FileLock({LOCK})", "lock", 5000),
            "multiprocessing.Semaphore": held_briefly(MP + "lock = mp.Semaphore(4)", "lock", 300000),
        },
    ),
    "fork": (
        "a forked call",
        {
            "Pool.fork": python(POOL, "[w.result() for w in [pool.fork(echo, n) for n in range(1000)]]", per=1000),
            "Pool(maxtasksperchild=1)": python(
                MP, "with mp.Pool(4, maxtasksperchild=1) as p: p.map(echo, range(1000), 1)", per=1000
            ),
            "bare fork loop": python("", BARE_FORK, per=1000),
            "with a token and a result": python("import pickle", TOKEN_FORK, per=1000),
        },
    ),
    "recovery": (
        "token back after kill -9 of a group",
        {
            "fifopool": recovery('["fifopool", "run", "-p", "recovery"]', "pool.acquire().release()"),
            "fifopool, classic holder": recovery(
                """["bash", "-c", 'exec 9<>"$0"; read -u 9; "$@"', pool.path]""", "pool.acquire().release()"
            ),
            "flock polled every 20 ms": recovery(
                '["flock", lock]', 'os.system(f"until flock -n {lock} true; do sleep 0.02; done")'
            ),
        },
    ),
    "classic": (
        "a classic script, 2,000 jobs",
        {
            "on a managed pool": classic_loop(2000, 'exec 9<>"$(fifopool path -j4 classic)"'),
            "on its own pipe": classic_loop(2000),
        },
    ),
}
