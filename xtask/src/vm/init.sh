#!/bin/busybox sh
# The guest's first process: mounts the disk, and the host's /usr and /etc on it, read-only.
set -e
/bin/busybox --install -s /bin
mkdir -p /dev /proc /disk
mount -t devtmpfs dev /dev
mount -t proc proc /proc
depmod
for module in virtio_pci virtio_blk 9pnet_virtio 9p crc32c_generic ext4 overlay; do
    modprobe $module
done
ip link set lo up
hostname guest

mount -t ext4 /dev/vda /disk
cd /disk
mkdir -p dev proc sys run usr etc tmp var/tmp
chmod 755 .
chmod 1777 tmp var/tmp
for name in bin sbin lib lib64; do ln -s usr/$name $name; done
for share in usr etc; do
    mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 $share $share
done
mount --move /dev dev
mount --move /proc proc
mount -t sysfs sys sys
mount -t cgroup2 -o nsdelegate cgroup sys/fs/cgroup
mkdir dev/pts dev/shm
mount -t devpts -o ptmxmode=666 pts dev/pts
mount -t tmpfs shm dev/shm
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr
exec switch_root /disk /bin/sh /stage/tests.sh
