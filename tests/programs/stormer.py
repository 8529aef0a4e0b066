"""stormer.py KIND POOL: run witness jobs inside Python until told to stop, so that a kill lands in the job itself."""

import asyncio
import itertools
import os
import sys

import witness

import fifopool

kind, pool = sys.argv[1], fifopool.Pool(sys.argv[2])
weights = itertools.cycle([1, 1, 1, 2])


def going():
    return not os.path.exists("stop")


async def coroutine():
    while going():
        async with pool.acquire_async(weight := next(weights)) as token:
            held = witness.enter(weight, token.slots)
            await asyncio.sleep(0.005)
            witness.leave(held)


async def coroutines():
    await asyncio.gather(coroutine(), coroutine(), coroutine())


if kind == "async":
    asyncio.run(coroutines())
elif kind in ("thread", "process"):
    with {"thread": fifopool.ThreadExecutor, "process": fifopool.ProcessExecutor}[kind](pool) as executor:
        while going():
            futures = [executor.schedule(witness.work, (w, 0.005), weight=w) for w in itertools.islice(weights, 4)]
            for future in futures + [executor.submit(witness.work, 1, 0) for _ in range(20)]:
                assert isinstance(future.exception(), (type(None), fifopool.WorkerDied)), future.exception()
while kind == "fork" and going():
    pool.fork(witness.work, 1, 0.01)
while going():
    with pool.acquire():
        witness.work(1, 0)
