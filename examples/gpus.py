"""The Python half of gpus.sh. It also runs alone."""

import os
import sys
import time

import fifopool


def experiment(pool: fifopool.Pool, seed: int) -> None:
    with pool.acquire() as token:  # in a worker, this is the worker's own token
        gpu = os.environ["CUDA_VISIBLE_DEVICES"] = str(token.slots[0])
        os.write(sys.stdout.fileno(), f"start python-{seed} on GPU {gpu}\n".encode())
        time.sleep(0.2)
        os.write(sys.stdout.fileno(), f"end python-{seed} on GPU {gpu}\n".encode())


with fifopool.Pool("example-gpus", 4) as pool:
    for seed in range(1, 5):
        pool.fork(experiment, pool, seed)
