#!/busybox sh
# shellcheck shell=dash
# The first process of the guest. It makes two cables, each with a Soft-RoCE device at either end,
# and then runs the jobs that the second serial line names.
#
#   rxe0 on eth0, 192.0.2.1     ---  rxe1 on eth1, 192.0.2.2
#   rxe2 on eth2, 198.51.100.1  ---  rxe3 on eth3, 198.51.100.2
set -e
export PATH=/usr/sbin:/usr/bin HOME=/run TMPDIR=/run
/busybox mount -t proc proc /proc
/busybox mount -t sysfs sys /sys
/busybox mount -t devtmpfs dev /dev
/busybox mkdir /dev/shm /job
/busybox mount -t tmpfs shm /dev/shm
/busybox hostname localhost
/busybox chmod 1777 /run /tmp
while read -r module; do /busybox insmod "/modules/$module"; done </order

share() {
    /busybox mkdir -p "$2"
    /busybox mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$3" "$1" "$2"
}
share job /job cache=none
tag=0
while read -r folder; do
    share "folder$tag" "$folder" ro,cache=loose
    tag=$((tag + 1))
done </folders

# Both ends of a cable are this machine's, and yet packets must go through it.
echo 1 >/proc/sys/net/ipv4/conf/all/accept_local
echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore
# A burst waits in this queue, where an HCA's link would pause its sender.
echo 100000 >/proc/sys/net/core/netdev_max_backlog
cable() {
    echo "link add eth$1 mtu 9000 type veth peer name eth$2 mtu 9000"
    echo "address add $3.1/24 dev eth$1"
    echo "address add $3.2/24 dev eth$2"
    echo "link set eth$1 up"
    echo "link set eth$2 up"
    # So a client of the far end is at the near one.
    echo "route replace local $3.2 dev eth$2 table local src $3.1"
}
# Without env, the shell would take its own ip.
{
    echo "link set lo up"
    cable 0 1 192.0.2
    cable 2 3 198.51.100
} | /usr/bin/env ip -batch -
for device in 0 1 2 3; do rdma link add "rxe$device" type rxe netdev "eth$device"; done
/busybox chmod 666 /dev/infiniband/*

set +e
# shellcheck disable=SC3045 # BusyBox has it.
ulimit -l unlimited
exec 3<>/dev/ttyS1
/busybox stty raw -echo <&3
echo >/job/ready
while echo >&3 && read -r job <&3; do
    bash "/job/$job.sh" </dev/null >/run/out 2>/run/err 3>&-
    status=$?
    /busybox cp /run/out "/job/$job.out"
    /busybox cp /run/err "/job/$job.err"
    echo "$status" >"/job/$job.status"
done
