/* Puts, gets and flushes. */
#include "../harness/capture.h"
#include "pair.h"

#define OFFSET 3

static void check_put(region_t *region, size_t size)
{
    flush_ep(a->ep);
    verify(region->bytes + OFFSET, size, size);
    CHECK(is_blank(region->bytes, OFFSET) && is_blank(region->bytes + OFFSET + size, 64));
    memset(region->bytes + OFFSET, BLANK, size);
}

static void put_in_every_form(region_t *region, size_t size)
{
    const uint64_t to = region->address + OFFSET;
    const uct_rkey_t key = region->key.rkey;
    uint8_t *data = filled(size, size);
    uct_iov_t whole = {.buffer = data, .length = size}, iov[4];
    if (HAS(PUT_SHORT) && size <= a->attr.cap.put.max_short) {
        OK(WITH_ROOM(uct_ep_put_short(a->ep, data, size, to, key)));
        check_put(region, size);
    }
    if (HAS(PUT_BCOPY) && size <= a->attr.cap.put.max_bcopy) {
        EQUAL(WITH_ROOM(uct_ep_put_bcopy(a->ep, pack_entry, &whole, to, key)), size);
        check_put(region, size);
    }
    if (HAS(PUT_ZCOPY)) {
        cut(iov, LENGTH(iov), data, size);
        OK(RUN(uct_ep_put_zcopy(a->ep, iov, LENGTH(iov), to, key, DONE)));
        check_put(region, size);
    }
    discard(data);
}

static void check_get(uint8_t *data, size_t size)
{
    verify(data, size, size);
    memset(data, BLANK, size);
}

static void get_in_every_form(region_t *region, size_t size)
{
    const uint64_t from = region->address + OFFSET;
    const uct_rkey_t key = region->key.rkey;
    uint8_t *data = blank(size);
    uct_iov_t whole = {.buffer = data, .length = size}, iov[4];
    fill(region->bytes + OFFSET, size, size);
    if (HAS(GET_SHORT)) {
        OK(WITH_ROOM(uct_ep_get_short(a->ep, data, size, from, key)));
        check_get(data, size);
    }
    if (HAS(GET_BCOPY) && size <= a->attr.cap.get.max_bcopy) {
        OK(RUN(uct_ep_get_bcopy(a->ep, unpack_entry, &whole, size, from, key, DONE)));
        check_get(data, size);
    }
    if (HAS(GET_ZCOPY)) {
        cut(iov, LENGTH(iov), data, size);
        OK(RUN(uct_ep_get_zcopy(a->ep, iov, LENGTH(iov), from, key, DONE)));
        check_get(data, size);
    }
    memset(region->bytes + OFFSET, BLANK, size);
    discard(data);
}

PAIR_CASE(every_form_moves_every_size)
{
    region_t region = open_region(sample_size(sample_count() - 1) + 128, UCT_MD_MEM_ACCESS_ALL);
    FOR_EACH_SAMPLE(size) {
        put_in_every_form(&region, size);
        get_in_every_form(&region, size);
    }
    for (size_t size = 16 * KIB - 1; size <= 16 * KIB + 1; size++) {
        put_in_every_form(&region, size);
        get_in_every_form(&region, size);
    }
    close_region(&region);
}

PAIR_CASE(strided_blocks_are_gathered_and_scattered, .beyond_upstream = "ignores the stride")
{
    if (!HAS(PUT_ZCOPY))
        return;
    region_t region = open_region(1000, UCT_MD_MEM_ACCESS_RMA);
    uint8_t *source = blank(3000), *copy = blank(3000);
    for (size_t i = 0; i < 100; i++)
        fill(source + 30 * i, 10, i);
    uct_iov_t iov = {.buffer = source, .length = 10, .stride = 30, .count = 100};
    OK(RUN(put_entry(a->ep, &iov, region.address, region.key.rkey, DONE)));
    for (size_t i = 0; i < 100; i++)
        verify(region.bytes + 10 * i, 10, i);
    iov.buffer = copy;
    OK(RUN(get_entry(a->ep, &iov, region.address, region.key.rkey, DONE)));
    CHECK(!memcmp(source, copy, 3000));
    discard(source);
    discard(copy);
    close_region(&region);
}

/* More than TCP has in flight, so that the put is started while the get still asks. */
PAIR_CASE(a_fence_orders_and_a_flush_ends_what_has_no_completion,
          .beyond_upstream = "has no transport with both of these")
{
    const size_t size = 3 * MIB;
    region_t region = open_region(size, UCT_MD_MEM_ACCESS_RMA);
    fill(region.bytes, size, 1);
    uct_iov_t old = {blank(size), size, .count = 1}, new = {filled(size, 2), size, .count = 1};
    CHECK(WITH_ROOM(get_entry(a->ep, &old, region.address, region.key.rkey, NULL)) >= 0);
    OK(uct_ep_fence(a->ep, 0));
    CHECK(WITH_ROOM(put_entry(a->ep, &new, region.address, region.key.rkey, NULL)) >= 0);
    ucs_status_t status;
    UNTIL((status = uct_iface_flush(a->iface, 0, NULL)) != UCS_INPROGRESS);
    OK(status);
    verify(old.buffer, size, 1);
    verify(region.bytes, size, 2);
    discard(old.buffer);
    discard(new.buffer);
    close_region(&region);
}

PAIR_CASE(an_access_without_the_right_touches_nothing, .beyond_upstream = "does not check")
{
    region_t region = open_region(100, UCT_MD_MEM_ACCESS_REMOTE_GET);
    const uint64_t start = region.address, end = start + region.memory.length;
    const uct_rkey_t key = region.key.rkey;
    uct_iov_t iov = {blank(8), 8, .count = 1};
    static capture_t log;
    fill(region.bytes, 8, 1);
    start_capture(&log, log_descriptor());
    STATUS(RUN(put_entry(a->ep, &iov, start, key, DONE)), UCS_ERR_REJECTED);
    STATUS(RUN(get_entry(a->ep, &iov, start - 1, key, DONE)), UCS_ERR_INVALID_ADDR);
    STATUS(RUN(get_entry(a->ep, &iov, end - 7, key, DONE)), UCS_ERR_INVALID_ADDR);
    STATUS(RUN(get_entry(a->ep, &iov, start, UCT_INVALID_RKEY, DONE)), UCS_ERR_INVALID_PARAM);
    CHECK(is_blank(iov.buffer, 8));
    OK(RUN(get_entry(a->ep, &iov, start, key, DONE)));
    verify(iov.buffer, 8, 1);

    uct_iface_mem_free(&region.memory);
    region.bytes = NULL;
    memset(iov.buffer, BLANK, 8);
    STATUS(RUN(get_entry(a->ep, &iov, start, key, DONE)), UCS_ERR_INVALID_ADDR);
    CHECK(is_blank(iov.buffer, 8));
    end_capture(&log);
    CHECK(strstr(log.text, "without that right") && strstr(log.text, "its rkey covers only"));
    if (!IS("srd"))
        CHECK(strstr(log.text, "memory that was unmapped") || strstr(log.text, "has refused an"));
    /* What the peer has refused, one flush reports too. */
    STATUS(RUN(uct_ep_flush(a->ep, 0, DONE)), HAS(INTER_NODE) ? UCS_ERR_INVALID_ADDR : UCS_OK);
    flush_ep(a->ep);
    discard(iov.buffer);
    close_region(&region);
}

PAIR_CASE(a_cancelled_get_leaves_its_buffer_and_the_other_endpoints,
          .beyond_upstream = "has no get that is both possible and in progress on every transport")
{
    const size_t size = 3 * MIB;
    region_t region = open_region(size, UCT_MD_MEM_ACCESS_RMA);
    uct_ep_h other = connect_side(a, b->device, b->address);
    uct_iov_t first = {blank(size), size, .count = 1}, second = {blank(size), size, .count = 1};
    fill(region.bytes, size, 1);
    OK(RUN(get_entry(other, &second, region.address, region.key.rkey, DONE)));

    ucs_status_t status = get_entry(a->ep, &first, region.address, region.key.rkey, DONE);
    OK(uct_ep_flush(a->ep, UCT_FLUSH_FLAG_CANCEL, NULL));
    STATUS(ended(status), HAS(INTER_NODE) ? UCS_ERR_CANCELED : UCS_OK);
    STATUS(uct_ep_check(a->ep, 0, NULL), UCS_ERR_CANCELED);
    memset(first.buffer, BLANK, size);

    fill(region.bytes, size, 2);
    OK(RUN(get_entry(other, &second, region.address, region.key.rkey, DONE)));
    verify(second.buffer, size, 2);
    CHECK(is_blank(first.buffer, size));
    uct_ep_destroy(other);
    discard(first.buffer);
    discard(second.buffer);
    close_region(&region);
}
