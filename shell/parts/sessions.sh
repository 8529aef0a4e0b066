# shellcheck shell=bash disable=SC2034,SC2154 # the parts of fifopool.sh share their variables
# Sessions: the jobs that fifopool_wait covers.
#
# A session's tally gets a line with 1 for each spawn, and one with -1 for each success. So a job that is
# killed counts as failed without having to say so. A line's tag has the pids of the subshells that the job
# was spawned in, and each of those can wait for it too.

_fifopool_attach() {
    local writer
    [[ ! ${_fifopool_attached-} ]] || return 0
    [[ $_fifopool_life && -e $_fifopool_life/state ]] || _fifopool_gone || return
    if [[ ! -e $_fifopool_session.busy ]]; then
        (_fifopool_python session $$ "$_fifopool_address" "${_fifopool_session##*/}") || return
    fi
    # shellcheck disable=SC2094 # one descriptor appends, and the other reads on from the last count
    exec {_fifopool_tally}>>"$_fifopool_session.tally" {_fifopool_tallied}<"$_fifopool_session.tally" \
        {writer}<>"$_fifopool_session.busy" || return
    exec {_fifopool_busy}<"/dev/fd/$writer" {writer}>&-
    _fifopool_attached=1 _fifopool_pids='' _fifopool_until_reap=1
    declare -gA _fifopool_balances=()
}

_fifopool_detach() {
    _fifopool_drop _fifopool_busy _fifopool_tally _fifopool_tallied
    _fifopool_attached='' _fifopool_spawner=''
}

# Before a shell's first spawn.
_fifopool_enlist() {
    local pid=$BASHPID stat
    _fifopool_attach || return
    _fifopool_spawner=$pid _fifopool_tag=/
    while ((pid > 1 && pid != _fifopool_owner)) && IFS= read -r stat 2>/dev/null <"/proc/$pid/stat"; do
        _fifopool_tag+=$pid/ stat=${stat##*) ? } pid=${stat%% *}
    done
}

_fifopool_never_ran() {
    if [[ ${_fifopool_spawner-} != "$BASHPID" ]] || ! echo "1 $_fifopool_tag" >&"$_fifopool_tally"; then
        _fifopool_unrecorded=$((${_fifopool_unrecorded-0} + 1))
    fi
    return 125
}

# _fifopool_count FD ARRAY [PID]: adds to `failed` the jobs with no success, of all shells or of those under PID.
_fifopool_count() {
    local -n _fifopool_sums=$2
    local change tag
    while IFS=' ' read -r -u "$1" change tag; do
        if [[ $tag == */${3:+$3/}* ]]; then _fifopool_sums["$tag"]=$((${_fifopool_sums[$tag]-0} + change)); fi
    done
    for change in "${_fifopool_sums[@]}"; do failed=$((failed + (change > 0 ? change : 0))); done
}

# Adds to `failed` the failures that this shell has not reported yet.
_fifopool_collect() {
    local tag
    local -A _fifopool_own=()
    if [[ $_fifopool_owner == "$BASHPID" ]]; then
        _fifopool_count "$_fifopool_tallied" _fifopool_balances
        _fifopool_balances=()
    else
        _fifopool_count 254 _fifopool_own "$BASHPID" 254<"/dev/fd/$_fifopool_tallied"
        for tag in "${!_fifopool_own[@]}"; do echo "$((0 - ${_fifopool_own[$tag]})) $tag"; done >&"$_fifopool_tally"
    fi
}
