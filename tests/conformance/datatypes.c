/* Contiguous, scattered and generic data, in every pairing. */
#include "harness/layout.h"

static void send_as(layout_t layout, size_t size, bool synchronous)
{
    op_t op;
    data_t data;
    make(&data, layout, filled(size, size), size);
    ucp_request_param_t params = with_datatype(send_params(&op), data.datatype);
    started(&op, (synchronous ? ucp_tag_send_sync_nbx : ucp_tag_send_nbx)(EP, data.buffer,
                                                                          data.count, 1, &params));
    OK(await(&op));
    unmake(&data);
    discard(data.bytes);
}

static void start_receive_as(op_t *op, data_t *data)
{
    ucp_request_param_t params = with_datatype(receive_params(op), data->datatype);
    started(op, ucp_tag_recv_nbx(me.worker, data->buffer, data->count, 1, EXACT, &params));
}

/* Posts the receive before or after the arrival of the message, and waits for it. */
static ucs_status_t receive_as(op_t *op, data_t *data, bool unexpected)
{
    if (unexpected)
        let_arrive(1);
    start_receive_as(op, data);
    if (!unexpected)
        BARRIER();
    return await(op);
}

static void transfer(layout_t from, layout_t to, size_t size, bool unexpected)
{
    note("%zu bytes from %s to %s, %s", size, layout_names[from], layout_names[to],
         unexpected ? "unexpected" : "expected");
    if (SENDER) {
        BARRIER();
        send_as(from, size, size % 3 == 2);
        return;
    }
    op_t op;
    data_t data;
    size_t spare = unexpected ? 16 : 0;
    make(&data, to, blank(size + spare), size + spare);
    OK(receive_as(&op, &data, unexpected));
    EQUAL(op.info.length, size);
    EQUAL(data.unpacked, is_generic(&data) ? size : 0);
    unmake(&data);
    verify(data.bytes, size, size);
    CHECK(is_blank(data.bytes + size, spare));
    discard(data.bytes);
}

static void transfer_from(layout_t from)
{
    for (layout_t to = CONTIGUOUS; to <= GENERIC; to++) {
        FOR_EACH_SAMPLE(size) {
            transfer(from, to, size, false);
            transfer(from, to, size, true);
        }
    }
}

CASE(from_contiguous)
{
    transfer_from(CONTIGUOUS);
}

CASE(from_scattered)
{
    transfer_from(SCATTERED);
}

CASE(from_generic)
{
    transfer_from(GENERIC);
}

CASE(from_a_pack_that_returns_less_than_asked)
{
    transfer_from(STINGY_GENERIC);
}

/* MPICH's datatypes fail a receive whose pieces split a number. */
CASE(a_message_matched_while_it_arrives_is_cut_between_numbers, .needs_processes = true,
     .setting = "UCX_TCP_SNDBUF=32k", .beyond_upstream = "cuts where its fragments end")
{
    for (size_t size = 250000; size > 100000; size -= 10000) {
        op_t op;
        if (SENDER) {
            start_send(&op, EP, 1, size, size);
            progress_when_told();
            finish_send(&op);
        } else {
            data_t data;
            make(&data, GENERIC, blank(size), size);
            let_the_message_begin();
            for (size_t more = size / 10000 % 3; more > 0; more--)
                progress();
            start_receive_as(&op, &data);
            tell_number(PEER, false);
            OK(await(&op));
            EQUAL(data.cuts % sizeof(double), 0);
            unmake(&data);
            verify(data.bytes, size, size);
            discard(data.bytes);
        }
        BARRIER();
    }
}

CASE(a_cancelled_generic_receive_is_finished, .beyond_upstream = "does not call finish")
{
    op_t op;
    data_t data;
    make(&data, GENERIC, blank(100), 100);
    start_receive_as(&op, &data);
    ucp_request_cancel(me.worker, op.request);
    STATUS(await(&op), UCS_ERR_CANCELED);
    EQUAL(data.finishes, data.starts);
    ucp_dt_destroy(data.datatype);
    discard(data.bytes);
}

/* Receives into a generic type that is `lacking` bytes short, or whose unpack fails. */
static void fail_to_receive(size_t lacking, ucs_status_t unpack_status, ucs_status_t expected)
{
    for (int unexpected = 0; unexpected < 2; unexpected++) {
        FOR_EACH_SAMPLE(size) {
            if (SENDER) {
                BARRIER();
                send_as(GENERIC, size + 1, false);
                continue;
            }
            op_t op;
            data_t data;
            make(&data, GENERIC, blank(size + 1 - lacking), size + 1 - lacking);
            data.unpack_status = unpack_status;
            STATUS(receive_as(&op, &data, unexpected), expected);
            unmake(&data);
            discard(data.bytes);
        }
    }
}

CASE(a_truncated_generic_receive_is_finished)
{
    fail_to_receive(1, UCS_OK, UCS_ERR_MESSAGE_TRUNCATED);
}

CASE(a_failed_unpack_fails_the_receive,
     .beyond_upstream = "then calls the type outside start and finish")
{
    fail_to_receive(0, UCS_ERR_IO_ERROR, UCS_ERR_IO_ERROR);
}
