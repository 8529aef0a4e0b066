#!/usr/bin/env bash
# Bash and Python experiments share four GPUs. Only the numbers are handed out, so no GPU is needed.
# shellcheck source=shell/fifopool.sh
source "$(fifopool shell-path)"

experiment() {
    echo "start bash-$1 on GPU $CUDA_VISIBLE_DEVICES"
    sleep 0.2
    echo "end bash-$1 on GPU $CUDA_VISIBLE_DEVICES"
}

fifopool_open -j 4 example-gpus || exit
python3 "$(dirname "$0")/gpus.py" &
python=$!
for seed in 1 2 3 4; do fifopool_spawn --slot-var CUDA_VISIBLE_DEVICES experiment "$seed"; done
fifopool_spawn --weight 2 --slot-var CUDA_VISIBLE_DEVICES experiment large
fifopool_wait && wait "$python"
