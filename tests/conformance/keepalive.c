/*
 * A link between two hosts that is cut. Each case needs hosts of its own, joined by the device
 * "first", and a keepalive that gives up after two seconds.
 */
#include "harness.h"

#define KEEPALIVE_CASE(name)                                                                   \
    CASE(name, .needs_processes = true, .handle_errors = true, .features = UCP_FEATURE_WAKEUP, \
         .beyond_upstream = "has other timers")

/* Rank 0 sleeps, so only the library can make it notice. */
static void cut_the_link(size_t size_in_flight)
{
    if (SENDER)
        send_message(EP, 1, MIB);
    else
        receive_message(1, MIB);
    BARRIER();
    if (RECEIVER) {
        /* Without its address, the host drops what arrives and answers nothing. */
        CHECK(system("PATH=$PATH:/usr/sbin:/sbin; ip address flush dev first") == 0);
        tell_number(PEER, 0);
        hear_number_idle(PEER);
    } else {
        op_t op;
        hear_number(PEER);
        if (size_in_flight)
            start_sync_send(&op, EP, 2, size_in_flight, 2);
        while (!endpoint_errors.count)
            if (!ucp_worker_progress(me.worker))
                OK(ucp_worker_wait(me.worker));
        CHECK(UCS_STATUS_IS_ERR(endpoint_errors.status));
        if (size_in_flight) {
            CHECK(UCS_STATUS_IS_ERR(await(&op)));
            discard(op.buffer);
        }
        tell_number(PEER, 0);
    }
    close_endpoint(EP, UCP_EP_CLOSE_FLAG_FORCE);
    EP = NULL;
}

KEEPALIVE_CASE(an_idle_link_is_cut)
{
    cut_the_link(0);
}

KEEPALIVE_CASE(a_busy_link_is_cut)
{
    cut_the_link(1000);
}

KEEPALIVE_CASE(a_peer_that_does_not_read_is_not_dead)
{
    enum { COUNT = 256, SIZE = 100 * KIB };
    op_t ops[COUNT];
    greet();
    if (RECEIVER) {
        tell_number(PEER, 0);
        hear_number_idle(PEER);
        for (int i = 0; i < COUNT; i++)
            receive_message(100 + i, SIZE);
        return;
    }
    hear_number(PEER);
    for (int i = 0; i < COUNT; i++)
        start_send(&ops[i], EP, 100 + i, SIZE, 100 + i);
    for (double end = now() + 5; now() < end; usleep(10000))
        progress();
    CHECK(!ops[COUNT - 1].done);
    tell_number(PEER, 0);
    for (int i = 0; i < COUNT; i++)
        finish_send(&ops[i]);
    EQUAL(endpoint_errors.count, 0);
}
