#!/usr/bin/env bash
# The mailbox from a computer that has only bash 3.2 and curl 7.55.
#
#   tieline.sh send TEXT... | --file FILE  [--topic TOPIC] [--client-id ID]
#   tieline.sh wait ID [--minutes WHOLE_MINUTES]
#   tieline.sh replies [--after N]
#   tieline.sh health
#
# TIELINE_URL is the hub's address, and TIELINE_TOKEN_FILE the file that holds the token. DOTLINE_* work too.
set -euo pipefail
export LC_ALL=C

fail() {
    printf 'tieline.sh: %s\n' "$1" >&2
    exit "${2:-1}"
}

usage() {
    sed -n '2,9s/^# \{0,1\}//p' "$0" >&2
    exit 2
}

find_hub() {
    url=${TIELINE_URL:-${DOTLINE_URL:-http://127.0.0.1:8790}}
    url=${url%/}
    local remote='^https://([A-Za-z0-9.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]+)?$' here='^http://(127\.0\.0\.1|localhost|\[::1\])(:[0-9]+)?$'
    [[ $url =~ $remote || $url =~ $here ]] ||
        fail 'TIELINE_URL must be an https address with no path, or plain http to this machine'
}

read_token() {
    local old=${XDG_CONFIG_HOME:-${HOME:-}/.config}/dotline
    local home=${TIELINE_HOME:-${DOTLINE_HOME:-${XDG_DATA_HOME:-$HOME/.local/share}/tieline}}
    [ -e "$home/token" ] || [ -n "${TIELINE_HOME:-}${DOTLINE_HOME:-}" ] || [ ! -e "$old/token" ] || home=$old
    local file=${TIELINE_TOKEN_FILE:-${DOTLINE_TOKEN_FILE:-$home/token}} word='^[!-~]{16,}$'
    [ -r "$file" ] || fail "cannot read the token file $file; set TIELINE_TOKEN_FILE"
    token=$(tr -d ' \r\n' <"$file" | tr '\000' '\001')
    token=${token#$'\357\273\277'}
    [[ $token =~ $word ]] || fail "$file does not hold a token; it must be one word, saved as UTF-8"
}

# call SECONDS PATH [CURL_ARGUMENT...]: sets $status, which is 000 for no answer, and leaves the answer in $work/answer.
# The token goes in through a pipe from a builtin, so it is in no file and no process's arguments.
call() {
    local seconds=$1 path=$2
    shift 2
    : >"$work/answer"
    status=$({ [ -z "$token" ] || printf 'Authorization: Bearer %s\n' "$token"; } |
        curl --disable --silent --show-error --globoff --noproxy '*' --connect-timeout 15 --max-time "$seconds" \
            --header @- --output "$work/answer" --write-out '%{http_code}' "$@" "$url$path") || status=000
}

is_unanswered() {
    case $status in 000 | 429 | 5??) return 0 ;; *) return 1 ;; esac
}

# Prints the answer without the control characters that a terminal would act on.
show() {
    tr -d '\000-\010\013-\037\177' <"$work/answer" | sed $'s/\302[\200-\237]//g' | awk 1
}

require_success() {
    case $status in
        2??) ;;
        000) fail "no answer from $url; check the address, and that tieline is running" ;;
        *) fail "$url answered $status: $(show | head -c 300)" ;;
    esac
}

# Writes standard input as a JSON string. With "file", it drops a byte order mark, CRs before line ends and the last line ends.
json_string() {
    od -A n -v -t u1 | awk -v file="${1:-}" '
        { for (i = 1; i <= NF; i++) byte[++count] = $i + 0 }
        END {
            first = (file && byte[1] == 239 && byte[2] == 187 && byte[3] == 191) ? 4 : 1
            while (file && count >= first && (byte[count] == 10 || byte[count] == 13)) count--
            printf "\""
            for (i = first; i <= count; i++) {
                b = byte[i]
                if (file && b == 13 && byte[i + 1] == 10) continue
                if (b == 10) printf "\\n"
                else if (b == 34 || b == 92) printf "\\%c", b
                else if (b < 32) printf "\\u%04x", b
                else printf "%c", b
            }
            printf "\""
        }'
}

new_uuid() {
    local hex
    hex=$(od -A n -N 16 -t x1 /dev/urandom | tr -d ' \n')
    printf '%s-%s-4%s-%x%s-%s' "${hex:0:8}" "${hex:8:4}" "${hex:13:3}" $((8 + 16#${hex:16:1} % 4)) "${hex:17:3}" "${hex:20:12}"
}

send() {
    local id
    [ -z "$words" ] || [ -z "$file" ] || fail 'give the text as words or with --file, one or the other'
    [ -n "$words$file" ] || usage
    [ -z "$file" ] || [ -r "$file" ] || fail "cannot read $file"
    [ -n "$client_id" ] || client_id=$(new_uuid)
    {
        printf '{"text":'
        if [ -n "$file" ]; then head -c 20000 <"$file" | json_string file; else printf '%s' "$words" | json_string; fi
        printf ',"topic":%s,"client_id":%s}' "$(printf '%s' "$topic" | json_string)" "$(printf '%s' "$client_id" | json_string)"
    } >"$work/message"

    for _ in first second; do
        call 15 /v1/messages --header 'Content-Type: application/json' --data-binary "@$work/message"
        is_unanswered || break
    done
    ! is_unanswered ||
        fail "no clear answer from $url, so the message may have arrived. Check TIELINE_URL and the hub, then send it again with --client-id $(printf %q "$client_id"), and never with a new id"
    require_success
    id=$(sed -n 's/.*"id": *\([0-9][0-9]*\).*/\1/p' "$work/answer")
    [ -n "$id" ] || fail "$url did not answer as a tieline hub does"
    if [ "$status" = 200 ]; then echo "already delivered: message $id"; else echo "$id"; fi
}

wait_for_reply() {
    local number='^[0-9]{1,15}$' deadline hold=0
    [[ $words =~ $number && $minutes =~ $number ]] || fail "wait takes a message's id, and --minutes a whole number" 2
    deadline=$((SECONDS + 10#$minutes * 60))
    while :; do
        call $((hold + 15)) "/v1/replies?to=$words&wait=$hold" --header 'Accept: text/plain'
        # The first call does not hold, so that a wrong address fails at once and a later restart does not.
        if [ "$hold" -gt 0 ] && is_unanswered; then sleep 3; else require_success; fi
        [ "$status" != 200 ] || break
        hold=$((deadline - SECONDS < 50 ? deadline - SECONDS : 50))
        [ "$hold" -gt 0 ] || fail "no reply to message $words in $minutes minutes. It is still waiting: run this again, and do not resend it"
    done
    show
}

command=${1:-} words='' file='' topic='' client_id='' minutes=10 after=0 token=''
[ $# -gt 0 ] || usage
shift
while [ $# -gt 0 ]; do
    case $1 in
        --) shift; words="${words:+$words }$*"; break ;;
        --file | --topic | --client-id | --minutes | --after) [ $# -gt 1 ] || usage ;;
        --*) usage ;;
        *) words="${words:+$words }$1"; shift; continue ;;
    esac
    case $1 in
        --file) file=$2 ;;
        --topic) topic=$2 ;;
        --client-id) client_id=$2 ;;
        --minutes) minutes=$2 ;;
        --after) after=$2 ;;
    esac
    shift 2
done

find_hub
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
case $command in
    send) read_token; send ;;
    wait) read_token; wait_for_reply ;;
    replies) read_token; call 600 /v1/replies --get --data-urlencode "after=$after"; require_success; show ;;
    health) call 15 /v1/health; require_success; show ;;
    *) usage ;;
esac
