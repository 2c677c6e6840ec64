/*
 * Which callbacks of UCP_OP_ATTR_FLAG_NO_IMM_CMPL wait for a progress call. Any may run within the
 * call that starts the operation, but programs count on those that never do on upstream.
 */
#include "harness/window.h"

#include <poll.h>

/* From this length on, upstream's default is a rendezvous on every transport. */
#define LONG MIB
/* Here it has changed over on some. */
#define MEDIUM (16 * KIB)
#define AM_ID 1

static op_t op;

static ucp_request_param_t never_immediate(ucp_request_param_t params)
{
    params.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    return params;
}

static void expect_callback_later(ucs_status_ptr_t request)
{
    CHECK(UCS_PTR_IS_PTR(request) && !op.done);
    STATUS(ucp_request_check_status(request), UCS_INPROGRESS);
    started(&op, request);
    OK(await(&op));
}

static void receive_what_has_arrived(size_t size, ucp_tag_t mask, bool is_probed)
{
    if (SENDER) {
        send_message(EP, 1, size);
        return;
    }
    uint8_t *buffer = blank(size);
    await_arrival(1);
    settle();
    ucp_request_param_t params = never_immediate(receive_params(&op));
    expect_callback_later(
        is_probed ? ucp_tag_msg_recv_nbx(me.worker, buffer, size, take_message(1, size), &params)
                  : ucp_tag_recv_nbx(me.worker, buffer, size, 1, mask, &params));
    EQUAL(op.info.length, size);
    verify(buffer, size, 1);
    discard(buffer);
}

static size_t long_enough(void)
{
    return options.upstream && strcmp(options.transport, "posix") ? LONG : MEDIUM;
}

CASE(a_long_receive, .needs_processes = true)
{
    receive_what_has_arrived(long_enough(), EXACT, false);
    receive_what_has_arrived(long_enough(), EXACT, true);
}

/* MPICH 5 completes its request for MPI_ANY_SOURCE only if the callback comes after the call. */
CASE(a_wildcard_receive, .beyond_upstream = "calls back within the call, and MPICH 5 hangs")
{
    FOR_EACH_SAMPLE(size)
        receive_what_has_arrived(size, UINT32_MAX, false);
}

CASE(a_later_callback_ends_a_sleep, .needs_processes = true, .features = UCP_FEATURE_WAKEUP,
     .beyond_upstream = "calls back within the call")
{
    if (SENDER) {
        send_message(EP, 1, 8);
        return;
    }
    await_arrival(1);
    WAIT_UNTIL(ucp_worker_arm(me.worker) == UCS_OK);
    ucp_request_param_t params = never_immediate(receive_params(&op));
    op.buffer = blank(op.size = 8);
    started(&op, ucp_tag_recv_nbx(me.worker, op.buffer, 8, 0, 0, &params));
    struct pollfd event = {.events = POLLIN};
    OK(ucp_worker_get_efd(me.worker, &event.fd));
    EQUAL(poll(&event, 1, -1), 1);
    STATUS(ucp_worker_arm(me.worker), UCS_ERR_BUSY);
    finish_receive(&op, 1, 8, 1);
}

CASE(a_long_send_and_a_long_active_message, .needs_processes = true, .features = UCP_FEATURE_AM)
{
    size_t size = long_enough();
    uint8_t *buffer = SENDER ? filled(size, 1) : blank(size);
    void *data = NULL;
    set_handler(AM_ID, keep_data, &data, UCP_AM_FLAG_PERSISTENT_DATA);
    greet();
    if (SENDER) {
        ucp_request_param_t params = never_immediate(send_params(&op));
        expect_callback_later(ucp_tag_send_nbx(EP, buffer, size, 1, &params));
        params = never_immediate(send_params(&op));
        expect_callback_later(ucp_am_send_nbx(EP, AM_ID, NULL, 0, buffer, size, &params));
    } else {
        receive_message(1, size);
        WAIT_UNTIL(data);
        ucp_request_param_t params = never_immediate(length_params(&op));
        expect_callback_later(ucp_am_recv_data_nbx(me.worker, data, buffer, size, &params));
        verify(buffer, size, 1);
    }
    discard(buffer);
}

RMA_CASE(gets_and_most_puts, .needs_processes = true)
{
    FOR_EACH_ORIGIN(origin) {
        window_t window = open_window(origin, MEDIUM);
        size_t size = origin == ALLOCATED ? MEDIUM : 8;
        if (!OWNER) {
            uint8_t *source = filled(size, 1), *copy = blank(8);
            ucp_request_param_t params = never_immediate(send_params(&op));
            expect_callback_later(ucp_put_nbx(EP, source, size, window.address, window.key, &params));
            OK(flush(&window));
            params = never_immediate(send_params(&op));
            expect_callback_later(ucp_get_nbx(EP, copy, 8, window.address, window.key, &params));
            verify(copy, 8, 1);
            discard(source);
            discard(copy);
        }
        close_window(&window);
    }
}

CASE(a_forced_close_ends_after_them, .needs_processes = true, .handle_errors = true)
{
    if (RECEIVER) {
        receive_message(1, 8);
        return;
    }
    static uint8_t bytes[8 * KIB];
    send_message(EP, 1, 8);
    ucp_request_param_t params = never_immediate(send_params(&op));
    started(&op, ucp_tag_send_nbx(EP, bytes, sizeof bytes, 2, &params));
    close_endpoint(EP, UCP_EP_CLOSE_FLAG_FORCE);
    CHECK(op.done);
    await(&op);
}
