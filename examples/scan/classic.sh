#!/usr/bin/env bash
# The scan as a classic token-pipe script:   classic.sh LIMIT < urls.txt
# shellcheck source=examples/scan/check.sh
source "$(dirname "$0")/check.sh"

# This line replaces the usual mkfifo, fill and rm.
exec 9<>"$(fifopool path -j "${1:-20}" scan)" || exit

while IFS=$' \t\r' read -r url || [[ $url ]]; do
    [[ $url ]] || continue
    read -r _ <&9 || exit
    {
        check "${url#$'\xef\xbb\xbf'}"
        echo >&9
    } </dev/null &
done
wait
