#!/usr/bin/env bash
# client.sh KIND POOL COUNT WEIGHT SLOT_VAR CMD...: as client.py, for the interfaces that bash reaches.
kind=$1 pool=$2 count=$3
options=() named=() flag=()
[[ $4 == 1 ]] || options+=(--weight "$4")
[[ $5 == - ]] || options+=(--slot-var "$5")
[[ $pool == - ]] || named=("$pool") flag=(-p "$pool")
shift 5
top=${BASH_SOURCE[0]%/*}/../..

case $kind in
run) exec fifopool run "${flag[@]}" "${options[@]}" -- "$@" 0 ;;
map) exec fifopool map "${flag[@]}" "${options[@]}" -- "$@" < <(seq 0 $((count - 1))) ;;
classic) exec bash "$top/shell/classic.sh" "$(fifopool path "$pool")" "$@" < <(seq 0 $((count - 1))) ;;
esac

# shellcheck source=shell/fifopool.sh
source "$top/shell/fifopool.sh"
fifopool_open "${named[@]}" || exit
status=0
for ((n = 0; n < count; n++)); do
    case $kind in
    spawn) fifopool_spawn "${options[@]}" "$@" "$n" || exit ;;
    foreground) fifopool_run "${options[@]}" "$@" "$n" || status=$? ;;
    lines)
        fifopool_acquire "${options[@]}" || exit
        "$@" "$n" || status=$?
        fifopool_release
        ;;
    esac
done
fifopool_wait && exit "$status"
