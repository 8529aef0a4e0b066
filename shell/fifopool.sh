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
# The path to a job has few calls and no locals: bash copies a function's body at each call, and after
# a fork each page that it touches costs a fault. No job stands in a condition, which would turn errexit off.

case ${BASH_VERSION-} in
'' | [123].* | 4.[0123].*) echo 'fifopool: cannot load the helper: it needs bash 4.4 or later' >&2 && return 125 ;;
esac
_fifopool_source=${BASH_SOURCE[0]}
[[ $_fifopool_source == /* ]] || _fifopool_source=$PWD/$_fifopool_source
: "${_fifopool_life=}" "${_fifopool_serial=0}"

# fifopool_open [-j LIMIT] [NAME]
fifopool_open() {
    local self=$BASHPID answer pipe record writer
    _fifopool_find_python
    answer=$(_fifopool_python open "$self" "$@") || answer=
    fifopool_close
    [[ $answer ]] || return 125
    {
        IFS= read -r _fifopool_interpreter && IFS= read -r _fifopool_life && IFS= read -r pipe
        IFS= read -r record && IFS= read -r _fifopool_nested && IFS= read -r _fifopool_name
    } <<<"$answer"
    _fifopool_shell=$$ _fifopool_owner=$self _fifopool_session=$_fifopool_life/shells/$record
    _fifopool_life_id=${_fifopool_life##*/} _fifopool_address=$_fifopool_life/classic/pipe
    _fifopool_salt=${record#*-}- _fifopool_held=() _fifopool_outer=()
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
    if [[ ${_fifopool_spawner-} == "$BASHPID" && ${1--} != -* ]]; then
        _fifopool_ask=$_fifopool_nested _fifopool_var='' _fifopool_weight=1
    else
        { _fifopool_enlist && _fifopool_options "$@"; } || _fifopool_never_ran || return
        shift "$_fifopool_skip"
    fi
    while _fifopool_name_record; do
        if _fifopool_take; then
            if echo "1 $_fifopool_tag" >&"$_fifopool_tally"; then
                _fifopool_wrap "$@" </dev/null &
                _fifopool_pids+=" $!"
                ((_fifopool_serial % 64)) || _fifopool_reap
                return 0
            fi 253>>"/dev/fd/$_fifopool_busy"
        fi 252>>"$_fifopool_record"
        [[ $_fifopool_again ]] || break
    done
    _fifopool_never_ran
}

# fifopool_run [--weight N] [--slot-var VAR] CMD...
fifopool_run() {
    local - _fifopool_errexit=${-//[^e]/}
    set +e
    _fifopool_options "$@" || return
    shift "$_fifopool_skip"
    while _fifopool_name_record; do
        if _fifopool_take; then
            (
                [[ ! $_fifopool_errexit ]] || set -e
                _fifopool_job "$@"
            )
            _fifopool_status=$?
            _fifopool_give_back
            _fifopool_hand_over
            return "$_fifopool_status"
        fi 252>>"$_fifopool_record"
        [[ $_fifopool_again ]] || break
    done
    return 125
}

# fifopool_acquire [--weight N] [--slot-var VAR]
fifopool_acquire() {
    local fd
    _fifopool_options "$@" fifopool_acquire || return
    (($# == _fifopool_skip)) || _fifopool_error "fifopool_acquire takes no command: use fifopool_run" || return
    while _fifopool_name_record; do
        if _fifopool_take && exec {fd}>&252; then
            _fifopool_held+=("$fd $BASHPID $_fifopool_id $_fifopool_ask")
            _fifopool_outer+=("${FIFOPOOL-}" "${FIFOPOOL_HOLDS-}")
            export FIFOPOOL=$_fifopool_name FIFOPOOL_HOLDS=$_fifopool_holds ${_fifopool_var:+"$_fifopool_var"}
            return 0
        fi 252>>"$_fifopool_record"
        [[ $_fifopool_again ]] || break
    done
    return 125
}

fifopool_release() {
    local fd pid
    if [[ ${_fifopool_shell-} != "$$" ]] || ((${#_fifopool_held[@]} == 0)); then
        _fifopool_error "cannot release: this shell holds no token" || return
    fi
    IFS=' ' read -r fd pid _fifopool_id _fifopool_ask <<<"${_fifopool_held[-1]}"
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
    if [[ ! ${_fifopool_attached-} && ! ${_fifopool_unrecorded-} ]]; then
        # Inside a job, only a first spawn makes the session, and that may have been in a subshell.
        if [[ $_fifopool_life && ! -e $_fifopool_session.busy && -e $_fifopool_life/state ]]; then return 0; fi
        _fifopool_attach || return
    fi
    failed=${_fifopool_unrecorded-0}
    if [[ ${_fifopool_attached-} ]]; then
        while TMOUT='' read -r -u "$_fifopool_busy" _ || (($? > 128)); do :; done
        _fifopool_collect
        _fifopool_reap
    fi
    unset _fifopool_unrecorded
    return $((failed > 101 ? 101 : failed))
}

fifopool_close() {
    local failed=0
    if [[ ${_fifopool_shell-} != "$$" ]]; then
        _fifopool_attached='' _fifopool_spawner='' _fifopool_life=''
        return 0
    fi
    while ((${#_fifopool_held[@]})); do fifopool_release; done
    if [[ $_fifopool_owner == "$BASHPID" ]]; then
        [[ ${_fifopool_member-254} == 254 ]] || printf D >&"$_fifopool_member"
        [[ ! $_fifopool_attached ]] || _fifopool_count "$_fifopool_tallied" _fifopool_balances
    fi
    _fifopool_drop _fifopool_member _fifopool_pipe
    ((failed)) || _fifopool_detach # jobs that still run or have failed remain for fifopool_wait to report
    _fifopool_life=
}

# ---- Holds

# Sets _fifopool_skip to the number of words that are options.
_fifopool_options() {
    _fifopool_ask=${_fifopool_nested-} _fifopool_var='' _fifopool_weight=1 _fifopool_skip=$#
    while [[ ${1-} == -* ]]; do
        case $1 in
        --) shift && break ;;
        --weight=*) _fifopool_weight=${1#*=} ;;
        --slot-var=*) _fifopool_var=${1#*=} ;;
        --weight) shift && _fifopool_weight=${1-} ;;
        --slot-var) shift && _fifopool_var=${1:- } ;;
        *) _fifopool_error "bad option ${1@Q}: the options are --weight N and --slot-var VAR" || return ;;
        esac
        shift || true
    done
    [[ $_fifopool_weight == 1 && ! $_fifopool_var ]] || _fifopool_ask=1
    _fifopool_skip=$((_fifopool_skip - $#))
    (($#)) || _fifopool_error "nothing to run: give a command or a function"
}

_fifopool_name_record() {
    _fifopool_again='' _fifopool_id=b$BASHPID-${_fifopool_salt-}$SECONDS-$((_fifopool_serial += 1))
    _fifopool_record=$_fifopool_life/holds/$_fifopool_id
    [[ $_fifopool_life && -d $_fifopool_life ]] || _fifopool_gone
}

# Gets a token for the record on 252. On failure, _fifopool_again says whether to try a new record.
_fifopool_take() {
    # Never `read -t`: at the deadline it can lose the byte.
    if [[ $_fifopool_ask ]] || ! printf W >&252; then
        _fifopool_grant
    elif TMOUT='' IFS='' read -r -N1 -u254 _fifopool_byte 254<&"$_fifopool_pipe" &&
        [[ $_fifopool_byte == $'\n' ]] && printf H >&252 && [[ -e $_fifopool_life/open ]]; then
        _fifopool_holds=$_fifopool_life_id,$_fifopool_id,1,$_fifopool_id${FIFOPOOL_HOLDS:+ $FIFOPOOL_HOLDS}
    else
        _fifopool_decline
    fi
}

# What was read may not be used: the pool is shrinking or has ended, its keeper is gone, or the byte is a stray.
_fifopool_decline() {
    if [[ $_fifopool_byte != $'\n' ]]; then
        printf D >&252
        [[ $_fifopool_byte && -e $_fifopool_life/state ]] || (_fifopool_python check $$ "$_fifopool_address") || return
    elif [[ -e $_fifopool_life/state ]]; then
        printf L >&252
    else
        _fifopool_give_back
    fi
    _fifopool_again=1
    return 1
}

# Python acquires, and lends what it got to our record.
_fifopool_grant() {
    local self=$BASHPID answer
    { [[ $_fifopool_ask ]] && printf B >&252; } ||
        _fifopool_error "cannot note a token in $_fifopool_life/holds: the job does not run" || return
    answer=$(_fifopool_python grant "$self" "$_fifopool_address" "$_fifopool_id" --weight "$_fifopool_weight" \
        ${_fifopool_var:+"--slot-var=$_fifopool_var"}) || return
    _fifopool_var=${_fifopool_var:+$_fifopool_var=${answer%%$'\n'*}} _fifopool_holds=${answer#*$'\n'}
}

_fifopool_give_back() {
    printf R >&252 || return 0
    if [[ $_fifopool_ask || -L $_fifopool_life/loans/$_fifopool_id ]]; then
        _fifopool_leave
    else
        echo 1<>"/dev/fd/$_fifopool_pipe" && printf D >&252
    fi
}

# The keeper does the rest, once no child has the token. Closing the record wakes it.
_fifopool_leave() {
    printf L >&252
    : >>/dev/fd/252
}

# A shell that read again at once would take back the token that a waiter was just woken for.
_fifopool_hand_over() {
    if [[ ! $_fifopool_ask ]] && read -r -t 0 -u "$_fifopool_pipe"; then (:); fi
}

# ---- Jobs

# The job has a process of its own, or its `exit`, `exec` or EXIT trap would skip the release.
_fifopool_wrap() {
    _fifopool_signal='' _fifopool_status=0
    trap _fifopool_signal=INT INT
    trap _fifopool_signal=TERM TERM HUP
    { _fifopool_job "$@"; } & # without the braces, bash 4.4 skips the job's EXIT trap
    [[ $_fifopool_signal ]] || wait $! 2>/dev/null || _fifopool_status=$?
    if [[ $_fifopool_signal ]]; then _fifopool_see_out; else _fifopool_give_back; fi
    ((_fifopool_status == 0)) || return "$_fifopool_status"
    echo "-1 $_fifopool_tag" >&"$_fifopool_tally"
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

# Bash slows down with each finished job that it still lists. `wait PID` keeps working for these.
_fifopool_reap() {
    local IFS=' ' pid pids=$_fifopool_pids
    _fifopool_pids=
    for pid in $pids; do
        if kill -0 "$pid"; then _fifopool_pids+=" $pid"; else wait "$pid" || true; fi
    done 2>/dev/null
}

# ---- Sessions: what fifopool_wait covers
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
    _fifopool_attached=1 _fifopool_pids=''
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

# ---- Plumbing

# Closes the descriptors that these variables name. 254 stands for none, and can be closed again.
_fifopool_drop() {
    local name fd
    for name; do
        fd=${!name-254}
        exec {fd}>&-
        printf -v "$name" 254
    done
}

_fifopool_error() {
    printf 'fifopool: %s\n' "$1" >&2
    return 125
}

_fifopool_gone() {
    [[ $_fifopool_life ]] || _fifopool_error "no pool is open: call fifopool_open first, and check its status" || return
    _fifopool_error "cannot use the pool: it was removed, or its folder ${_fifopool_life%/*} was deleted"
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

# For a subshell. Python must not see this shell's own fifopool_acquire as a job to borrow from.
_fifopool_python() {
    FIFOPOOL=${_fifopool_outer[0]-${FIFOPOOL-}} FIFOPOOL_HOLDS=${_fifopool_outer[1]-${FIFOPOOL_HOLDS-}} \
        exec "$_fifopool_interpreter" -IS "$_fifopool_main" _shell "$@" </dev/null
}
