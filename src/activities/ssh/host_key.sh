#!/bin/sh
# Runs on the server, as root, and gives its sshd a host key that has never left it.
#
#   make SERVER_ID PIN...   makes the new key once, and prints its public half
#   use SERVER_ID PIN...    puts it in the old one's place
#
# Either may be cut off and run again. Only the key that has one of the fingerprints in PIN is ever replaced.
set -eu
verb=$1 server=$2
shift 2
PATH=$PATH:/usr/sbin:/sbin
umask 077

fail() { echo "$*" >&2; exit 1; }

# The sshd that let us in. There is none where each connection starts its own.
listener='' config=/etc/ssh/sshd_config pid=$$
while [ -z "$listener" ] && [ -r "/proc/$pid/cmdline" ]; do
    title=$(tr '\0' ' ' <"/proc/$pid/cmdline")
    case $title in
    "sshd: "*"[listener]"*) listener=$pid ;;
    *) pid=$(sed -n 's/^PPid:[[:space:]]*//p' "/proc/$pid/status") ;;
    esac
done
if [ -n "$listener" ] && [ "${title#* -f }" != "$title" ]; then
    config=${title#* -f }
    config=${config%% *}
fi

key=''
for file in $(sshd -T -f "$config" | sed -n 's/^hostkey //p'); do
    fingerprint=$(ssh-keygen -y -f "$file" 2>/dev/null | ssh-keygen -l -f - 2>/dev/null | cut -d ' ' -f 2)
    for pin in "$@"; do [ "$fingerprint" != "$pin" ] || key=$file; done
done
[ -n "$key" ] || fail "no HostKey in $config is the one that sshd showed"

# The id keeps an image that was made from this server from handing the key on.
new=$key.$server draft=$key.$server.$$
trap 'rm -f "$draft" "$draft.pub"' EXIT
rm -f "$draft"
case $verb in
make)
    if [ ! -e "$new" ]; then
        ssh-keygen -q -t ed25519 -N '' -C '' -f "$draft"
        sync "$draft"
        # Of two sessions, the first wins.
        ln "$draft" "$new" || [ -e "$new" ]
    fi
    sync "${key%/*}"
    ssh-keygen -y -f "$new"
    ;;
use)
    cp "$new" "$draft"
    ssh-keygen -y -f "$draft" >"$draft.pub"
    chmod 644 "$draft.pub"
    sync "$draft" "$draft.pub"
    mv "$draft" "$key"
    mv "$draft.pub" "$key.pub"
    sync "${key%/*}"
    [ -z "$listener" ] || kill -HUP "$listener"
    ;;
esac
