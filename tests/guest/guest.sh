#!/bin/bash
# An emulated x86-64 machine with Soft-RoCE and no network to the outside.
#
#   guest.sh boot KIT STATE [FOLDER]...   runs it until standard input ends
#   guest.sh run STATE COMMAND...         runs a command in it, one at a time
#
# KIT has the unpacked packages of a kernel and of a static BusyBox, and of QEMU unless that is
# installed. STATE is an empty folder. The guest sees /usr, /etc and each FOLDER, read-only and
# under the same path. init.sh describes its devices.
set -euo pipefail

MODULES=(virtio_pci 9pnet_virtio 9p veth sch_netem crc32_generic rdma_rxe rdma_ucm)

make_initrd() {
    local kit=$1 release=$2 root=$3/root module file
    local modules=$kit/lib/modules/$release busybox=$kit/bin/busybox
    [[ -x $busybox ]] || busybox=$kit/usr/bin/busybox
    [[ -f $modules/modules.dep ]] || "$busybox" depmod -b "$kit" "$release"
    mkdir -p "$root"/{proc,sys,dev,tmp,run,modules}
    cp "$busybox" "$root/busybox"
    cp "$(dirname "$0")/init.sh" "$root/init"
    printf '%s\n' "${@:4}" >"$root/folders"
    for file in bin sbin lib lib64; do ln -s "usr/$file" "$root/$file"; done
    for module in "${MODULES[@]}"; do
        # One that is not listed is built in.
        { grep -E "/$module\.ko(\.xz)?:" "$modules/modules.dep" || true; } | tr -d : | tr ' ' '\n' | tac
    done | awk 'NF && !seen[$0]++' | while read -r file; do
        xz -dcf "$modules/$file" >"$root/modules/${file##*/}"
        echo "${file##*/}"
    done >"$root/order"
    (cd "$root" && find . | "$busybox" cpio -o -H newc 2>/dev/null) >"$3/initrd"
    rm -r "$root"
}

boot() {
    local kit state kernel index
    kit=$(realpath "$1") state=$(realpath "$2")
    local folders=(/usr /etc "${@:3}") kernels=("$kit"/boot/vmlinuz-*)
    kernel=${kernels[-1]}
    [[ -d $kit/lib ]] || ln -s usr/lib "$kit/lib"
    make_initrd "$kit" "${kernel##*/vmlinuz-}" "$state" "${folders[@]}"
    mkdir "$state/job"
    mkfifo "$state"/line.{in,out}

    # A comma in a value is written twice.
    local options=(-virtfs "local,path=${state//,/,,}/job,mount_tag=job,security_model=none")
    for index in "${!folders[@]}"; do
        options+=(-virtfs "local,path=${folders[index]//,/,,},mount_tag=folder$index,security_model=none,readonly=on,multidevs=remap")
    done
    for index in qemu seabios; do options+=(-L "$kit/usr/share/$index"); done
    PATH=$kit/usr/bin:$PATH LD_LIBRARY_PATH=$kit/usr/lib/x86_64-linux-gnu:$kit/lib/x86_64-linux-gnu \
        QEMU_MODULE_DIR=$kit/usr/lib/x86_64-linux-gnu/qemu \
        qemu-system-x86_64 -accel tcg -cpu qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt \
        -smp "${UCXRS_TEST_GUEST_CPUS:-1}" -m 3G -nodefaults -nic none -display none -no-reboot \
        -serial "file:$state/console" -serial "pipe:$state/line" \
        -kernel "$kernel" -initrd "$state/initrd" "${options[@]}" \
        -append 'console=ttyS0 quiet panic=-1 no_timer_check mitigations=off cryptomgr.notests init_on_alloc=0' </dev/null &
    emulator=$!
    echo "$emulator" >"$state/pid"
    trap 'kill "$emulator" 2>/dev/null' EXIT
    await "$state" ready 600
    echo ready
    cat >/dev/null
}

# Waits for a file of the guest's, for as long as the guest lives, or a number of seconds. The line
# only shortens the wait: a read that times out may swallow it.
await() {
    until [[ -s $1/job/$2 ]]; do
        if ! kill -0 "$(<"$1/pid")" 2>/dev/null || ((${3:-0} && SECONDS > ${3:-0})); then
            echo "the guest has stopped:" >&2
            cat "$1/console" >&2
            exit 125
        fi
        read -r -t 1 <>"$1/line.out" || true
    done
}

run() {
    local state=$1 job=$1/job/$$
    exec 9>"$state/lock"
    flock 9
    printf '%q ' exec "${@:2}" >"$job.sh"
    echo $$ 1<>"$state/line.in"
    await "$state" $$.status
    cat "$job.out"
    cat "$job.err" >&2
    local status
    status=$(<"$job.status")
    rm "$job".*
    return "$status"
}

case ${1:-} in
    boot | run) "$@" ;;
    *)
        sed -n '4,5s/^# */usage: /p' "$0" >&2
        exit 2
        ;;
esac
