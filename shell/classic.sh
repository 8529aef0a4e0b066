#!/usr/bin/env bash
# Run CMD once for each line of stdin, with the line as its last argument, a limited number at a time.
#
#   classic.sh LIMIT CMD...   make and fill a pipe of its own; Python jobs can join by Pool.from_fd(9)
#   classic.sh PIPE CMD...    join a pool:  classic.sh "$(fifopool path -j 4 db)" CMD...
#
# The status is the number of failed jobs, at most 101. This is the plain mkfifo technique, with no helper.
set -u

fail() {
    printf 'classic.sh: %s\n' "$1" >&2
    exit 125
}

(($# >= 2)) || fail 'usage: classic.sh LIMIT|PIPE CMD...'
if [[ $1 =~ ^[1-9][0-9]{0,4}$ ]] && (($1 <= 61441)); then
    folder=$(mktemp -d) || exit 125
    mkfifo "$folder/pipe" || exit 125
    exec 9<>"$folder/pipe"
    rm -r "$folder"
    for ((i = 0; i < $1; i++)); do echo >&9; done
elif [[ -p $1 ]]; then
    exec 9<>"$1" || exit 125
else
    fail "cannot use ${1@Q}: it is neither a limit from 1 to 61441 nor a named pipe"
fi
shift

# Each success adds a line to this file: a bare `wait` gives no statuses.
tally=$(mktemp) || exit 125
# shellcheck disable=SC2094 # one descriptor appends, and the other reads at the end
exec 8>>"$tally" 7<"$tally"
rm "$tally"

started=0
while IFS= read -r line || [[ $line ]]; do
    line=${line%$'\r'}
    if ((started == 0)); then
        [[ $line != $'\xff\xfe'* && $line != $'\xfe\xff'* ]] || fail 'cannot read the input: it is UTF-16; save it as UTF-8'
        line=${line#$'\xef\xbb\xbf'}
    fi
    [[ $line == *[![:space:]]* ]] || continue
    token=
    until [[ $token == *$'\n' ]]; do
        IFS= read -u 9 -r -N1 byte || fail 'cannot read a token'
        token+=$byte
        # A removed pool sends a stream of these, with no newline.
        [[ $token != *'!!!!!!!!' ]] || fail 'cannot go on: the pool was removed'
    done
    {
        trap - INT # a background job would ignore Ctrl-C
        ("$@" "$line") 7<&- 8>&- && echo >&8
        echo >&9
    } </dev/null &
    started=$((started + 1))
done
wait
mapfile -u 7 successes
failed=$((started - ${#successes[@]}))
exit $((failed > 101 ? 101 : failed))
