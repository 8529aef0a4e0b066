# shellcheck shell=bash
# fifopool's helper for bash 4.4 and later:   source "$(fifopool shell-path)"
#
# docs/bash.md is the manual, and docs/protocol.md explains the notes that are written here.
# A plain job needs only builtins. Weights, slots and loans are left to Python.
#
# Three fixed descriptors are set for the length of one command, so that bash closes them even when
# Ctrl-C cuts a function short: 252 is the job's record; 253 is the "busy" pipe, whose last close
# ends fifopool_wait; 254 is the pool's pipe, while `read` waits on it.
#
# No call on the way to a job stands in an `if` or before `||`, which would turn errexit off in the job.

_fifopool_source=${BASH_SOURCE[0]}
[[ $_fifopool_source == /* ]] || _fifopool_source=$PWD/$_fifopool_source

# fifopool_open [-j LIMIT] [NAME]
fifopool_open() {
    local self=$BASHPID answer pipe record writer
    _fifopool_find_python
    answer=$(_fifopool_python open "$self" "$@") || return 125
    fifopool_close
    {
        IFS= read -r _fifopool_interpreter && IFS= read -r _fifopool_life && IFS= read -r pipe
        IFS= read -r record && IFS= read -r _fifopool_nested && IFS= read -r _fifopool_name
    } <<<"$answer"
    _fifopool_shell=$$ _fifopool_owner=$self _fifopool_session=$_fifopool_life/shells/$record
    _fifopool_address=$_fifopool_life/classic/pipe _fifopool_held=() _fifopool_outer=()
    if ! { exec {_fifopool_member}>>"$_fifopool_life/holds/$record" {writer}<>"$pipe"; } || ! _fifopool_attach; then
        _fifopool_life=
        _fifopool_error "cannot join the pool: it was removed, or descriptors have run out" || return
    elif [[ $pipe == "$_fifopool_life/pipe" ]]; then
        # With no writer of ours, a read ends if the keeper and its standby both die, and we can start them.
        exec {_fifopool_pipe}<"/dev/fd/$writer" {writer}>&-
    else
        _fifopool_pipe=$writer _fifopool_name=${_fifopool_name:-/proc/$self/fd/$writer}
        _fifopool_address=$_fifopool_name
    fi
}

# fifopool_spawn [--weight N] [--slot-var VAR] CMD...
fifopool_spawn() {
    local - _fifopool_flags=$- _fifopool_status=125
    set +e
    if { [[ ${_fifopool_busy-} ]] || _fifopool_attach; } && printf s >&"$_fifopool_tally"; then
        _fifopool_with_token _fifopool_background "$@" 253>>"/dev/fd/$_fifopool_busy"
    else
        _fifopool_unsuccessful=$((${_fifopool_unsuccessful-0} + 1))
    fi
    return "$_fifopool_status"
}

# fifopool_run [--weight N] [--slot-var VAR] CMD...
fifopool_run() {
    local - _fifopool_flags=$- _fifopool_status=125
    set +e
    _fifopool_with_token _fifopool_foreground "$@"
    return "$_fifopool_status"
}

# fifopool_acquire [--weight N] [--slot-var VAR]
fifopool_acquire() {
    local _fifopool_status=125
    _fifopool_with_token _fifopool_keep "$@" fifopool_acquire || true
    return "$_fifopool_status"
}

fifopool_release() {
    local pid fd _fifopool_id _fifopool_ask
    if [[ ${_fifopool_shell-} != "$$" ]] || ((${#_fifopool_held[@]} == 0)); then
        _fifopool_error "cannot release: this shell holds no token" || return
    fi
    IFS=' ' read -r pid fd _fifopool_id _fifopool_ask <<<"${_fifopool_held[-1]}"
    if [[ $pid == "$BASHPID" ]]; then # a subshell never releases its parent's token
        _fifopool_give_back 252>&"$fd"
        _fifopool_hand_over
    fi
    exec {fd}>&-
    FIFOPOOL=${_fifopool_outer[-2]} FIFOPOOL_HOLDS=${_fifopool_outer[-1]}
    [[ $FIFOPOOL ]] || unset FIFOPOOL
    [[ $FIFOPOOL_HOLDS ]] || unset FIFOPOOL_HOLDS
    unset '_fifopool_held[-1]' '_fifopool_outer[-1]' '_fifopool_outer[-1]'
}

fifopool_wait() {
    local failed
    if [[ ! ${_fifopool_busy-} && ! ${_fifopool_unsuccessful-} ]]; then
        # Inside a job, only a first spawn makes the session, and that may have been in a subshell.
        if [[ ${_fifopool_life-} && ! -e $_fifopool_session.busy ]]; then return 0; fi
        _fifopool_attach || return
    fi
    if [[ ${_fifopool_busy-} ]]; then
        while TMOUT='' read -r -u "$_fifopool_busy" _ || (($? > 128)); do :; done
        _fifopool_count
        _fifopool_reap
    fi
    failed=$_fifopool_unsuccessful
    unset _fifopool_unsuccessful
    return $((failed > 101 ? 101 : failed))
}

fifopool_close() {
    if [[ ${_fifopool_shell-} == "$$" && $_fifopool_life ]]; then
        while ((${#_fifopool_held[@]})); do fifopool_release; done
        if [[ ${_fifopool_member-} && $_fifopool_owner == "$BASHPID" ]]; then printf D >&"$_fifopool_member"; fi
        _fifopool_drop _fifopool_member _fifopool_pipe
    fi
    if [[ ${_fifopool_shell-} != "$$" ]]; then
        _fifopool_busy='' _fifopool_member='' _fifopool_pipe=''
    elif [[ ${_fifopool_busy-} ]]; then
        # Jobs that still run or have failed remain for fifopool_wait to report.
        if [[ $_fifopool_owner == "$BASHPID" ]]; then _fifopool_count; else _fifopool_unsuccessful=0; fi
        if ((_fifopool_unsuccessful == 0)); then _fifopool_drop _fifopool_busy _fifopool_tally _fifopool_tallied; fi
    fi
    _fifopool_life=
}

_fifopool_error() {
    printf 'fifopool: %s\n' "$1" >&2
    return 125
}

# The package needs only the standard library, so any Python will do. Prefer the one it was installed for.
_fifopool_find_python() {
    local top=${_fifopool_source%/*}/.. python
    _fifopool_main=$top/__main__.py
    [[ -e $_fifopool_main ]] || _fifopool_main=$top/fifopool/__main__.py
    python=${top%/site-packages/*}
    for python in "${FIFOPOOL_PYTHON-}" "${python%/lib*/*}/bin/${python##*/}" "$top/.venv/bin/python3" python3; do
        if [[ -f $python && -x $python ]]; then break; fi
    done
    _fifopool_interpreter=$python
}

_fifopool_python() {
    FIFOPOOL=${_fifopool_outer[0]-${FIFOPOOL-}} FIFOPOOL_HOLDS=${_fifopool_outer[1]-${FIFOPOOL_HOLDS-}} \
        exec "$_fifopool_interpreter" -IS "$_fifopool_main" _shell "$@" </dev/null
}

_fifopool_drop() {
    local name fd
    for name; do
        fd=${!name-}
        [[ ! $fd ]] || exec {fd}>&-
        printf -v "$name" ''
    done
}

_fifopool_is_open() {
    [[ ${_fifopool_life-} ]] || _fifopool_error "no pool is open: call fifopool_open first, and check its status"
}

# A session is what fifopool_wait covers. Its tally gets an "s" for each spawn and a newline for each
# success, so a job that is killed, or never starts, counts as failed without having to say so.
_fifopool_attach() {
    local writer
    [[ ! ${_fifopool_busy-} ]] || return 0
    _fifopool_is_open || return
    if [[ ! -e $_fifopool_session.busy ]]; then
        (_fifopool_python session $$ "$_fifopool_address" "${_fifopool_session##*/}") || return
    fi
    # shellcheck disable=SC2094 # one descriptor appends, and the other reads on from the last count
    exec {_fifopool_tally}>>"$_fifopool_session.tally" {_fifopool_tallied}<"$_fifopool_session.tally" \
        {writer}<>"$_fifopool_session.busy" || return
    exec {_fifopool_busy}<"/dev/fd/$writer" {writer}>&-
    _fifopool_pids=() _fifopool_reap_at=32
}

_fifopool_count() {
    local IFS='' lines all successes
    mapfile -u "$_fifopool_tallied" lines
    all=${lines[*]} successes=${#lines[@]}
    if [[ $all == *s ]]; then successes=$((successes - 1)); fi
    _fifopool_unsuccessful=$((${_fifopool_unsuccessful-0} + ${#all} - 2 * successes))
}

# Bash slows down with each finished job that it still lists. `wait PID` keeps working for these.
_fifopool_reap() {
    local pid running=()
    for pid in "${_fifopool_pids[@]}"; do
        if kill -0 "$pid"; then running+=("$pid"); else wait "$pid" || true; fi
    done 2>/dev/null
    _fifopool_pids=("${running[@]}") _fifopool_reap_at=$((2 * ${#running[@]} + 32))
}

# _fifopool_with_token ACTION [OPTIONS] CMD...   The outcome is left in _fifopool_status.
_fifopool_with_token() {
    local _fifopool_action=$1 _fifopool_id _fifopool_holds _fifopool_slots _fifopool_var='' _fifopool_weight=1
    local _fifopool_ask=${_fifopool_nested-} _fifopool_again=1
    shift
    while [[ ${1-} == -* ]]; do
        case $1 in
        --) shift && break ;;
        --weight=* | --slot-var=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" && continue ;;
        --weight) _fifopool_weight=${2-} ;;
        --slot-var) _fifopool_var=${2:- } ;;
        *) _fifopool_error "bad option ${1@Q}: the options are --weight N and --slot-var VAR" || return 0 ;;
        esac
        shift 2 || set --
        [[ $_fifopool_weight == 1 && ! $_fifopool_var ]] || _fifopool_ask=1
    done
    (($#)) || _fifopool_error "nothing to run: give a command or a function" || return 0
    [[ ${_fifopool_life-} ]] || _fifopool_is_open || return 0
    while [[ $_fifopool_again ]]; do
        [[ -d $_fifopool_life/holds ]] ||
            _fifopool_error "cannot use the pool: it was removed, or its folder was deleted: $_fifopool_life" || return 0
        _fifopool_again='' _fifopool_id=b$BASHPID-$SECONDS-$((_fifopool_serial = ${_fifopool_serial-0} + 1))
        if [[ -e $_fifopool_life/holds/$_fifopool_id ]]; then
            _fifopool_again=1
        else
            _fifopool_try "$@" 252>>"$_fifopool_life/holds/$_fifopool_id"
        fi
    done
}

_fifopool_try() {
    local _fifopool_text
    printf -v _fifopool_text '%.200s ' "${@:1:16}"
    if [[ $_fifopool_ask ]]; then
        _fifopool_note "${_fifopool_text% }" B && _fifopool_grant || return 0
    else
        _fifopool_note "${_fifopool_text% }" W || return 0
        # Never `read -t`: at the deadline it can lose the byte.
        if ! TMOUT='' IFS='' read -r -N1 -u 254 _fifopool_text 254<&"$_fifopool_pipe" || [[ $_fifopool_text != $'\n' ]]; then
            _fifopool_no_token
            return 0
        fi
        printf H >&252
        if [[ ! -e $_fifopool_life/open ]]; then # a shrink, or the pool has ended
            if [[ -e $_fifopool_life/state ]]; then printf L >&252; else _fifopool_give_back; fi
            _fifopool_again=1
            return 0
        fi
        _fifopool_holds=${_fifopool_life##*/},$_fifopool_id,1,$_fifopool_id${FIFOPOOL_HOLDS:+ $FIFOPOOL_HOLDS}
    fi
    "$_fifopool_action" "$@"
}

_fifopool_note() {
    printf '%.200s\0%s' "$1" "$2" >&252 2>/dev/null ||
        _fifopool_error "cannot note a token in $_fifopool_life/holds: the disk may be full"
}

# The pool has ended, or its keeper is gone, or someone wrote a stray byte.
_fifopool_no_token() {
    printf D >&252
    if [[ $_fifopool_text && -e $_fifopool_life/state ]] || (_fifopool_python check $$ "$_fifopool_address"); then
        _fifopool_again=1
    fi
}

# Python acquires, and lends what it got to our record.
_fifopool_grant() {
    local self=$BASHPID answer
    answer=$(_fifopool_python grant "$self" "$_fifopool_address" "$_fifopool_id" --weight "$_fifopool_weight" \
        ${_fifopool_var:+--slot-var "$_fifopool_var"} 253>&-) || return
    _fifopool_slots=${answer%%$'\n'*} _fifopool_holds=${answer#*$'\n'}
}

_fifopool_give_back() {
    printf R >&252 || return 0
    if [[ -L $_fifopool_life/loans/$_fifopool_id ]]; then # a child still has the token
        printf L >&252
    elif [[ ! $_fifopool_ask ]]; then
        echo 1<>"/dev/fd/$_fifopool_pipe" && printf D >&252
        return 0
    else
        printf D >&252
    fi
    : >>/dev/fd/252 # wakes the keeper, which has the rest to do
}

# A shell that read again at once would take back the token that a waiter was just woken for.
_fifopool_hand_over() {
    if [[ ! $_fifopool_ask ]] && read -r -t 0 -u "$_fifopool_pipe"; then (:); fi
}

_fifopool_keep() {
    local fd
    exec {fd}>&252 || return 0
    _fifopool_held+=("$BASHPID $fd $_fifopool_id $_fifopool_ask")
    _fifopool_outer+=("${FIFOPOOL-}" "${FIFOPOOL_HOLDS-}")
    export FIFOPOOL=$_fifopool_name FIFOPOOL_HOLDS=$_fifopool_holds ${_fifopool_var:+"$_fifopool_var=$_fifopool_slots"}
    _fifopool_status=0
}

_fifopool_foreground() {
    (_fifopool_job "$@")
    _fifopool_status=$?
    _fifopool_give_back
    _fifopool_hand_over
}

_fifopool_background() {
    _fifopool_wrap "$@" </dev/null &
    _fifopool_pids+=($!) _fifopool_status=0
    ((${#_fifopool_pids[@]} < _fifopool_reap_at)) || _fifopool_reap
}

# The job has a process of its own, or its `exit`, `exec` or EXIT trap would skip the release.
_fifopool_wrap() {
    local _fifopool_pid='' _fifopool_signal='' _fifopool_woken=1
    trap '_fifopool_signal=INT _fifopool_woken=1' INT
    trap '_fifopool_signal=TERM _fifopool_woken=1; kill "$_fifopool_pid" 2>/dev/null' TERM HUP
    {
        trap - INT QUIT # a background job would ignore Ctrl-C
        _fifopool_job "$@"
    } &
    _fifopool_pid=$!
    [[ ! $_fifopool_signal ]] || kill "$!"
    while [[ $_fifopool_woken ]]; do
        _fifopool_woken='' _fifopool_status=0
        wait "$!" 2>/dev/null || _fifopool_status=$?
    done
    # After a signal the launcher may be dying too, and would read the token and lose it. The keeper waits for that.
    [[ $_fifopool_signal ]] || _fifopool_give_back
    ((_fifopool_status)) || echo >&"$_fifopool_tally"
    return "$_fifopool_status"
}

_fifopool_job() {
    printf %s "$BASHPID" >&252 || exit 125
    export FIFOPOOL=$_fifopool_name FIFOPOOL_HOLDS=$_fifopool_holds ${_fifopool_var:+"$_fifopool_var=$_fifopool_slots"}
    exec 253>&-
    _fifopool_drop _fifopool_member _fifopool_pipe _fifopool_busy _fifopool_tally _fifopool_tallied
    local _fifopool_fd
    for _fifopool_fd in "${_fifopool_held[@]#* }"; do
        _fifopool_fd=${_fifopool_fd%% *}
        exec {_fifopool_fd}>&-
    done
    # A program takes this process's place, so that the pid just noted is the job's own.
    if ! declare -F -- "$1" >/dev/null && { [[ $1 == */* ]] || { hash -- "$1" 2>/dev/null && [[ ${BASH_CMDS[$1]-} ]]; }; }; then
        exec -- "$@"
    fi
    _fifopool_nested=1 _fifopool_owner=$BASHPID _fifopool_session=$_fifopool_life/shells/$_fifopool_id
    _fifopool_held=() _fifopool_outer=()
    unset _fifopool_unsuccessful
    [[ $_fifopool_flags != *e* ]] || set -e
    "$@"
}
