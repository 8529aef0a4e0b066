"""gpus.py [POOL]: the Python half of gpus.sh. With no pool named, it makes a private one with three labels."""

import os
import sys
import time

import fifopool


def experiment(pool: fifopool.Pool, seed: int) -> None:
    with pool.acquire() as token:  # in a worker, this is the worker's own token
        gpu = os.environ["CUDA_VISIBLE_DEVICES"] = token.labels[0]
        os.write(sys.stdout.fileno(), f"start python-{seed} on GPU {gpu}\n".encode())
        time.sleep(0.2)
        os.write(sys.stdout.fileno(), f"end python-{seed} on GPU {gpu}\n".encode())


with fifopool.Pool(sys.argv[1]) if sys.argv[1:] else fifopool.Pool(slots=["2", "3", "5"]) as pool:
    for seed in range(1, 5):
        pool.fork(experiment, pool, seed)
