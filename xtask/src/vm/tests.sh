# Runs the listed tests as each user, in a cgroup tree laid out as systemd lays out a session's.
# A line per user on the second serial port tells the host how it went.
export PATH=/usr/sbin:/usr/bin COLDROOM_BIN=/stage/coldroom COLDROOM_CHECKOUT=/stage/checkout
export COLDROOM_LANDLOCK_ABI=2
mount --make-rshared /
controllers='+cpu +memory +pids'
echo "$controllers" >/sys/fs/cgroup/cgroup.subtree_control

for list in /stage/tests-*; do
    id=${list##*-}
    slice=/sys/fs/cgroup/user-$id
    mkdir -p "$slice/session" "/home/$id"
    echo "$controllers" >"$slice/cgroup.subtree_control"
    echo $$ >"$slice/session/cgroup.procs"
    chown -R "$id:$id" "/home/$id" "$slice/session"
    chown "$id:$id" "$slice" "$slice/cgroup.procs" "$slice/cgroup.subtree_control"

    printf '\n== Tests as uid %s on Linux %s\n' "$id" "$(uname -r)"
    HOME=/home/$id setsid -w setpriv --reuid "$id" --regid "$id" --clear-groups \
        xargs -r -a "$list" /stage/it --include-ignored --nocapture --color never --exact </dev/null
    echo "$id $?" >/dev/ttyS1
done
echo o >/proc/sysrq-trigger
exec sleep 60 2>/dev/null
