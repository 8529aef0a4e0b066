#!/usr/bin/env bash
# A batch in which one job fails. After the cause is mended, --resume-failed runs that job alone.
set -u
folder=$(mktemp -d) && cd "$folder" || exit
trap 'rm -r "$folder"' EXIT

printf '%s\n' january.csv february.csv march.csv >list
touch january.csv march.csv

batch() {
    # shellcheck disable=SC2016 # "$1" is for the job to expand
    fifopool map -k -a list --joblog batch.log --resume-failed --shell 'gzip -- "$1" && echo "packed $1"'
    echo "failed jobs: $?"
}
batch
touch february.csv
batch
cut -f 1,7,9 batch.log
