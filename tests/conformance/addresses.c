/* Worker addresses. Nothing is ever sent to a damaged one. */
#include "harness.h"

/* An address comes without a length, so a damaged one needs readable memory behind it. */
#define ROOM (128 * KIB)

static size_t copy_own_address(uint8_t *copy)
{
    ucp_worker_attr_t attributes = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    OK(ucp_worker_query(me.worker, &attributes));
    memset(copy, 0, ROOM);
    memcpy(copy, attributes.address, attributes.address_length);
    ucp_worker_release_address(me.worker, attributes.address);
    return attributes.address_length;
}

static void expect_refusal(const void *address)
{
    ucp_ep_h endpoint;
    ucp_ep_params_t params = to_address(address);
    CHECK(UCS_STATUS_IS_ERR(ucp_ep_create(me.worker, &params, &endpoint)));
}

CASE(damaged_addresses_are_refused, .beyond_upstream = "does not promise to check addresses")
{
    uint8_t *address = malloc(ROOM);
    for (int byte = 0; byte < 256; byte += 51) {
        note("all bytes %#x", byte);
        expect_refusal(memset(address, byte, ROOM));
    }
    size_t length = copy_own_address(address);
    for (size_t i = 0; i < length; i++) {
        note("a flipped bit in byte %zu of %zu", i, length);
        address[i] ^= 1 << i % 8;
        expect_refusal(address);
        address[i] ^= 1 << i % 8;
    }
    note("half an address");
    memset(address + length / 2, 0, length);
    expect_refusal(address);
    free(address);
    greet();
}

CASE(an_endpoint_needs_an_address)
{
    ucp_ep_h endpoint;
    ucp_ep_params_t params = {0};
    STATUS(ucp_ep_create(me.worker, &params, &endpoint), UCS_ERR_INVALID_PARAM);
}

CASE(an_address_works_at_any_alignment_and_may_be_freed_at_once, .unconnected = true)
{
    uint8_t *storage = malloc(ROOM + 1), *address = storage + 1;
    size_t length = copy_own_address(address);
    tell(PEER, address, length);
    tell_number(PEER, length);
    void *theirs = hear(PEER);
    memcpy(address, theirs, hear_number(PEER));
    free(theirs);

    ucp_ep_params_t params = to_address(address);
    OK(ucp_ep_create(me.worker, &params, &EP));
    explicit_bzero(address, ROOM);
    free(storage);
    greet();
}

static uint64_t identity(void *address)
{
    ucp_worker_address_attr_t attributes = {.field_mask = UCP_WORKER_ADDRESS_ATTR_FIELD_UID};
    OK(ucp_worker_address_query(address, &attributes));
    return attributes.worker_uid;
}

CASE(an_address_identifies_its_worker)
{
    uint8_t *address = malloc(ROOM);
    copy_own_address(address);
    tell_number(PEER, identity(address));
    EQUAL(identity(me.addresses[PEER]), hear_number(PEER));
    EQUAL(identity(address) == identity(me.addresses[PEER]), loopback());
    free(address);
}
