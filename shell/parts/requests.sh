# shellcheck shell=bash disable=SC2034,SC2154,SC2162,SC2229 # the parts of fifopool.sh share their variables
# Asking the keeper for a token: take a ticket, write one line, and read the answer from the ticket.
# In a group's pool another user may run the keeper, so nothing that it says may reach (( )), an index or a write.

# Turns options into the fields of a request. Sets _fifopool_skip to the number of words that are options.
_fifopool_options() {
    local _fifopool_wait=none _fifopool_words=$#
    _fifopool_weight=1 _fifopool_var='' _fifopool_priority=${_fifopool_default_priority-10}
    _fifopool_read=-r _fifopool_optioned=1 _fifopool_failure=125
    [[ $_fifopool_folder ]] || _fifopool_gone || return
    while [[ ${1-} == -* ]]; do
        case $1 in
        --) shift && break ;;
        --weight=* | --slot-var=* | --priority=* | --wait=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" && continue ;;
        --weight) _fifopool_weight=${2-} ;;
        --slot-var) _fifopool_var=${2:- } ;;
        --priority) _fifopool_priority=${2-} ;;
        --wait) _fifopool_wait=${2-} ;;
        *) _fifopool_error "bad option ${1@Q}: the options are --weight, --slot-var, --priority and --wait" || return ;;
        esac
        shift 2 || shift
    done
    (($#)) || _fifopool_error "nothing to run: give a command or a function" || return
    _fifopool_skip=$((_fifopool_words - $#))
    _fifopool_fields="$_fifopool_identity in=$_fifopool_lenders holding=$_fifopool_holding priority=$_fifopool_priority"
    if ((_fifopool_skip)); then _fifopool_check_options; else _fifopool_optioned=''; fi
}

_fifopool_check_options() {
    case $_fifopool_weight in
    1) ;;
    all) _fifopool_weight=all _fifopool_fields+=' weight=0' ;;
    '' | 0* | *[!0-9]* | ??????*) _fifopool_error "bad weight ${_fifopool_weight@Q}: it must be a whole number from 1, or all" || return ;;
    *) _fifopool_fields+=" weight=$_fifopool_weight" ;;
    esac
    case ${_fifopool_priority#-} in
    '' | *[!0-9]* | ??????????*) _fifopool_error "bad priority ${_fifopool_priority@Q}: it must be a whole number" || return ;;
    esac
    case $_fifopool_var in
    '') ;;
    [0-9]* | *[![:ascii:]]* | *[![:alnum:]_]*) _fifopool_error "bad variable name ${_fifopool_var@Q}: use letters, digits and '_'" || return ;;
    *_VISIBLE_DEVICES) _fifopool_limit_devices ;&
    *) _fifopool_fields+=" var=${_fifopool_var:0:100}" ;;
    esac
    [[ $_fifopool_wait == none ]] || _fifopool_parse_wait
}

# Tells the keeper to which devices the user, and not fifopool, has limited the variable.
_fifopool_limit_devices() {
    local _fifopool_list=${!_fifopool_var-}
    if [[ -v $_fifopool_var && " ${FIFOPOOL_SLOT_VARS-} " != *" $_fifopool_var=$_fifopool_list "* ]]; then
        _fifopool_list=${_fifopool_list//[[:space:]]/}
        _fifopool_fields+=" visible=${_fifopool_list:0:200}"
    fi
}

# The keeper refuses the request when its time is up. Our own limit is only for a keeper that does not answer.
_fifopool_parse_wait() {
    local _fifopool_number=${_fifopool_wait%[smhd]} _fifopool_part=000
    case $_fifopool_number in
    '' | . | *[!0-9.]* | *.*.* | [0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9][0-9]*)
        _fifopool_error "bad value ${_fifopool_wait@Q} for --wait: it must be seconds, or a duration such as 90s, 30m, 2h or 1d" || return
        ;;
    *.*) _fifopool_part=${_fifopool_number#*.}000 ;;
    esac
    _fifopool_milliseconds=$((10#0${_fifopool_number%.*} * 1000 + 10#${_fifopool_part:0:3}))
    case $_fifopool_wait in
    *m) _fifopool_milliseconds=$((_fifopool_milliseconds * 60)) ;;
    *h) _fifopool_milliseconds=$((_fifopool_milliseconds * 3600)) ;;
    *d) _fifopool_milliseconds=$((_fifopool_milliseconds * 86400)) ;;
    esac
    builtin printf -v _fifopool_began '%(%s)T' -1
    _fifopool_fields+=" wait=$_fifopool_milliseconds"
    _fifopool_read=-rt$((_fifopool_milliseconds / 1000 + 2)).9
}

_fifopool_take_ticket() {
    until builtin read "$_fifopool_read" -N24 -u"$_fifopool_stock" _fifopool_ticket 2>&- &&
        _fifopool_path=$_fifopool_folder/$_fifopool_ticket _fifopool_answer=unopened &&
        [[ -p $_fifopool_path ]] && { [[ ! $_fifopool_no_writer ]] || _fifopool_is_safe; }; do
        _fifopool_await_keeper || return
    done
}

_fifopool_await_keeper() {
    { (($? > 128)) || _fifopool_check; } && _fifopool_in_time
}

# With no writer of ours, the ticket opens only while there is a keeper.
_fifopool_is_safe() {
    [[ $_fifopool_ticket != *[!0-9a-f-]* ]] && ! builtin read -t0 -u "$_fifopool_presence"
}

# Gets a grant for the ticket on 252.
_fifopool_ask() {
    exec 254>&-
    builtin printf '%s\n' "ask $_fifopool_ticket pid=$BASHPID $1 $_fifopool_fields -- $_fifopool_script" >&"$_fifopool_requests" || return
    IFS='' builtin read "$_fifopool_read" -u252 _fifopool_answer || _fifopool_answer=
    [[ $_fifopool_answer == + || $_fifopool_answer == +*. ]]
}

# After a request that has started no job.
_fifopool_may_retry() {
    (($? <= 128)) || return
    builtin echo "exit $_fifopool_ticket unused=1" 2>&- >&"$_fifopool_requests"
    case $_fifopool_answer in
    unopened) [[ ! -p $_fifopool_path ]] || _fifopool_error "cannot open a ticket: descriptors have run out, or \`ulimit -n\` was lowered" ;;
    + | +*.) return 1 ;;
    -*.)
        [[ $_fifopool_answer != -late\ * && $_fifopool_answer != -cancelled\ * ]] || _fifopool_failure=75 _fifopool_optioned=1
        _fifopool_answer=${_fifopool_answer#* } _fifopool_answer=${_fifopool_answer%.}
        _fifopool_error "${_fifopool_answer//[![:print:]]/?}"
        ;;
    *) _fifopool_in_time && { _fifopool_keeper_seems_well || _fifopool_check; } ;;
    esac
}

# The standby may be about to follow a keeper that has died. In a group's pool the next ticket would then never open.
_fifopool_keeper_seems_well() {
    [[ $_fifopool_answer || ! $_fifopool_no_writer ]] && ! builtin read -t0 -u "$_fifopool_presence"
}

# Before asking again: a new request gets only the time that is left.
_fifopool_in_time() {
    local _fifopool_now _fifopool_left
    [[ $_fifopool_read != -r ]] || return 0
    builtin printf -v _fifopool_now '%(%s)T' -1
    _fifopool_left=$((_fifopool_milliseconds - (_fifopool_now - _fifopool_began - 1) * 1000))
    if ((_fifopool_left < 0)); then
        _fifopool_failure=75
        _fifopool_error "no token came in time: the pool's keeper does not answer" || return
    fi
    _fifopool_fields+=" wait=$((_fifopool_left < _fifopool_milliseconds ? _fifopool_left : _fifopool_milliseconds))"
}

# The variables by which a job knows its pool, its hold and its slots.
_fifopool_export() {
    export FIFOPOOL=$_fifopool_reference \
        FIFOPOOL_HOLDS=$_fifopool_id,$_fifopool_ticket,$_fifopool_priority${FIFOPOOL_HOLDS:+ $FIFOPOOL_HOLDS}
    [[ ! $_fifopool_var ]] || _fifopool_export_slots
}

_fifopool_export_slots() {
    _fifopool_answer=${_fifopool_answer#* } _fifopool_answer=${_fifopool_answer%.}
    set -- "$_fifopool_var=${_fifopool_answer//$'\x1f'/,}"
    # Bash would evaluate a label that it assigned to a variable with the integer attribute.
    declare -g +i -- "$_fifopool_var" 2>&- || :
    [[ " ${FIFOPOOL_SLOT_VARS-} " == *" $1 "* ]] || export FIFOPOOL_SLOT_VARS="$1${FIFOPOOL_SLOT_VARS:+ $FIFOPOOL_SLOT_VARS}"
    export "${1?}"
}
