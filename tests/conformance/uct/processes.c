/* A peer in another process, and its death. */
#include "pair.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define SIZE 100000

typedef struct {
    uint64_t address;
    uint8_t device[256], iface[256], key[256];
} target_t;

static _Noreturn void serve_memory(int out)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    open_domain();
    a = b = open_side((uct_iface_params_t){0});
    region_t region = open_region(SIZE, UCT_MD_MEM_ACCESS_ALL);
    target_t target = {.address = region.address};
    fill(region.bytes, SIZE, 1);
    OK(uct_iface_get_device_address(a->iface, (void *)target.device));
    OK(uct_iface_get_address(a->iface, (void *)target.iface));
    OK(uct_md_mkey_pack(md, region.memory.memh, target.key));
    EQUAL(write(out, &target, sizeof target), sizeof target);
    for (;;)
        turn();
}

UCT_CASE(another_process_is_reached_until_it_dies,
         .beyond_upstream = "has no keys over cma and TCP")
{
    int ends[2];
    target_t target;
    CHECK(!pipe(ends));
    pid_t peer = fork();
    if (peer == 0)
        serve_memory(ends[1]);
    close(ends[1]);
    EQUAL(read(ends[0], &target, sizeof target), sizeof target);

    open_domain();
    a = open_side((uct_iface_params_t){0});
    a->ep = connect_side(a, target.device, target.iface);
    uct_rkey_bundle_t key;
    OK(uct_rkey_unpack(component, target.key, &key));
    uct_iov_t in = {blank(SIZE), SIZE, .count = 1}, out = {filled(SIZE, 2), SIZE, .count = 1};
    OK(RUN(uct_ep_get_zcopy(a->ep, &in, 1, target.address, key.rkey, DONE)));
    verify(in.buffer, SIZE, 1);
    OK(RUN(uct_ep_put_zcopy(a->ep, &out, 1, target.address, key.rkey, DONE)));
    OK(RUN(uct_ep_get_zcopy(a->ep, &in, 1, target.address, key.rkey, DONE)));
    verify(in.buffer, SIZE, 2);
    OK(uct_ep_check(a->ep, 0, NULL));

    CHECK(HAS(ERRHANDLE_PEER_FAILURE));
    CHECK(!kill(peer, SIGKILL) && waitpid(peer, NULL, 0) == peer);
    /* Mapped memory outlives its owner. Anything else fails, at once or later. */
    ucs_status_t late = RUN(uct_ep_get_zcopy(a->ep, &in, 1, target.address, key.rkey, DONE));
    STATUS(late, md_attr.cap.flags & UCT_MD_FLAG_RKEY_PTR ? UCS_OK : UCS_ERR_CONNECTION_RESET);
    UNTIL(a->errors);
    STATUS(a->error, UCS_ERR_CONNECTION_RESET);
    STATUS(uct_ep_check(a->ep, 0, NULL), a->error);
    STATUS(uct_ep_put_zcopy(a->ep, &out, 1, target.address, key.rkey, NULL), a->error);
    OK(uct_iface_flush(a->iface, 0, NULL));
    turn();
    EQUAL(a->errors, 1);
    OK(uct_rkey_release(component, &key));
    discard(in.buffer);
    discard(out.buffer);
    close_all();
}
