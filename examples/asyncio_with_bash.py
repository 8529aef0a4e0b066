"""Coroutines and a bash script share a limit of 3."""

import asyncio

import fifopool

SCRIPT = """
source "$(fifopool shell-path)"
query() { sleep 0.1; echo "bash query $1"; }
fifopool_open example-db
for n in {1..6}; do fifopool_spawn query "$n"; done
fifopool_wait
"""


async def query(pool: fifopool.Pool, n: int) -> None:
    async with pool.acquire_async():
        await asyncio.sleep(0.1)
        print(f"asyncio query {n}, with {len(pool.status().holders)} of 3 tokens in use", flush=True)


async def main() -> int:
    with fifopool.Pool("example-db", 3) as pool:
        script = await asyncio.create_subprocess_exec("bash", "-c", SCRIPT)
        await asyncio.gather(*(query(pool, n) for n in range(1, 7)))
        return await script.wait()


raise SystemExit(asyncio.run(main()))
