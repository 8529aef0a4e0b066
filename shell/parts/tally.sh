# shellcheck shell=bash disable=SC2034,SC2154 # the parts of fifopool.sh share their variables
# The tally: the jobs that fifopool_wait covers.
#
# It gets a line with 1 for each spawn, and one with -1 for each success. So a job that is killed counts as
# failed without having to say so. A line's tag has the pids of the subshells that the job was spawned in, and
# each of those can wait for it too. A script's tally is in memory. A job that spawns has files, named for its ticket.

# _fifopool_open_tally FILE FIFO
_fifopool_open_tally() {
    [[ ! ${_fifopool_attached-} ]] || return 0
    # shellcheck disable=SC2094 # one descriptor appends, and the other reads on from the last count
    exec {_fifopool_tally}>>"$1" {_fifopool_tallied}<"$1" && _fifopool_open_reader _fifopool_busy "$2" || return
    _fifopool_attached=1 _fifopool_pids=() _fifopool_until_reap=1
    declare -gA _fifopool_balances=()
}

_fifopool_attach() {
    [[ ! ${_fifopool_attached-} ]] || return 0
    [[ $_fifopool_folder && -e $_fifopool_folder/state ]] || _fifopool_gone || return
    [[ -p $_fifopool_files.busy ]] || command -p mkfifo -m 600 -- "$_fifopool_files.busy" 2>/dev/null ||
        [[ -p $_fifopool_files.busy ]] || command mkfifo -m 600 -- "$_fifopool_files.busy" || return 125
    _fifopool_open_tally "$_fifopool_files.tally" "$_fifopool_files.busy" || return 125
}

_fifopool_detach() {
    _fifopool_drop _fifopool_busy _fifopool_tally _fifopool_tallied
    _fifopool_attached='' _fifopool_spawner=''
}

# Before a shell's first spawn.
_fifopool_enlist() {
    local _fifopool_pid=$BASHPID _fifopool_stat
    [[ ${_fifopool_spawner-} != "$BASHPID" ]] || return 0
    _fifopool_attach || return
    _fifopool_spawner=$_fifopool_pid _fifopool_tag=/
    while ((_fifopool_pid > 1 && _fifopool_pid != _fifopool_owner)); do
        _fifopool_tag+=$_fifopool_pid/
        IFS='' builtin read -r _fifopool_stat 2>/dev/null <"/proc/$_fifopool_pid/stat" || break
        _fifopool_stat=${_fifopool_stat##*) ? } _fifopool_pid=${_fifopool_stat%% *}
    done
}

# A `fifopool_spawn CMD &` may not have come to the tally yet.
_fifopool_await_spawners() {
    local _fifopool_line _fifopool_pid
    while IFS=' ' builtin read -r _ _fifopool_pid _fifopool_line; do
        [[ $_fifopool_line != *'  fifopool_spawn '* ]] || command wait "$_fifopool_pid" || :
    done 2>/dev/null <<<"$(builtin jobs -rl)" || :
}

# _fifopool_never_ran STATUS
_fifopool_never_ran() {
    if [[ ${_fifopool_spawner-} != "$BASHPID" ]] || ! builtin echo "1 $_fifopool_tag" >&"$_fifopool_tally"; then
        _fifopool_unrecorded=$((${_fifopool_unrecorded-0} + 1))
        # The job around this subshell cannot be told, as the disk is full, and must not go on to report success.
        if [[ $_fifopool_folder && $_fifopool_files && $_fifopool_owner != "$BASHPID" && -e $_fifopool_folder/state ]]; then
            builtin kill "$_fifopool_owner" || :
        fi
    fi
    return "$1"
}

# _fifopool_count FD ARRAY [PID]: adds to _fifopool_failed the jobs with no success, of all shells or those under PID.
_fifopool_count() {
    local -n _fifopool_sums=$2
    local _fifopool_change _fifopool_whose
    while IFS=' ' builtin read -r -u "$1" _fifopool_change _fifopool_whose; do
        if [[ $_fifopool_whose == */${3:+$3/}* ]]; then
            _fifopool_sums["$_fifopool_whose"]=$((${_fifopool_sums[$_fifopool_whose]-0} + _fifopool_change))
        fi
    done
    for _fifopool_change in "${_fifopool_sums[@]}"; do
        _fifopool_failed=$((_fifopool_failed + (_fifopool_change > 0 ? _fifopool_change : 0)))
    done
}

# Adds to _fifopool_failed the failures that this shell has not reported yet.
_fifopool_collect() {
    local _fifopool_whose
    local -A _fifopool_own=()
    if [[ $_fifopool_owner == "$BASHPID" ]]; then
        _fifopool_count "$_fifopool_tallied" _fifopool_balances
        _fifopool_balances=()
    else
        _fifopool_count 254 _fifopool_own "$BASHPID" 254<"/dev/fd/$_fifopool_tallied"
        for _fifopool_whose in "${!_fifopool_own[@]}"; do
            builtin echo "$((0 - ${_fifopool_own[$_fifopool_whose]})) $_fifopool_whose"
        done >&"$_fifopool_tally"
    fi
}
