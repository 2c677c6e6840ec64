/* Addresses, keys and peers that cannot be used, and what the log says of each. */
#include "../conformance/harness/server.h"
#include "raw.h"

static void expect_bad_address(const void *address, const char *reason)
{
    ucp_ep_h endpoint;
    ucp_ep_params_t params = to_address(address);
    capture_log();
    ucs_status_t status = ucp_ep_create(me.worker, &params, &endpoint);
    EXPECT_LOGGED(reason);
    CHECK(UCS_STATUS_IS_ERR(status));
}

static void expect_bad_key(const void *packed, const char *reason)
{
    ucp_rkey_h key;
    capture_log();
    ucs_status_t status = ucp_ep_rkey_unpack(EP, packed, &key);
    EXPECT_LOGGED(reason);
    CHECK(UCS_STATUS_IS_ERR(status));
}

CASE(a_bad_address_is_named)
{
    uint8_t *address = address_of(me.worker);
    address[SECRET_AT] ^= 1;
    expect_bad_address(address, "damaged");
    address[WIRE_VERSION_AT] = 99;
    reseal(address);
    expect_bad_address(address, "wire version 99");
    address[4] = 77;
    expect_bad_address(address, "format 77");
    greet();
}

RMA_CASE(a_bad_key_is_named)
{
    FOR_EACH_ORIGIN(origin) {
        ucp_mem_h handle = new_memory(origin, 100);
        void *bytes = query_memory(handle).address;
        uint8_t *key;
        size_t length;
        OK(ucp_rkey_pack(me.context, handle, (void **)&key, &length));
        for (size_t i = 0; i < length; i++) {
            key[i] ^= 1 << i % 8;
            expect_bad_key(key, i < 3 ? "not made by ucx-rs" : i == 3 ? "format" : "damaged");
            key[i] ^= 1 << i % 8;
        }
        ucp_rkey_buffer_release(key);
        OK(ucp_mem_unmap(me.context, handle));
        if (origin == REGISTERED)
            free(bytes);
    }
    greet();
}

CASE(a_client_of_another_wire_version_is_named)
{
    listen_anywhere(&server, keeping_requests);
    capture_log();
    CHECK(await_hang_up(connect_raw(server.port, "UXRL\143\1\0\0", 8)) > 0);
    EXPECT_LOGGED("wire version 99");
    stop_server(&server);
    greet();
}

static bool has_logged(void)
{
    return lseek(STDERR_FILENO, 0, SEEK_CUR) > 0;
}

/* Rank 1 runs on upstream's UCX, and ends without a word. */
RMA_CASE(upstream_is_named, .unconnected = true, .handle_errors = true)
{
    listen_anywhere(&server, keeping_requests);
    if (me.rank == 1) {
        void *key;
        size_t length;
        OK(ucp_rkey_pack(me.context, new_memory(ALLOCATED, 100), &key, &length));
        tell(PEER, key, length);
        connect_to(hear_number(PEER));
        tell_number(PEER, server.port);
        hear_number(PEER);
        _exit(0);
    }
    expect_bad_address(me.addresses[1], "upstream UCX");
    EP = endpoint_between(me.worker, me.worker);
    void *key = hear(PEER);
    expect_bad_key(key, "upstream UCX");
    free(key);

    capture_log();
    tell_number(PEER, server.port);
    uint16_t port = hear_number(PEER);
    WAIT_UNTIL(has_logged());
    EXPECT_LOGGED("upstream UCX");
    EQUAL(server.count, 0);

    capture_log();
    ucp_ep_h client = connect_to(port);
    WAIT_UNTIL(has_logged());
    EXPECT_LOGGED("upstream UCX");
    close_endpoint(client, UCP_EP_CLOSE_FLAG_FORCE);
    stop_server(&server);
    tell_number(PEER, 0);
}

RMA_CASE(an_access_outside_a_region_is_named)
{
    window_t window = open_window(ALLOCATED, 100);
    capture_log();
    uint64_t word = 0;
    if (!OWNER)
        STATUS(get(&window, 96, &word, 8), UCS_ERR_INVALID_ADDR);
    BARRIER();
    const char *log = captured_log();
    CHECK(!OWNER || (strstr(log, "get of 8 bytes") && strstr(log, "covers only 100 bytes")));
    close_window(&window);
}
