#!/bin/sh
# Runs a script inside a throw-away system, with the directory PACKAGES as its /packages. The caller
# gives it namespaces of its own, so the mounts end with it.
# Usage: enter-root.sh ROOT PACKAGES SCRIPT ARGUMENT...
set -eu

root=$1
mkdir -p "$root/dev/shm" "$root/dev/pts" "$root/packages"
for device in null random urandom zero; do
    touch "$root/dev/$device"
    mount --bind "/dev/$device" "$root/dev/$device"
done
ln -s /proc/self/fd "$root/dev/fd"
ln -s pts/ptmx "$root/dev/ptmx"
mount -t devpts -o newinstance devpts "$root/dev/pts"
mount -t proc proc "$root/proc"
mount --rbind /sys "$root/sys"
mount --bind -o ro "$2" "$root/packages"
shift 2
exec chroot "$root" env -i HOME=/root PATH=/usr/sbin:/usr/bin "$@" >&2
