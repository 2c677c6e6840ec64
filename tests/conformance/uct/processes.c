/* A peer in another process, and its death. */
#include "pair.h"

#define SIZE 100000

UCT_CASE(another_process_is_reached_until_it_dies,
         .beyond_upstream = "has no keys over cma and TCP")
{
    open_domain();
    peer_t target = fork_peer(SIZE, serve_forever);
    uct_iov_t in, out;
    uct_rkey_bundle_t key = access_peer(&target, SIZE, &in, &out);
    OK(uct_ep_check(a->ep, 0, NULL));

    CHECK(HAS(ERRHANDLE_PEER_FAILURE));
    kill_peer(&target);
    /* Mapped memory outlives its owner. Anything else fails, at once or later. */
    ucs_status_t late = RUN(get_entry(a->ep, &in, target.address, key.rkey, DONE));
    STATUS(late, md_attr.cap.flags & UCT_MD_FLAG_RKEY_PTR ? UCS_OK : DEATH);
    UNTIL(a->errors);
    STATUS(a->error, DEATH);
    STATUS(uct_ep_check(a->ep, 0, NULL), a->error);
    STATUS(put_entry(a->ep, &out, target.address, key.rkey, NULL), a->error);
    /* One flush reports what was in progress. */
    STATUS(uct_iface_flush(a->iface, 0, NULL), completion_calls ? a->error : UCS_OK);
    OK(uct_iface_flush(a->iface, 0, NULL));
    turn();
    EQUAL(a->errors, 1);
    OK(uct_rkey_release(component, &key));
    discard(in.buffer);
    discard(out.buffer);
    close_all();
}

/* The rkey of a live process stands for one whose pid has passed from the dead peer to another. */
PAIR_CASE(a_dead_peer_fails_a_flush_and_leads_to_no_other_process,
          .beyond_upstream = "does not look")
{
    peer_t peer = fork_peer(SIZE, serve_forever);
    uct_ep_h ep = connect_side(a, peer.device, peer.iface);
    region_t live = open_region(8, UCT_MD_MEM_ACCESS_ALL);
    uct_iov_t iov = {filled(8, 1), 8, .count = 1};
    /* A link that is still connecting may not have heard of the death yet. */
    if (HAS(AM_SHORT))
        OK(WITH_ROOM(uct_ep_am_short(ep, ID, 0, NULL, 0)));
    flush_ep(ep);
    kill_peer(&peer);
    if (!HAS(AM_SHORT)) {
        const uct_rkey_t key = live.key.rkey;
        STATUS(put_entry(ep, &iov, live.address, key, NULL), UCS_ERR_CONNECTION_RESET);
        STATUS(get_entry(ep, &iov, live.address, key, NULL), UCS_ERR_CONNECTION_RESET);
    }
    CHECK(is_blank(live.bytes, 8));
    CHECK(!is_blank(iov.buffer, 8));
    /* With nothing outstanding, only a keepalive tells an HCA. */
    UNTIL(!IS_RDMA || a->errors);
    CHECK(RUN(uct_ep_flush(ep, 0, DONE)) < 0);
    UNTIL(a->errors);
    uct_ep_destroy(ep);
    discard(iov.buffer);
    close_region(&live);
}
