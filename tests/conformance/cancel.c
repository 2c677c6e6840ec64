/* Cancelling requests. */
#include "harness.h"

static void finish_cancelled(op_t *op)
{
    STATUS(await(op), UCS_ERR_CANCELED);
    CHECK(is_blank(op->buffer, op->size));
    discard(op->buffer);
}

CASE(a_cancelled_receive_leaves_the_message_to_the_next)
{
    FOR_EACH_SAMPLE(size) {
        if (SENDER) {
            BARRIER();
            send_message(EP, 1, size);
            continue;
        }
        op_t exact, wildcard;
        start_receive(&exact, 1, EXACT, size);
        start_receive(&wildcard, 0, 0, size);
        ucp_request_cancel(me.worker, wildcard.request);
        ucp_request_cancel(me.worker, exact.request);
        BARRIER();
        receive_message(1, size);
        finish_cancelled(&exact);
        finish_cancelled(&wildcard);
    }
}

CASE(the_other_receives_keep_their_order)
{
    enum { COUNT = 90 };
    op_t ops[COUNT];
    if (SENDER) {
        BARRIER();
        for (size_t i = 1; i < COUNT; i += 3)
            start_send(&ops[i], EP, 1, 16, i);
        for (size_t i = 1; i < COUNT; i += 3)
            finish_send(&ops[i]);
        return;
    }
    for (size_t i = 0; i < COUNT; i++)
        start_receive(&ops[i], 1, i % 2 ? EXACT : 0xff, 16);
    for (size_t i = 0; i < COUNT; i++)
        if (i % 3 != 1)
            ucp_request_cancel(me.worker, ops[i].request);
    BARRIER();
    for (size_t i = 0; i < COUNT; i++) {
        if (i % 3 == 1)
            finish_receive(&ops[i], 1, 16, i);
        else
            finish_cancelled(&ops[i]);
    }
}

CASE(cancelling_a_finished_request_changes_nothing)
{
    if (SENDER) {
        BARRIER();
        send_message(EP, 1, 64);
        return;
    }
    op_t received, cancelled;
    start_receive(&received, 1, EXACT, 64);
    start_receive(&cancelled, 2, EXACT, 64);
    BARRIER();
    ucp_request_cancel(me.worker, cancelled.request);
    WAIT_UNTIL(received.done && cancelled.done);
    ucp_request_cancel(me.worker, received.request);
    ucp_request_cancel(me.worker, cancelled.request);
    finish_receive(&received, 1, 64, 1);
    finish_cancelled(&cancelled);
}

CASE(a_matched_receive_is_not_cancelled)
{
    FOR_EACH_SAMPLE(size) {
        if (SENDER) {
            send_message(EP, 1, size);
            continue;
        }
        op_t op;
        await_arrival(1);
        start_receive(&op, 1, EXACT, size);
        if (op.request)
            ucp_request_cancel(me.worker, op.request);
        finish_receive(&op, 1, size, 1);
    }
}

CASE(on_request_a_send_that_has_left_is_not_cancelled, .setting = "UCX_CANCEL_AT_RECEIVER=n")
{
    greet();
    FOR_EACH_SAMPLE(size) {
        if (SENDER) {
            op_t op;
            start_sync_send(&op, EP, 1, size, 1);
            ucp_request_cancel(me.worker, op.request);
            BARRIER();
            finish_send(&op);
        } else {
            BARRIER();
            receive_message(1, size);
        }
    }
}

#define SEND_CASE(name, ...) CASE(name, .beyond_upstream = "cannot cancel a send", __VA_ARGS__)

/* MPI programs look once, and receive their own message if it is not cancelled by then. */
SEND_CASE(a_send_to_oneself_is_cancelled_within_the_call, .needs_processes = true)
{
    ucp_ep_h own = endpoint_between(me.worker, me.worker);
    FOR_EACH_SAMPLE(size) {
        op_t send, receive;
        start_sync_send(&send, own, 1, size, 1);
        ucp_request_cancel(me.worker, send.request);
        CHECK(send.done && nothing_has_arrived());
        STATUS(finish_op(&send), UCS_ERR_CANCELED);

        start_sync_send(&send, own, 1, size, 1);
        await_arrival(1);
        start_receive(&receive, 1, EXACT, size);
        ucp_request_cancel(me.worker, send.request);
        finish_receive(&receive, 1, size, 1);
        finish_send(&send);
    }
    OK(close_endpoint(own, 0));
}

SEND_CASE(an_unmatched_send_is_cancelled)
{
    FOR_EACH_SAMPLE(size) {
        if (SENDER) {
            op_t op;
            start_sync_send(&op, EP, 1, size, 1);
            ucp_request_cancel(me.worker, op.request);
            STATUS(finish_op(&op), UCS_ERR_CANCELED);
        }
        BARRIER();
        CHECK(nothing_has_arrived());
        BARRIER();
    }
    greet();
}

SEND_CASE(a_matched_send_is_not_cancelled)
{
    greet();
    FOR_EACH_SAMPLE(size) {
        op_t op;
        if (RECEIVER)
            start_receive(&op, 1, EXACT, size);
        BARRIER();
        if (RECEIVER) {
            finish_receive(&op, 1, size, 1);
            continue;
        }
        start_sync_send(&op, EP, 1, size, 1);
        ucp_request_cancel(me.worker, op.request);
        finish_send(&op);
    }
}

/* Enough to fill the link, so that some sends are queued, some half sent and some gone. */
SEND_CASE(a_send_is_either_cancelled_or_delivered)
{
    enum { COUNT = 200 };
    uint64_t random = 7;
    op_t ops[COUNT];
    greet();
    for (int i = 0; SENDER && i < COUNT; i++)
        start_send(&ops[i], EP, 100 + i, random_size(&random, MIB), 100 + i);
    for (int i = 0; SENDER && i < COUNT; i++)
        if (ops[i].request)
            ucp_request_cancel(me.worker, ops[i].request);
    for (int i = 0; i < COUNT; i++) {
        if (SENDER) {
            ucs_status_t status = await(&ops[i]);
            CHECK(status == UCS_OK || status == UCS_ERR_CANCELED);
            discard(ops[i].buffer);
            tell_number(PEER, status == UCS_OK ? ops[i].size : SIZE_MAX);
        } else {
            size_t size = hear_number(PEER);
            if (size != SIZE_MAX)
                receive_message(100 + i, size);
        }
    }
    greet();
    CHECK(SENDER || nothing_has_arrived());
}
