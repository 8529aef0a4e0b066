# shellcheck shell=bash
# fifopool's helper for bash 4.4 and later:   source "$(fifopool shell-path)"
# docs/bash.md is the manual.
#
# Three fixed descriptors are set for the length of one command, so that bash closes them even when
# Ctrl-C cuts a function short: 252 is the job's record; 253 is the "busy" pipe, whose last close
# ends fifopool_wait; 254 is the pool's pipe, while `read` waits on it.

case ${BASH_VERSION-} in
'' | [123].* | 4.[0123].*) echo 'fifopool: cannot load the helper: it needs bash 4.4 or later' >&2 && return 125 ;;
esac
_fifopool_source=${BASH_SOURCE[0]}
[[ $_fifopool_source == /* ]] || _fifopool_source=$PWD/$_fifopool_source
[[ ! -L $_fifopool_source ]] || _fifopool_source=$(readlink -f -- "$_fifopool_source")
: "${_fifopool_life=}" "${_fifopool_serial=0}"
# shellcheck source=shell/parts/holds.sh
source "${_fifopool_source%/*}/parts/holds.sh" || return 125
# shellcheck source=shell/parts/jobs.sh
source "${_fifopool_source%/*}/parts/jobs.sh" || return 125
# shellcheck source=shell/parts/sessions.sh
source "${_fifopool_source%/*}/parts/sessions.sh" || return 125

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
                ((--_fifopool_until_reap)) || _fifopool_reap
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
            # shellcheck disable=SC2016 # see _fifopool_wrap for the eval
            builtin eval '([[ ! $_fifopool_errexit ]] || set -e; _fifopool_job "$@")'
            _fifopool_status=$?
            _fifopool_give_back
            _fifopool_hand_over
            return "$_fifopool_status"
        fi 252>>"$_fifopool_record"
        [[ $_fifopool_again ]] || break
    done
    return $(($? > 128 ? $? : 125)) # Ctrl-Z breaks out of loops; the keeper then sees to the stopped job's token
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

# ---- Plumbing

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
    for python in "${python%/lib*/*}/bin/${python##*/}" "$top/.venv/bin/python3" python3; do
        if [[ -f $python && -x $python ]]; then break; fi
    done
    _fifopool_interpreter=${FIFOPOOL_PYTHON:-$python}
}

# For a subshell. Python must not see this shell's own fifopool_acquire as a job to borrow from.
_fifopool_python() {
    FIFOPOOL=${_fifopool_outer[0]-${FIFOPOOL-}} FIFOPOOL_HOLDS=${_fifopool_outer[1]-${FIFOPOOL_HOLDS-}} \
        exec "$_fifopool_interpreter" -IS "$_fifopool_main" _shell "$@" </dev/null
}
