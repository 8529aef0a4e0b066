#!/usr/bin/env bash
# A download queue:   download_queue.sh QUEUE     and then, at any time,     echo URL >> QUEUE
# Two downloads run at a time, into the present folder. After a crash, start it again: the log says what is done.
queue=${1:?usage: download_queue.sh QUEUE}
touch -- "$queue" || exit
# shellcheck disable=SC2016 # "$1" is for the job to expand
exec fifopool map -p downloads -j 2 --retries 2 --joblog "$queue.log" --resume-failed \
    --shell 'curl -fsS -O --url "$1" && echo "got ${1##*/}"' < <(exec tail -n +1 -f --pid=$$ -- "$queue")
