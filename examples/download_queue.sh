#!/usr/bin/env bash
# A download queue:   download_queue.sh QUEUE     and then, at any time,     echo URL >> QUEUE
# Two downloads run at a time, into the present folder. After a crash, start it again: the log says what is done.
queue=${1:?usage: download_queue.sh QUEUE}
touch -- "$queue" || exit
exec fifopool map -p downloads -j 2 --retries 2 --joblog "$queue.log" --resume-failed \
    curl -fsS -O -w 'got %{filename_effective}\n' --url {} < <(exec tail -n +1 -f --pid=$$ -- "$queue")
