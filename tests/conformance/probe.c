/* Looking at messages before receiving them. */
#include "harness.h"

static void start_message_receive(op_t *op, ucp_tag_message_h message, size_t capacity)
{
    ucp_request_param_t params = receive_params(op);
    op->buffer = blank(capacity);
    op->size = capacity;
    started(op, ucp_tag_msg_recv_nbx(me.worker, op->buffer, capacity, message, &params));
}

CASE(a_peek_leaves_the_message)
{
    FOR_EACH_SAMPLE(size) {
        ucp_tag_t tag = 0x700 + size_index;
        if (SENDER) {
            send_message(EP, tag, size);
            BARRIER();
            continue;
        }
        await_arrival(tag);
        for (int again = 0; again < 2; again++) {
            ucp_tag_recv_info_t info = {0};
            CHECK(!ucp_tag_probe_nb(me.worker, 0x800, 0xf00, again, &info));
            CHECK(ucp_tag_probe_nb(me.worker, 0x7ff, 0xf00, false, &info));
            EQUAL(info.sender_tag, tag);
            EQUAL(info.length, size);
        }
        receive_message(tag, size);
        CHECK(nothing_has_arrived());
        BARRIER();
    }
}

CASE(a_taken_message_matches_no_other_receive)
{
    FOR_EACH_SAMPLE(size) {
        op_t first, second;
        if (SENDER) {
            start_send(&first, EP, 1, size, 10);
            start_send(&second, EP, 1, size + 1, 20);
            finish_send(&second);
            finish_send(&first);
        } else {
            ucp_tag_message_h message = take_message(1, size);
            start_receive(&second, 0, 0, size + 1);
            finish_receive(&second, 1, size + 1, 20);
            start_message_receive(&first, message, size + 9);
            finish_receive(&first, 1, size, 10);
        }
    }
}

CASE(taken_messages_are_received_in_any_order)
{
    size_t count = 2 * sample_count();
    op_t ops[count];
    ucp_tag_message_h messages[count];
    for (size_t i = 0; i < count; i++) {
        if (SENDER)
            (i < count / 2 ? start_send : start_sync_send)(&ops[i], EP, 1, sample_size(i), i);
        else
            messages[i] = take_message(1, sample_size(i));
    }
    for (size_t i = count; i--;) {
        if (SENDER) {
            finish_send(&ops[i]);
        } else {
            start_message_receive(&ops[i], messages[i], sample_size(i));
            finish_receive(&ops[i], 1, sample_size(i), i);
        }
    }
}

CASE(a_posted_receive_hides_its_message)
{
    op_t op;
    if (SENDER) {
        BARRIER();
        start_send(&op, EP, 1, 100000, 1);
        finish_send(&op);
    } else {
        start_receive(&op, 1, EXACT, 100000);
        BARRIER();
        while (!op.done) {
            CHECK(nothing_has_arrived());
            progress();
        }
        finish_receive(&op, 1, 100000, 1);
    }
}

static void receive_while_arriving(bool by_handle)
{
    const size_t size = 12 * MIB + 1;
    op_t op;
    greet();
    if (SENDER) {
        start_send(&op, EP, 1, size, 1);
        progress_when_told();
        finish_send(&op);
        return;
    }
    let_the_message_begin();
    if (by_handle)
        start_message_receive(&op, take_message(1, size), size);
    else
        start_receive(&op, 1, EXACT, size);
    tell_number(PEER, false);
    finish_receive(&op, 1, size, 1);
}

CASE(a_message_is_taken_while_it_arrives, .needs_processes = true)
{
    receive_while_arriving(true);
}

CASE(a_message_is_matched_while_it_arrives, .needs_processes = true)
{
    receive_while_arriving(false);
}
