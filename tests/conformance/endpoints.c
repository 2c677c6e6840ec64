/* Opening, flushing and closing endpoints. */
#include "harness.h"

CASE(an_unused_endpoint_holds_no_descriptor, .unconnected = true, .needs_processes = true,
     .beyond_upstream = "opens a TCP socket for each endpoint")
{
    ucp_ep_h endpoints[100];
    size_t before = open_descriptors();
    BARRIER();
    for (size_t i = 0; i < LENGTH(endpoints); i++)
        endpoints[i] = new_endpoint(PEER);
    BARRIER();
    settle();
    EQUAL(open_descriptors(), before);
    BARRIER();

    EP = endpoints[0];
    greet();
    for (size_t i = 1; i < LENGTH(endpoints); i++)
        OK(close_endpoint(endpoints[i], 0));
}

CASE(both_ranks_send_first, .unconnected = true, .needs_processes = true)
{
    size_t count = 3 * sample_count();
    op_t ops[count];
    EP = new_endpoint(PEER);
    for (size_t i = 0; i < count; i++)
        start_send(&ops[i], EP, 1, sample_size(i), i + me.rank);
    /* Neither progresses until both have begun. */
    tell_number(PEER, 0);
    hear_number_idle(PEER);

    for (size_t i = 0; i < count; i++) {
        op_t op;
        start_receive(&op, 1, EXACT, sample_size(i));
        finish_receive(&op, 1, sample_size(i), i + PEER);
    }
    for (size_t i = 0; i < count; i++)
        finish_send(&ops[i]);
}

CASE(the_receiver_needs_no_endpoint, .unconnected = true)
{
    if (SENDER)
        EP = new_endpoint(PEER);
    FOR_EACH_SAMPLE(size) {
        if (SENDER) {
            op_t op;
            start_sync_send(&op, EP, 1, size, 1);
            finish_send(&op);
        } else {
            receive_message(1, size);
        }
    }
}

CASE(closing_one_endpoint_leaves_the_others_to_the_same_peer)
{
    greet();
    for (ucp_tag_t round = 0; round < 20; round++) {
        size_t size = sample_size(round);
        if (SENDER) {
            ucp_ep_h other = new_endpoint(PEER);
            send_message(other, round, size);
            OK(close_endpoint(other, 0));
            send_message(EP, 100 + round, size);
        } else {
            receive_message(round, size);
            receive_message(100 + round, size);
        }
    }
}

CASE(reopening_leaks_no_descriptors, .unconnected = true,
     .beyond_upstream = "keeps sockets open after a rendezvous")
{
    enum { ROUNDS = 60 };
    size_t before = open_descriptors();
    for (int round = 0; round < ROUNDS; round++) {
        EP = new_endpoint(PEER);
        greet();
        OK(close_endpoint(EP, 0));
    }
    BARRIER();
    WAIT_UNTIL(open_descriptors() < before + ROUNDS / 4);
}

typedef enum { FLUSH_ENDPOINT, FLUSH_WORKER, CLOSE } ending_t;

/* After the ending, the sender does not progress again until all has been received. */
static void deliver_by(ending_t ending)
{
    enum { COUNT = 500, SIZE = 2000 };
    op_t ops[COUNT];
    greet();
    if (RECEIVER) {
        for (size_t i = 0; i < COUNT; i++)
            start_receive(&ops[i], 1, EXACT, SIZE);
        BARRIER();
        for (size_t i = 0; i < COUNT; i++)
            finish_receive(&ops[i], 1, SIZE, i);
        tell_number(PEER, 0);
        return;
    }
    BARRIER();
    for (size_t i = 0; i < COUNT; i++)
        start_send(&ops[i], EP, 1, SIZE, i);

    op_t op;
    ucp_request_param_t params = send_params(&op);
    if (ending == FLUSH_ENDPOINT) {
        started(&op, ucp_ep_flush_nbx(EP, &params));
    } else if (ending == FLUSH_WORKER) {
        started(&op, ucp_worker_flush_nbx(me.worker, &params));
    } else {
        started(&op, ucp_ep_close_nbx(EP, &params));
        EP = NULL;
    }
    OK(await(&op));
    /* No flush waits for a rendezvous, and upstream's for a worker covers no tagged send. */
    if (loopback() || threshold_is("0") || (options.upstream && ending == FLUSH_WORKER))
        hear_number(PEER);
    else
        hear_number_idle(PEER);
    for (size_t i = 0; i < COUNT; i++)
        finish_send(&ops[i]);
}

CASE(flushing_an_endpoint_delivers_its_sends)
{
    deliver_by(FLUSH_ENDPOINT);
}

CASE(flushing_a_worker_delivers_its_sends)
{
    deliver_by(FLUSH_WORKER);
}

CASE(closing_delivers_the_sends, .beyond_upstream = "may cancel a rendezvous")
{
    deliver_by(CLOSE);
}

CASE(closing_waits_for_a_large_send, .beyond_upstream = "may cancel a rendezvous")
{
    const size_t size = 2 * MIB;
    if (RECEIVER) {
        await_arrival(1);
        settle();
        receive_message(1, size);
        return;
    }
    op_t op;
    start_send(&op, EP, 1, size, 1);
    OK(close_endpoint(EP, 0));
    finish_send(&op);
}

/* The answer to a synchronous send waits behind a backlog that belongs to another endpoint. */
CASE(closing_delivers_the_answers_that_the_peer_waits_for, .needs_processes = true,
     .setting = "UCX_RNDV_THRESH=inf", .beyond_upstream = "gives each endpoint a connection of its own")
{
    static op_t backlog[600];
    const size_t size = 16 * KIB;
    greet();
    if (SENDER) {
        op_t op;
        start_sync_send(&op, EP, 1, 8, 1);
        hear_number_idle(PEER);
        finish_send(&op);
        tell_number(PEER, 0);
        for (size_t i = 0; i < LENGTH(backlog); i++)
            receive_message(2, size);
        return;
    }
    await_arrival(1);
    ucp_ep_h other = new_endpoint(PEER);
    for (size_t i = 0; i < LENGTH(backlog); i++)
        start_send(&backlog[i], other, 2, size, 2);
    receive_message(1, 8);
    tell_number(PEER, 0);
    OK(close_endpoint(EP, 0));
    hear_number_idle(PEER);
    for (size_t i = 0; i < LENGTH(backlog); i++)
        finish_send(&backlog[i]);
    OK(close_endpoint(other, 0));
}

static void close_beside_an_idle_peer(void)
{
    if (SENDER) {
        hear_number(PEER);
        OK(close_endpoint(EP, 0));
        tell_number(PEER, 0);
    } else {
        tell_number(PEER, 0);
        hear_number_idle(PEER);
    }
}

CASE(closing_an_unused_endpoint_does_not_wait_for_the_peer, .needs_processes = true,
     .beyond_upstream = "may wait over TCP")
{
    close_beside_an_idle_peer();
}

CASE(closing_a_used_endpoint_does_not_wait_for_the_peer, .needs_processes = true,
     .beyond_upstream = "may wait over TCP")
{
    greet();
    FOR_EACH_SAMPLE(size) {
        pass_message(1, size);
    }
    close_beside_an_idle_peer();
}

CASE(a_forced_close_ends_the_sends, .needs_processes = true, .handle_errors = true)
{
    size_t count = 4 * sample_count();
    op_t ops[count];
    greet();
    if (RECEIVER) {
        tell_number(PEER, 0);
        hear_number_idle(PEER);
        /* What is left of the abandoned messages must do no harm. */
        settle();
        return;
    }
    hear_number(PEER);
    for (size_t i = 0; i < count; i++)
        (i % 3 ? start_send : start_sync_send)(&ops[i], EP, 1, sample_size(i), i);
    OK(close_endpoint(EP, UCP_EP_CLOSE_FLAG_FORCE));
    for (size_t i = 0; i < count; i++) {
        note("send %zu, of %zu bytes", i, sample_size(i));
        ucs_status_t status = await(&ops[i]);
        if (i % 3 == 0 || status != UCS_OK)
            STATUS(status, UCS_ERR_CANCELED);
        discard(ops[i].buffer);
    }
    EQUAL(endpoint_errors.count, 0);
    tell_number(PEER, 0);
}

/* A receive that matches an abandoned message gets all of it or fails, and later ones work. */
CASE(a_forced_close_does_not_deliver_a_reused_buffer, .needs_processes = true,
     .handle_errors = true, .unconnected = true,
     .beyond_upstream = "does not promise what becomes of the receive")
{
    const size_t size = 24 * MIB;
    op_t op;
    if (SENDER) {
        EP = new_endpoint(PEER);
        start_send(&op, EP, 1, size, 1);
        progress_when_told();
        OK(close_endpoint(EP, UCP_EP_CLOSE_FLAG_FORCE));
        STATUS(await(&op), UCS_ERR_CANCELED);
        memset(op.buffer, 0, size);
        tell_number(PEER, 0);
        EP = new_endpoint(PEER);
        send_message(EP, 2, 5000);
        BARRIER();
    } else {
        let_the_message_begin();
        tell_number(PEER, false);
        hear_number_idle(PEER);
        start_receive(&op, 1, EXACT, size);
        if (await(&op) == UCS_OK)
            verify(op.buffer, size, 1);
        receive_message(2, 5000);
        BARRIER();
    }
    discard(op.buffer);
}

CASE(an_endpoint_keeps_its_name_and_user_data, .unconnected = true)
{
    ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_USER_DATA |
                      UCP_EP_PARAM_FIELD_NAME,
        .address = me.addresses[PEER],
        .user_data = &params,
        .name = "neighbour",
    };
    ucp_ep_attr_t attributes = {.field_mask = UCP_EP_ATTR_FIELD_NAME | UCP_EP_ATTR_FIELD_USER_DATA};
    OK(ucp_ep_create(me.worker, &params, &EP));
    OK(ucp_ep_query(EP, &attributes));
    CHECK(attributes.user_data == &params);
    /* Upstream keeps names in debugging builds only. */
    CHECK(options.upstream || !strcmp(attributes.name, "neighbour"));
    greet();
}
