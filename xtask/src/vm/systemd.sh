# Boots the host's systemd with a few of its units, and runs the listed tests as each user in a
# scope like the one that logind gives a login.
export PATH=/usr/sbin:/usr/bin
if [ $$ = 1 ]; then
    mount -t tmpfs -o mode=755 run /run
    mkdir -p /run/units/user@.service.d /run/etc
    for file in passwd group; do
        grep -v ':x:4242:' /etc/$file >/run/etc/$file
        mount --bind /run/etc/$file /etc/$file
    done
    echo 'tester:x:4242:4242::/home/4242:/bin/sh' >>/run/etc/passwd
    echo 'tester:x:4242:' >>/run/etc/group

    cd /run/units
    for unit in dbus.socket dbus.service user@.service user.slice user-.slice.d; do
        cp -r /lib/systemd/system/$unit .
    done
    for target in sysinit basic; do echo '[Unit]' >$target.target; done
    printf '%s\n' '[Service]' Type=oneshot RemainAfterExit=yes \
        'ExecStart=install -d -m 700 -o %i /run/user/%i' >user-runtime-dir@.service
    printf '%s\n' '[Service]' PAMName= Environment=XDG_RUNTIME_DIR=/run/user/%i \
        TimeoutStartSec=infinity >user@.service.d/no-pam.conf
    printf '%s\n' '[Unit]' 'Requires=dbus.service' 'After=dbus.service' '[Service]' \
        'ExecStart=/bin/sh /stage/tests.sh' StandardOutput=tty >tests.service
    cd /
    # Without the last directory, a reload would forget each scope's settings.
    export SYSTEMD_UNIT_PATH=/run/units:/run/systemd/transient SYSTEMD_GENERATOR_PATH=/run/none
    exec /lib/systemd/systemd --unit=tests.service --show-status=no
fi

export COLDROOM_BIN=/stage/coldroom COLDROOM_CHECKOUT=/stage/checkout COLDROOM_LANDLOCK_ABI=2
systemctl start user@4242.service
for list in /stage/tests-*; do
    id=${list##*-}
    install -d -o "$id" -g "$id" "/home/$id"
    printf '\n== Tests as uid %s under %s\n' "$id" "$(systemctl --version | head -n 1)"
    HOME=/home/$id systemd-run --quiet --scope --slice "user-$id" --unit "session-$id" \
        setpriv --reuid "$id" --regid "$id" --clear-groups \
        xargs -r -a "$list" /stage/it --include-ignored --nocapture --color never --exact </dev/null
    echo "$id $?" >/dev/ttyS1
done
echo o >/proc/sysrq-trigger
exec sleep 60 2>/dev/null
