# shellcheck shell=bash disable=SC2034,SC2154 # the parts of fifopool.sh share their variables
# The processes of a job: its wrapper, which outlives it to report its end, and the job itself.
# Each page that bash touches after a fork costs a fault, so this path has few commands and no locals.

# The job has a process of its own, or its `exit`, `exec` or EXIT trap would skip the report.
_fifopool_wrap() {
    _fifopool_signal='' _fifopool_status=0 _fifopool_child=''
    builtin trap _fifopool_pass_on TERM HUP
    builtin trap _fifopool_signal=INT INT # Ctrl-C reaches the job by itself
    # `builtin eval`, unlike plain `eval`, keeps errexit on even if our caller stands in a condition. It must
    # be outside the job's process: errexit inside an eval drops the job's locals before its EXIT trap runs.
    builtin eval '{ _fifopool_job "$@"; } &' # without the braces, bash 4.4 skips the job's EXIT trap
    _fifopool_child=$!
    [[ $_fifopool_signal != TERM ]] || _fifopool_pass_on
    command wait $! 2>&- || _fifopool_status=$? # in bash 4.4, no signal cuts a `builtin wait` short
    if [[ $_fifopool_status$_fifopool_signal$_fifopool_unseen == 0 ]]; then
        builtin echo "exit $_fifopool_ticket" >&"$_fifopool_requests"
    else
        _fifopool_report
        ((_fifopool_status == 0)) || return "$_fifopool_status"
    fi
    builtin echo "-1 $_fifopool_tag" >&"$_fifopool_tally"
}

# The trap does this itself, as a signal that comes just before `wait` would not end it.
_fifopool_pass_on() {
    _fifopool_signal=TERM
    [[ ! $_fifopool_child ]] || builtin kill "$_fifopool_child" 2>&- || :
}

_fifopool_job() {
    builtin printf -v _fifopool_text %.300s "$*"
    builtin printf 'pid %s pid=%s -- %s\n' "$_fifopool_ticket" "$BASHPID" "${_fifopool_text//$'\n'/ }" >&"$_fifopool_requests"
    _fifopool_export
    if [[ $1 == */* ]] || ! { declare -F -- "$1" || enable -- "$1"; } &>/dev/null; then
        # A program takes this process's place, so that the pid just sent is the job's own.
        # It gets no descriptor by which a daemon of its would keep the pool in being.
        exec -- "$@" 253>&- {_fifopool_presence}>&- {_fifopool_pipe}>&-
    fi
    _fifopool_enter_job
    "$@"
}

# A function that uses the pool borrows this token, and has a tally of its own.
_fifopool_enter_job() {
    builtin trap - INT QUIT # a background job would ignore Ctrl-C
    exec 253>&-
    _fifopool_detach
    _fifopool_lenders=$_fifopool_ticket,${_fifopool_lenders:0:200} _fifopool_default_priority=$_fifopool_priority
    _fifopool_owner=$BASHPID _fifopool_files=$_fifopool_scratch/$_fifopool_ticket
    _fifopool_held=() _fifopool_outer=() _fifopool_holding=0
    unset _fifopool_unrecorded
}

# Tells the keeper how the job ended. After a kill, it waits until all that the job started has ended too.
_fifopool_report() {
    local _fifopool_verb=exit
    [[ ! $_fifopool_signal ]] && ((_fifopool_status <= 128 || _fifopool_status > 192)) || _fifopool_verb=killed
    while [[ $_fifopool_signal ]]; do # a signal has cut the wrapper's wait short
        _fifopool_signal='' _fifopool_status=0
        command wait "$!" || _fifopool_status=$?
    done 2>/dev/null
    builtin echo "$_fifopool_verb $_fifopool_ticket status=$_fifopool_status" >&"$_fifopool_requests"
    [[ $_fifopool_unseen ]] || return 0
    if [[ $_fifopool_verb == killed ]]; then # the keeper cannot see our processes, so one of ours has to look
        (_fifopool_python _outlast "$_fifopool_ticket" 0 &>/dev/null 253>&- &)
    fi
    if [[ -e $_fifopool_scratch/$_fifopool_ticket.busy ]]; then
        command -p rm -f -- "$_fifopool_scratch/$_fifopool_ticket".{busy,tally} || :
    fi
}

# Each finished job that bash still lists makes every fork dearer. `wait PID` keeps working for those
# that are reaped here, except in POSIX mode.
_fifopool_reap() {
    local _fifopool_pid
    set -- "${_fifopool_pids[@]}"
    _fifopool_pids=()
    [[ ! -o posix ]] || set --
    for _fifopool_pid; do
        if builtin kill -0 "$_fifopool_pid"; then _fifopool_pids+=("$_fifopool_pid"); else builtin wait "$_fifopool_pid" || :; fi
    done 2>/dev/null
    _fifopool_until_reap=$((5 + ${#_fifopool_pids[@]})) # the more that still run, the less often
}
