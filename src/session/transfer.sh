# What every script of a transfer starts with. The tools' complaints differ by language and by
# version, so after a failure these functions look for its cause, and exit with that errno.

# The sandbox's PATH is the user's to set, and may lack the system's tools.
PATH=/usr/bin:/bin:/run/current-system/sw/bin:$PATH
unset CDPATH

refuse_special() {
    if [ -p "$1" ] || [ -S "$1" ]; then exit "$EINVAL"; fi
}

# GNU's dd does not wait on a file that has just become a FIFO. BusyBox's lacks the flag.
has_nonblocking_dd() {
    dd if=/dev/null iflag=nonblock,fullblock,count_bytes count=0 status=none 2>/dev/null
}

# Sets `nearest` to the path, or else to the closest directory above it that exists.
find_nearest() {
    case $1 in /*) nearest=$1 ;; *) nearest=./$1 ;; esac
    [ -e "$nearest" ] && return
    while [ ! -e "$nearest" ] && [ "$nearest" != . ]; do
        nearest=${nearest%/*}
        nearest=${nearest:-/}
    done
    [ -d "$nearest" ] || exit "$ENOTDIR"
    [ -x "$nearest" ] || exit "$EACCES"
}

is_on_read_only_mount() {
    [ -r "$1" ] && { [ -d "$1" ] || [ -f "$1" ]; } || return
    {
        while read -r key mount; do
            [ "$key" = mnt_id: ] && break
        done < /proc/self/fdinfo/9
    } 9< "$1"
    while read -r id _ _ _ _ options _; do
        case $id:$options, in "$mount":ro,*) return 0 ;; esac
    done < /proc/self/mountinfo
    return 1
}

# A file system may refuse a write while it still has a few blocks.
is_full() {
    read -r blocks free_blocks inodes free_inodes <<END
$(stat -f -c '%b %a %c %d' -- "$1")
END
    { [ "$blocks" -gt 0 ] && [ "$free_blocks" -lt 16 ]; } ||
        { [ "$inodes" -gt 0 ] && [ "$free_inodes" -eq 0 ]; }
} 2>/dev/null

fail_to_read() {
    find_nearest "$1"
    [ -e "$1" ] || exit "$ENOENT"
    [ -r "$1" ] || exit "$EACCES"
    exit "$EIO"
}

# Call it right after the command that failed.
fail_to_write() {
    # SIGXFSZ, from a machine's limit on the size of one file.
    [ $? = 153 ] && exit "$EFBIG"
    find_nearest "$1"
    is_on_read_only_mount "$nearest" && exit "$EROFS"
    [ -w "$nearest" ] || exit "$EACCES"
    is_full "$nearest" && exit "$ENOSPC"
    exit "$EIO"
}

# Prints a line if the path is a directory.
is_directory() {
    if [ -d "$1" ]; then echo; fi
}

# Arguments: the file, and how many bytes to read at most.
read_file() {
    refuse_special "$1"
    [ -d "$1" ] && exit "$EISDIR"
    if has_nonblocking_dd; then
        dd if="$1" iflag=nonblock,fullblock,count_bytes count="$2" bs=64K status=none
    else
        head -c "$2" < "$1"
    fi || fail_to_read "$1"
}

# Arguments: the file, and its directory.
write_file() {
    refuse_special "$1"
    [ -d "$1" ] && exit "$EISDIR"
    mkdir -p -- "$2" || fail_to_write "$1"
    if has_nonblocking_dd; then
        dd of="$1" oflag=nonblock bs=64K status=none
    else
        cat > "$1"
    fi || fail_to_write "$1"
}

# Arguments: a directory, and the name in it to pack.
pack() {
    [ -L "$1/$2" ] || refuse_special "$1/$2"
    command -v tar > /dev/null || exit 127
    (cd -- "$1" && tar -cf - "$2") && exit
    if [ -d "$1/$2" ] && command -v find > /dev/null; then
        (cd -- "$1" && find "$2" ! -type l -exec /bin/sh -c \
            'for path; do [ -r "$path" ] || exit; done' - {} +) || exit "$EACCES"
    fi
    fail_to_read "$1/$2"
}

# Arguments: a directory, a name in it, and the archive's name, which is kept until all is there.
unpack_whole() {
    mkdir -p -- "$1" || fail_to_write "$1/$3"
    (cd -- "$1" && tar -xof - && mv -f -- "$3" "./$2") && exit
    # The cause is sought first, since the removal frees space.
    (fail_to_write "$1")
    errno=$?
    chmod -R u+rwx -- "$1/$3" 2>/dev/null
    rm -rf -- "$1/$3"
    exit "$errno"
}

# Arguments: a directory, and the name of the directory in it that the archive adds to.
unpack_over() {
    (cd -- "$1" && tar -xof -) || fail_to_write "$1/$2"
}
