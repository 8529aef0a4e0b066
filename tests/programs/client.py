"""client.py KIND POOL COUNT WEIGHT SLOT_VAR CMD...: run CMD COUNT times through one Python interface.

Each run gets its number as a last argument. POOL and SLOT_VAR may be '-'. The status is 1 if any run failed.
"""

import asyncio
import os
import subprocess
import sys

import fifopool

kind, name, count, weight, slot_var, *command = sys.argv[1:]
weight, slot_var = int(weight), None if slot_var == "-" else slot_var
commands = ([*command, str(n)] for n in range(int(count)))
pool = fifopool.Pool(None if name == "-" else name)


def environment(token):
    slots = {slot_var: ",".join(map(str, token.slots))} if slot_var else {}
    return {**os.environ, **token.env, **slots}


def hold(argv):
    with pool.acquire(weight) as token:
        return subprocess.call(argv, env=environment(token))


def call(argv):
    return hold(argv) if slot_var or kind == "thread" else subprocess.call(argv)


async def hold_async(argv):
    async with pool.acquire_async(weight) as token:
        return await (await asyncio.create_subprocess_exec(*argv, env=environment(token))).wait()


async def gather():
    return await asyncio.gather(*map(hold_async, commands))


with pool:
    if kind == "acquire":
        statuses = [hold(argv) for argv in commands]
    elif kind == "async":
        statuses = asyncio.run(gather())
    elif kind == "fork":
        statuses = [worker.result() for worker in [pool.fork(call, argv) for argv in commands]]
    elif kind == "batch":
        statuses = [job.returncode for job in pool.run(commands, weight=weight, slot_var=slot_var)]
    else:
        with {"thread": fifopool.ThreadExecutor, "process": fifopool.ProcessExecutor}[kind](pool) as executor:
            statuses = [f.result() for f in [executor.schedule(call, [argv], weight=weight) for argv in commands]]
sys.exit(any(statuses))
