/* The order among messages, puts, gets and atomics, which take different ways over RDMA. */
#include "pair.h"

#define ORDER_CASE(name) PAIR_CASE(name, .beyond_upstream = "lacks one of these on each transport")
#define ROUNDS 12

static region_t region;
static uint64_t arrived;

static size_t size_of(uint64_t round)
{
    return (size_t[]){8, 5000, 200000}[round % 3];
}

static ucs_status_t check_put(void *argument UNUSED, void *data UNUSED, size_t size UNUSED,
                              unsigned flags UNUSED)
{
    verify(region.bytes, size_of(arrived), arrived);
    arrived++;
    return UCS_OK;
}

ORDER_CASE(no_message_overtakes_a_put)
{
    CHECK(HAS(PUT_AM_ORDER));
    region = open_region(size_of(2), UCT_MD_MEM_ACCESS_ALL);
    OK(uct_iface_set_am_handler(b->iface, ID, check_put, NULL, 0));
    for (uint64_t round = 0; round < ROUNDS; round++) {
        const size_t size = size_of(round);
        uct_iov_t iov = {filled(size, round), size, .count = 1};
        if (size <= a->attr.cap.put.max_short)
            OK(WITH_ROOM(
                uct_ep_put_short(a->ep, iov.buffer, size, region.address, region.key.rkey)));
        else
            CHECK(WITH_ROOM(put_entry(a->ep, &iov, region.address, region.key.rkey, NULL)) >= 0);
        OK(WITH_ROOM(uct_ep_am_short(a->ep, ID, 0, NULL, 0)));
        UNTIL(arrived > round);
        flush_ep(a->ep);
        discard(iov.buffer);
    }
    close_region(&region);
}

/* Each step needs the one before, and nothing waits between them. */
ORDER_CASE(a_fence_orders_puts_atomics_and_gets)
{
    uint64_t fetched[ROUNDS], read[ROUNDS];
    region = open_region(8, UCT_MD_MEM_ACCESS_ALL);
    const uint64_t at = region.address;
    const uct_rkey_t key = region.key.rkey;
    for (uint64_t round = 0; round < ROUNDS; round++) {
        uct_iov_t iov = {&read[round], 8, .count = 1};
        OK(WITH_ROOM(uct_ep_put_short(a->ep, &round, 8, at, key)));
        OK(uct_ep_fence(a->ep, 0));
        CHECK(WITH_ROOM(uct_ep_atomic64_fetch(a->ep, UCT_ATOMIC_OP_ADD, 100, &fetched[round], at,
                                              key, NULL)) >= 0);
        OK(uct_ep_fence(a->ep, 0));
        OK(WITH_ROOM(uct_ep_atomic64_post(a->ep, UCT_ATOMIC_OP_ADD, 1000, at, key)));
        OK(uct_iface_fence(a->iface, 0));
        CHECK(WITH_ROOM(get_entry(a->ep, &iov, at, key, NULL)) >= 0);
        OK(uct_ep_fence(a->ep, 0));
    }
    flush_ep(a->ep);
    for (uint64_t round = 0; round < ROUNDS; round++) {
        EQUAL(fetched[round], round);
        EQUAL(read[round], round + 1100);
    }
    close_region(&region);
}

typedef struct {
    uct_completion_t completion;
    uct_iov_t iov;
    uint64_t index;
} transfer_t;

static void check_get(uct_completion_t *completion)
{
    transfer_t *transfer = (transfer_t *)completion;
    OK(completion->status);
    EQUAL(transfer->index, arrived++);
    verify(transfer->iov.buffer, transfer->iov.length, 1);
    discard(transfer->iov.buffer);
}

/* More than a link posts at a time, with short puts and flushes between them. */
ORDER_CASE(gets_end_in_order_each_with_its_data)
{
    static transfer_t transfers[400];
    const size_t most = 40000;
    uint64_t seed = 1;
    region = open_region(most + LENGTH(transfers), UCT_MD_MEM_ACCESS_ALL);
    const uct_rkey_t key = region.key.rkey;
    fill(region.bytes, most, 1);
    for (size_t i = 0; i < LENGTH(transfers); i++) {
        const size_t size = random_size(&seed, most);
        transfer_t *it = &transfers[i];
        *it = (transfer_t){{check_get, 1, UCS_OK}, {blank(size), size, .count = 1}, i};
        ucs_status_t status =
            WITH_ROOM(get_entry(a->ep, &it->iov, region.address, key, &it->completion));
        CHECK(status >= 0);
        if (status == UCS_OK)
            check_get(&it->completion);
        OK(WITH_ROOM(uct_ep_put_short(a->ep, &(uint8_t){i}, 1, region.address + most + i, key)));
        if (i > 300 && i % 10 == 0)
            CHECK(uct_ep_flush(a->ep, 0, NULL) >= 0);
    }
    flush_ep(a->ep);
    EQUAL(arrived, LENGTH(transfers));
    for (size_t i = 0; i < LENGTH(transfers); i++)
        EQUAL(region.bytes[most + i], (uint8_t)i);
    close_region(&region);
}

/* Open MPI's MPI_Get fails if it finds no room. */
ORDER_CASE(many_gets_are_taken_before_the_peer_has_progressed)
{
    const size_t size = 100000;
    uct_iov_t iovs[100];
    region = open_region(size, UCT_MD_MEM_ACCESS_ALL);
    fill(region.bytes, size, 1);
    for (size_t i = 0; i < LENGTH(iovs); i++) {
        iovs[i] = (uct_iov_t){blank(size), size, .count = 1};
        CHECK(get_entry(a->ep, &iovs[i], region.address, region.key.rkey, NULL) >= 0);
    }
    flush_ep(a->ep);
    for (size_t i = 0; i < LENGTH(iovs); i++) {
        verify(iovs[i].buffer, size, 1);
        discard(iovs[i].buffer);
    }
    close_region(&region);
}

/* Over RDMA the first get waits for a QP of the peer's, so it can end only with its link. */
ORDER_CASE(an_endpoint_is_destroyed_while_its_peer_makes_no_progress)
{
    pass_first_number(&arrived);
    region = open_region(MIB, UCT_MD_MEM_ACCESS_ALL);
    fill(region.bytes, MIB, 1);
    uct_iov_t iov = {blank(MIB), MIB, .count = 1};
    ucs_status_t status = WITH_ROOM(get_entry(a->ep, &iov, region.address, region.key.rkey, DONE));
    uct_ep_destroy(a->ep);
    a->ep = NULL;
    STATUS(ended(status), HAS(INTER_NODE) ? UCS_ERR_CANCELED : UCS_OK);
    memset(iov.buffer, BLANK, MIB);
    for (double end = now() + 0.05; now() < end;)
        turn();
    CHECK(is_blank(iov.buffer, MIB));
    discard(iov.buffer);
    close_region(&region);
}

ORDER_CASE(an_interface_reaches_itself)
{
    uct_ep_h ep = connect_side(b, b->device, b->address);
    region = open_region(size_of(0), UCT_MD_MEM_ACCESS_ALL);
    uct_iov_t iov = {filled(size_of(0), 0), size_of(0), .count = 1};
    OK(uct_iface_set_am_handler(b->iface, ID, check_put, NULL, 0));
    OK(RUN(put_entry(ep, &iov, region.address, region.key.rkey, DONE)));
    OK(WITH_ROOM(uct_ep_am_short(ep, ID, 0, NULL, 0)));
    UNTIL(arrived);
    uct_ep_destroy(ep);
    discard(iov.buffer);
    close_region(&region);
}
