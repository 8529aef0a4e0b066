# shellcheck shell=bash disable=SC2034,SC2154 # the parts of fifopool.sh share their variables
# The processes of a job: its wrapper, which outlives it to release its token, and the job itself.
# Each page that bash touches after a fork costs a fault, so this path has few commands and no locals.

# The job has a process of its own, or its `exit`, `exec` or EXIT trap would skip the release.
# `builtin eval`, unlike plain `eval`, keeps errexit on even if our caller stands in a condition. It must
# be outside that process: errexit inside an eval drops the job's locals before its EXIT trap runs.
_fifopool_wrap() {
    _fifopool_signal='' _fifopool_status=0
    trap _fifopool_signal=INT INT
    trap _fifopool_signal=TERM TERM HUP
    builtin eval '{ _fifopool_job "$@"; } &' # without the braces, bash 4.4 skips the job's EXIT trap
    [[ $_fifopool_signal ]] || wait $! 2>&- || _fifopool_status=$?
    if [[ $_fifopool_signal ]]; then _fifopool_see_out; else _fifopool_give_back; fi
    ((_fifopool_status)) || echo "-1 $_fifopool_tag" >&"$_fifopool_tally"
    [[ $_fifopool_ask || ! -s $_fifopool_life/jumped ]] || _fifopool_linger
    return "$_fifopool_status"
}

_fifopool_job() {
    printf %s "$BASHPID" >&252 || exit 125
    export FIFOPOOL=$_fifopool_name FIFOPOOL_HOLDS=$_fifopool_holds ${_fifopool_var:+"$_fifopool_var"}
    [[ ! ${_fifopool_held-} ]] || _fifopool_drop_held
    if [[ $1 == */* ]] || ! { declare -F -- "$1" || enable -- "$1"; } &>/dev/null; then
        # A program takes this process's place, so that the pid just noted is the job's own.
        exec -- "$@" 253>&- {_fifopool_member}>&- {_fifopool_pipe}>&- {_fifopool_busy}>&- \
            {_fifopool_tally}>&- {_fifopool_tallied}>&-
    fi
    _fifopool_enter_job "$@"
    "$@"
}

# A function that uses the pool is a nested client, with a session of its own.
_fifopool_enter_job() {
    local IFS=' '
    printf '\0%.200s\0' "$*" >&252 # for `fifopool status`, which would otherwise show the script's command
    trap - INT QUIT # a background job would ignore Ctrl-C
    exec 253>&-
    _fifopool_drop _fifopool_member _fifopool_pipe
    _fifopool_detach
    _fifopool_nested=1 _fifopool_owner=$BASHPID _fifopool_session=$_fifopool_life/shells/$_fifopool_id
    unset _fifopool_unrecorded
}

_fifopool_drop_held() {
    local fd
    for fd in "${_fifopool_held[@]%% *}"; do exec {fd}>&-; done
    _fifopool_held=() _fifopool_outer=()
}

# The wrapper was signalled: pass that on, and wait. Its launcher may be dying too, and would read
# the token and lose it, so the token is left for the keeper, which waits for such deaths.
_fifopool_see_out() {
    while [[ $_fifopool_signal ]]; do
        [[ $_fifopool_signal == INT ]] || kill "$!" || true # Ctrl-C reaches the job by itself
        _fifopool_signal='' _fifopool_status=0
        wait "$!" || _fifopool_status=$?
    done 2>/dev/null
}

# The wrapper's exit restarts its launcher's read, which can then beat a Python waiter to the token.
# Once a waiter has reported that, stay until the token is taken. If it is not, nobody waits any more.
_fifopool_linger() {
    local _fifopool_tries=40 # about 15 ms: the waiter may need the GIL first
    while ((_fifopool_tries--)); do
        [[ -s $_fifopool_life/jumped ]] && read -r -t 0 -u "$_fifopool_pipe" || return 0
        (:) # lets the waiter run
    done
    true 2>&- >|"$_fifopool_life/jumped" || true
}

# Each finished job that bash still lists makes every fork dearer. `wait PID` keeps working for those
# that are reaped here, except in POSIX mode.
_fifopool_reap() {
    local IFS=' ' pid pids=$_fifopool_pids
    _fifopool_pids=
    [[ ! -o posix ]] || pids=
    for pid in $pids; do
        if kill -0 "$pid"; then _fifopool_pids+=" $pid"; else wait "$pid" || true; fi
    done 2>/dev/null
    _fifopool_until_reap=$((5 + ${#_fifopool_pids} / 8)) # the more that still run, the less often
}
