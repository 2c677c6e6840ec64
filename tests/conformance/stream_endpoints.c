/* Which endpoint a stream leads to, and what becomes of it when an endpoint ends. */
#include "harness/sleep.h"
#include "harness/stream.h"

#include <signal.h>

#define STREAM_CASE(name, ...)                                                                 \
    CASE(name, .features = UCP_FEATURE_STREAM, .unconnected = true, __VA_ARGS__)

enum { ENDPOINTS = 5 };

static void close_all(ucp_ep_h endpoints[ENDPOINTS])
{
    BARRIER();
    for (size_t i = 0; i < ENDPOINTS; i++)
        OK(close_endpoint(endpoints[i], 0));
}

STREAM_CASE(endpoints_are_joined_in_the_order_of_their_making)
{
    ucp_ep_h endpoints[ENDPOINTS];
    for (size_t i = 0; i < ENDPOINTS; i++)
        endpoints[i] = paired_endpoint(NULL);
    for (size_t i = ENDPOINTS; i--;)
        write_pattern(endpoints[i], 20000 * i + 1, 2 * i + me.rank);
    for (size_t i = 0; i < ENDPOINTS; i++)
        read_pattern(endpoints[i], 20000 * i + 1, 2 * i + PEER);
    close_all(endpoints);
}

STREAM_CASE(data_waits_for_an_endpoint_that_is_made_later, .needs_processes = true)
{
    ucp_ep_h endpoints[ENDPOINTS];
    if (RECEIVER) {
        BARRIER();
        settle();
    }
    for (size_t i = 0; i < ENDPOINTS; i++) {
        endpoints[i] = paired_endpoint(NULL);
        (SENDER ? write_pattern : read_pattern)(endpoints[i], 20000 * i + 1, i);
    }
    if (SENDER)
        BARRIER();
    for (size_t i = 0; i < ENDPOINTS; i++)
        (SENDER ? read_pattern : write_pattern)(endpoints[i], 100, i);
    close_all(endpoints);
}

STREAM_CASE(each_peer_has_a_stream_of_its_own, .ranks = 4)
{
    if (me.rank != 0) {
        EP = new_endpoint(0);
        write_pattern(EP, 30000, me.rank);
        read_pattern(EP, 100, me.rank);
        return;
    }
    for (int rank = me.ranks; --rank;) {
        me.endpoints[rank] = new_endpoint(rank);
        read_pattern(me.endpoints[rank], 30000, rank);
        write_pattern(me.endpoints[rank], 100, rank);
    }
}

STREAM_CASE(an_endpoint_to_its_own_worker_reads_its_own_writes)
{
    if (RECEIVER)
        return;
    ucp_address_t *address;
    size_t length;
    OK(ucp_worker_get_address(me.worker, &address, &length));
    ucp_ep_params_t params = to_address(address);
    OK(ucp_ep_create(me.worker, &params, &EP));
    ucp_worker_release_address(me.worker, address);
    FOR_EACH_SAMPLE(size) {
        write_pattern(EP, size + 1, size);
        read_pattern(EP, size + 1, size);
    }
}

static bool none_is_ready(void)
{
    ucp_stream_poll_ep_t ready;
    return ucp_stream_worker_poll(me.worker, &ready, 1, 0) == 0;
}

STREAM_CASE(a_poll_names_the_endpoints_with_data)
{
    ucp_ep_h endpoints[ENDPOINTS];
    for (size_t i = 0; i < ENDPOINTS; i++)
        endpoints[i] = paired_endpoint(&endpoints[i]);
    for (size_t round = 0; round < 3; round++) {
        CHECK(SENDER || none_is_ready());
        BARRIER();
        /* One endpoint stays silent. */
        for (size_t i = 0; SENDER && i < ENDPOINTS; i++)
            if (i != round)
                write_pattern(endpoints[i], 50, i);
        for (size_t left = ENDPOINTS - 1; RECEIVER && left;) {
            ucp_stream_poll_ep_t ready[3] = {[2].user_data = &left};
            ssize_t count;
            settle();
            WAIT_UNTIL((count = ucp_stream_worker_poll(me.worker, ready, 2, 0)));
            CHECK(count > 0 && count <= 2 && ready[2].user_data == &left);
            for (left -= count; count--;) {
                size_t i = (ucp_ep_h *)ready[count].user_data - endpoints;
                CHECK(i < ENDPOINTS && i != round && ready[count].ep == endpoints[i]);
                read_pattern(endpoints[i], 50, i);
            }
        }
    }
    close_all(endpoints);
}

/* The first byte shows that the rest, which was written with it, has arrived. */
static void leave_data_unread(ucp_ep_h endpoint)
{
    op_t op;
    uint8_t byte;
    if (SENDER)
        return write_pattern(endpoint, 100, 1);
    start_read(&op, endpoint, &byte, 1, WAITALL);
    OK(await(&op));
}

STREAM_CASE(closing_drops_unread_data)
{
    ucp_ep_h closed = paired_endpoint(NULL);
    EP = paired_endpoint(NULL);
    leave_data_unread(closed);
    BARRIER();
    OK(close_endpoint(closed, 0));
    BARRIER();
    CHECK(none_is_ready());
    BARRIER();
    (SENDER ? write_pattern : read_pattern)(EP, 100, 2);
}

STREAM_CASE(data_for_a_closed_endpoint_reaches_no_other)
{
    ucp_ep_h closed = paired_endpoint(NULL);
    if (RECEIVER)
        OK(close_endpoint(closed, 0));
    BARRIER();
    EP = paired_endpoint(NULL);
    if (SENDER) {
        FOR_EACH_SAMPLE(size)
            write_pattern(closed, size, 1);
        OK(close_endpoint(closed, 0));
    }
    (SENDER ? write_pattern : read_pattern)(EP, 100, 2);
    BARRIER();
    CHECK(none_is_ready());
}

STREAM_CASE(closing_cancels_the_reads)
{
    op_t ops[3];
    uint8_t bytes[LENGTH(ops)][200];
    EP = paired_endpoint(NULL);
    leave_data_unread(EP);
    for (size_t i = 0; i < LENGTH(ops); i++)
        start_read(&ops[i], EP, bytes[i], sizeof *bytes, WAITALL);
    BARRIER();
    OK(close_endpoint(EP, 0));
    for (size_t i = 0; i < LENGTH(ops); i++)
        STATUS(await(&ops[i]), UCS_ERR_CANCELED);
}

STREAM_CASE(closing_delivers_the_writes)
{
    FOR_EACH_SAMPLE(sample) {
        size_t size = sample + 1;
        EP = paired_endpoint(NULL);
        if (SENDER) {
            op_t op;
            uint8_t *bytes = filled(size, size);
            start_write(&op, EP, bytes, size);
            OK(close_endpoint(EP, 0));
            OK(await(&op));
            discard(bytes);
            BARRIER();
        } else {
            read_pattern(EP, size, size);
            BARRIER();
            OK(close_endpoint(EP, 0));
        }
    }
}

STREAM_CASE(a_killed_peer_fails_the_reads, .needs_processes = true, .handle_errors = true,
            .rank_1_dies = true)
{
    op_t op;
    uint8_t bytes[8];
    EP = paired_endpoint(NULL);
    write_pattern(EP, 100, me.rank);
    read_pattern(EP, 100, PEER);
    BARRIER();
    if (me.rank == 1)
        raise(SIGKILL);
    start_read(&op, EP, bytes, sizeof bytes, WAITALL);
    CHECK(UCS_STATUS_IS_ERR(await(&op)));
    WAIT_UNTIL(endpoint_errors.count);
    close_endpoint(EP, UCP_EP_CLOSE_FLAG_FORCE);
}

CASE(data_wakes_the_reader, .features = UCP_FEATURE_STREAM | UCP_FEATURE_WAKEUP,
     .needs_processes = true)
{
    FOR_EACH_SAMPLE(size) {
        if (SENDER) {
            hear_number(PEER);
            write_pattern(EP, size + 1, size);
            continue;
        }
        fall_quiet();
        tell_number(PEER, 0);
        SLEEP_UNTIL(!none_is_ready());
        read_pattern(EP, size + 1, size);
    }
}
