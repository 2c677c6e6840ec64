/* What a forked child inherits. */
#include "../harness/capture.h"
#include "pair.h"

#define SIZE 4096

/* Both register after the fork, so their regions have the same index in their tables. */
PAIR_CASE(the_rkey_of_a_relative_never_reaches_our_own_memory, .beyond_upstream = "has no rkeys")
{
    region_t earlier = open_region(SIZE, UCT_MD_MEM_ACCESS_ALL);
    peer_t peer = fork_peer(SIZE, serve_forever);
    region_t own = open_region(SIZE, UCT_MD_MEM_ACCESS_ALL);
    uct_iov_t out = {filled(SIZE, 2), SIZE, .count = 1}, in = {blank(SIZE), SIZE, .count = 1};
    uct_rkey_bundle_t key;
    STATUS(uct_rkey_unpack(component, peer.key, &key), loopback() ? UCS_ERR_UNREACHABLE : UCS_OK);
    if (!loopback()) {
        uct_ep_h ep = connect_side(a, peer.device, peer.iface);
        OK(RUN(get_entry(ep, &in, peer.address, key.rkey, DONE)));
        verify(in.buffer, SIZE, 1);
        /* Only over TCP does the endpoint choose the process. */
        STATUS(RUN(put_entry(a->ep, &out, peer.address, key.rkey, DONE)),
               HAS(INTER_NODE) ? UCS_ERR_INVALID_ADDR : UCS_OK);
        uct_ep_destroy(ep);
        OK(uct_rkey_release(component, &key));
    }
    CHECK(is_blank(own.bytes, SIZE) && is_blank(earlier.bytes, SIZE));
    kill_peer(&peer);
    discard(in.buffer);
    discard(out.buffer);
    close_region(&own);
    close_region(&earlier);
}

PAIR_CASE(a_child_cannot_use_an_inherited_interface_and_may_close_it,
          .beyond_upstream = "does not check")
{
    region_t region = open_region(SIZE, UCT_MD_MEM_ACCESS_ALL);
    uct_iov_t out = {filled(SIZE, 1), SIZE, .count = 1};
    OK(RUN(put_entry(a->ep, &out, region.address, region.key.rkey, DONE)));
    pid_t child = fork();
    if (child == 0) {
        static capture_t log;
        start_capture(&log, log_descriptor());
        STATUS(send_number(a->ep, 0), UCS_ERR_UNSUPPORTED);
        STATUS(put_entry(a->ep, &out, region.address, region.key.rkey, NULL),
               UCS_ERR_UNSUPPORTED);
        STATUS(uct_ep_flush(a->ep, 0, NULL), UCS_ERR_UNSUPPORTED);
        STATUS(uct_iface_flush(a->iface, 0, NULL), UCS_ERR_UNSUPPORTED);
        EQUAL(uct_worker_progress(a->worker), 0);
        close_region(&region);
        uct_iface_close(a->iface);
        end_capture(&log);
        CHECK(strstr(log.text, "was opened before a fork"));
        _exit(0);
    }
    await_success(child);
    fill(out.buffer, SIZE, 2);
    OK(RUN(put_entry(a->ep, &out, region.address, region.key.rkey, DONE)));
    flush_ep(a->ep);
    flush_ep(b->ep);
    verify(region.bytes, SIZE, 2);
    discard(out.buffer);
    close_region(&region);
}
