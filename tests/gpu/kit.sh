#!/bin/bash
# Runs the GPU tests and benchmarks of ucx-rs on this host, within five minutes. It needs only the
# GPU's driver, and its traffic stays on the loopback interface.
#
#   run [cuda|rocm]    by default, the first whose module is on
#
# Each step's output is left in ./gpu-kit-logs. The exit status is 1 if a step has failed.
set -uo pipefail
kit=$(cd "$(dirname "$0")" && pwd)
unset "${!UCX_@}"
export PATH=$kit/bin:$PATH LD_LIBRARY_PATH=$kit/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export UCX_NET_DEVICES=lo
logs=$PWD/gpu-kit-logs
limit=290

modules=$(ucx_info -d | grep -E '^# Module (cuda|rocm) ')
vendor=${1:-$(sed -n 's/^# Module \([a-z]*\) is on.*/\1/p' <<<"$modules" | head -n 1)}
if ! grep -qF "# Module $vendor is on" <<<"$modules"; then
    printf 'usage: run [cuda|rocm], on a host where that module is on\n%s\n' "$modules" >&2
    exit 2
fi
export CONFORMANCE_VENDOR=$vendor
mkdir -p "$logs" && : >"$logs/summary" || exit 2

# step TITLE COMMAND...
step() {
    local title=$1 start=$SECONDS outcome=pass
    local log=$logs/${title//[^[:alnum:]]/-}.log
    shift
    timeout $((SECONDS < limit ? limit - SECONDS : 1)) "$@" >"$log" 2>&1 || outcome=FAIL
    {
        echo "$outcome $title ($((SECONDS - start)) s)"
        grep -E '^(speed:|FAIL) ' "$log" | sed 's/^/    /'
    } | tee -a "$logs/summary"
}

# conform TITLE PAIR TRANSPORT TOPIC...
conform() {
    CONFORMANCE_MEMORY=$2 UCX_TLS=$3,cma,$vendor step "$1, $2 over $3" \
        conformance --short --transport "${@:3}"
}

summarise() {
    echo "$(grep -c '^pass' "$logs/summary") passed, $(grep -c '^FAIL' "$logs/summary") failed"
    ! grep -q '^FAIL' "$logs/summary" || exit 1
}
trap summarise EXIT

step "the doctor" ucx_info --doctor
conform speed pinned,device self speed
conform speed host,device self speed
conform speed device,device posix speed
conform speed host,device posix speed

# Every case starts the driver afresh, which takes most of its time, so these run side by side.
mapfile -t topics <"$kit/topics.txt"
conform devices device,device posix devices &
conform devices device,device tcp devices &
UCX_RNDV_THRESH=0 conform conformance device,device posix "${topics[@]}" &
conform conformance host,device tcp "${topics[@]}" &
conform conformance managed,device self "${topics[@]}" &
wait

for test in tag_lat tag_bw ucp_put_bw ucp_get; do
    step "ucx_perftest $test" ucx_perftest --local -m "$vendor" -t "$test" -s 1M -n 200
done

# transfer TITLE LINE; an executor that needs what this host lacks is skipped.
transfer() {
    local refusal
    refusal=$(ucx_transferbench dryrun 64M "$2" 2>&1 >/dev/null)
    if [[ $refusal == *"cannot use GPU"* ]]; then
        echo "skip $1: ${refusal##*executor: }" | tee -a "$logs/summary"
    else
        step "$1" ucx_transferbench cmdline 64M "$2"
    fi
}

export UCX_TLS=self,posix,$vendor
transfer "ucx_transferbench, kernel" "3 32 (G0->G0->G0) (G0C0->G0->G0) (N->G0->C0)"
transfer "ucx_transferbench, DMA" "2 1 (C0->D0->G0) (G0->D0->C0)"
transfer "ucx_transferbench, batched DMA" "1 4 (G0->B0->G0G0)"
transfer "ucx_transferbench, tensor mover" "1 32 (G0->T0->G0)"
step "ucx_transferbench smoketest" ucx_transferbench smoketest 1000004 --test-list 1-18
if ! grep -q 'kernels need' "$logs/summary"; then
    step "ucx_transferbench, validation on the device" \
        ucx_transferbench cmdline 64M "1 1 (C0->D0->G0)" --validate-on-device
fi
