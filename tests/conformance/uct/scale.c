/* Many objects: no call pays for the others, and running out of memory is an error. */
#include "pair.h"

#define MANY 200000

static void count_completion(uct_completion_t *self UNUSED)
{
    completion_calls++;
}

/* If any of these calls scanned the other endpoints or their flushes, this would time out. */
PAIR_CASE(calls_do_not_scan_other_endpoints, .beyond_upstream = "has a socket for each")
{
    static uct_ep_h eps[MANY];
    static uct_completion_t flushes[MANY];
    region_t region = open_region(8, UCT_MD_MEM_ACCESS_ALL);
    uct_iov_t iov = {blank(8), 8, .count = 1};
    OK(RUN(get_entry(a->ep, &iov, region.address, region.key.rkey, DONE)));
    /* Over TCP this stays in progress, and so does each flush, until `b` progresses. */
    CHECK(get_entry(a->ep, &iov, region.address, region.key.rkey, NULL) >= 0);
    const size_t count = scaled(MANY, MANY / 2);
    size_t started = completion_calls = 0;
    for (size_t i = 0; i < count; i++) {
        eps[i] = connect_side(a, b->device, b->address);
        flushes[i] = (uct_completion_t){count_completion, 1, UCS_OK};
        started += uct_ep_flush(eps[i], 0, &flushes[i]) == UCS_INPROGRESS;
        CHECK(uct_iface_flush(a->iface, 0, NULL) >= 0);
        OK(uct_iface_fence(a->iface, 0));
        uct_iface_event_arm(a->iface, UCT_EVENT_RECV);
        uct_worker_progress(a->worker);
    }
    if (!IS_RDMA)
        EQUAL(started, HAS(INTER_NODE) ? count : 0);
    for (size_t i = 0; i < count; i++)
        uct_ep_destroy(eps[i]);
    EQUAL(completion_calls, started);
    flush_ep(a->ep);
    discard(iov.buffer);
    close_region(&region);
}

/* Over TCP each block of a strided buffer is a request. */
PAIR_CASE(an_operation_with_no_memory_fails_alone, .beyond_upstream = "ignores the stride")
{
    const size_t blocks = 4 * MIB;
    region_t region = open_region(blocks, UCT_MD_MEM_ACCESS_ALL);
    uct_iov_t iov = {filled(2 * blocks, 1), 1, .stride = 2, .count = blocks};
    rlim_t usual = leave_memory(16 * MIB);
    struct rlimit tight;
    /* An emulator ignores the limit. */
    if (!getrlimit(RLIMIT_AS, &tight) && tight.rlim_cur != usual)
        STATUS(put_entry(a->ep, &iov, region.address, region.key.rkey, NULL),
               UCS_ERR_NO_MEMORY);
    set_limit(RLIMIT_AS, usual);
    iov = (uct_iov_t){iov.buffer, 8, .count = 1};
    OK(RUN(put_entry(a->ep, &iov, region.address, region.key.rkey, DONE)));
    verify(region.bytes, 8, 1);
    CHECK(is_blank(region.bytes + 8, blocks - 8));
    discard(iov.buffer);
    close_region(&region);
}
