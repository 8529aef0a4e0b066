#!/usr/bin/env bash
# gpus.sh [POOL]: bash and Python experiments share a lab's GPUs. Only labels are handed out, so no GPU is needed.
#
# On a real server, root makes the pool once, and each member of the group then runs `gpus.sh gpus`:
#   sudo fifopool create --group lab --slots 2,3,5 gpus
# With no argument, this makes such a pool for your own group in a temporary folder, which needs no root.
# shellcheck source=shell/fifopool.sh
source "$(fifopool shell-path)"

pool=${1-gpus}
if (($# == 0)); then
    FIFOPOOL_DIR=$(mktemp -d) || exit
    export FIFOPOOL_DIR
    trap 'fifopool remove --force gpus; rm -rf "$FIFOPOOL_DIR"' EXIT
    fifopool create --group "$(id -g)" --slots 2,3,5 gpus || exit
fi

experiment() {
    echo "start bash-$1 on GPU $CUDA_VISIBLE_DEVICES"
    sleep 0.2
    echo "end bash-$1 on GPU $CUDA_VISIBLE_DEVICES"
}

fifopool_open "$pool" || exit
python3 "$(dirname "$0")/gpus.py" "$pool" &
python=$!
for seed in 1 2 3 4; do fifopool_spawn --slot-var CUDA_VISIBLE_DEVICES experiment "$seed"; done
fifopool_spawn --weight 2 --slot-var CUDA_VISIBLE_DEVICES experiment large
fifopool_wait && wait "$python"
