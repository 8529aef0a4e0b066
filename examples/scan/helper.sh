#!/usr/bin/env bash
# The scan with the bash helper:   helper.sh LIMIT < urls.txt
# shellcheck source=examples/scan/check.sh
source "$(dirname "$0")/check.sh"
# shellcheck source=shell/fifopool.sh
source "$(fifopool shell-path)"

fifopool_open -j "${1:-20}" scan || exit
while IFS=$' \t\r' read -r url || [[ $url ]]; do
    [[ $url ]] || continue
    fifopool_spawn check "${url#$'\xef\xbb\xbf'}"
done
fifopool_wait
