#!/usr/bin/env bash
# check URL: print the URL's HTTP status, or 000 and fail if there is no answer. Source this file, or run it.

check() {
    local url=$1 status=000 rest host server
    if [[ $url =~ ^http://([A-Za-z0-9.-]+)(:([0-9]+))?(/[^[:space:]#]*)?$ ]]; then # bash can do plain HTTP by itself
        host=${BASH_REMATCH[1]} rest=${BASH_REMATCH[4]:-/}
        if { exec {server}<>"/dev/tcp/$host/${BASH_REMATCH[3]:-80}"; } 2>/dev/null; then
            printf 'GET %s HTTP/1.0\r\nHost: %s\r\nUser-Agent: scan/%s\r\n\r\n' \
                "$rest" "$host${BASH_REMATCH[2]}" "$BASHPID" >&"$server"
            IFS=$' \r' read -r -t 30 -u "$server" _ status _ || status=000
            exec {server}>&-
        fi
    else
        status=$(curl -sg -m 30 -o /dev/null -w '%{http_code}' --proto =http,https --url "$url")
    fi
    [[ $status == [0-9][0-9][0-9] ]] || status=000
    printf '%s %s\n' "$status" "$url"
    [[ $status != 000 ]]
}

if [[ ${BASH_SOURCE[0]} == "$0" ]]; then check "$1"; fi
