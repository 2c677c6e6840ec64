/* The calls of ucp_compat.h, which Debian's MPIs still use. */
#include "harness.h"

#define BYTES ucp_dt_make_contig(1)

/* These callbacks get no argument of their own, so they write into the request. */
typedef struct {
    unsigned calls;
    ucs_status_t status;
    ucp_tag_recv_info_t info;
} record_t;

static void clear_record(void *request)
{
    *(record_t *)request = (record_t){0};
}

static void with_records(ucp_params_t *params)
{
    params->field_mask |= UCP_PARAM_FIELD_REQUEST_SIZE | UCP_PARAM_FIELD_REQUEST_INIT;
    params->request_size = sizeof(record_t);
    params->request_init = clear_record;
}

static void on_sent(void *request, ucs_status_t status)
{
    record_t *record = request;
    record->calls++;
    record->status = status;
}

static void on_received(void *request, ucs_status_t status, ucp_tag_recv_info_t *info)
{
    on_sent(request, status);
    ((record_t *)request)->info = *info;
}

static void finish_request(record_t *record)
{
    CHECK(!UCS_PTR_IS_ERR(record));
    if (!record)
        return;
    WAIT_UNTIL(ucp_request_is_completed(record));
    EQUAL(record->calls, 1);
    OK(record->status);
    clear_record(record);
    ucp_request_release(record);
}

/* A receive returns a request even when its message was waiting. */
static void finish_receive_request(record_t *record, uint8_t *buffer, size_t size)
{
    ucp_tag_recv_info_t tested, polled;
    CHECK(UCS_PTR_IS_PTR(record));
    WAIT_UNTIL(ucp_tag_recv_request_test(record, &polled) != UCS_INPROGRESS);
    OK(ucp_request_test(record, &tested));
    CHECK(record->info.sender_tag == 7 && polled.sender_tag == 7 && tested.sender_tag == 7);
    CHECK(record->info.length == size && polled.length == size && tested.length == size);
    finish_request(record);
    verify(buffer, size, 7);
    discard(buffer);
}

static void send_and_receive(__typeof__(ucp_tag_send_nb) *send, bool unexpected)
{
    FOR_EACH_SAMPLE(size) {
        if (SENDER) {
            uint8_t *buffer = filled(size, 7);
            BARRIER();
            finish_request(send(EP, buffer, size, BYTES, 7, on_sent));
            discard(buffer);
            continue;
        }
        uint8_t *buffer = blank(size);
        if (unexpected)
            let_arrive(7);
        record_t *record = ucp_tag_recv_nb(me.worker, buffer, size, BYTES, 0, 0, on_received);
        if (!unexpected)
            BARRIER();
        finish_receive_request(record, buffer, size);
    }
}

CASE(send_nb_and_recv_nb, .adjust = with_records)
{
    send_and_receive(ucp_tag_send_nb, false);
    send_and_receive(ucp_tag_send_nb, true);
}

CASE(send_sync_nb, .adjust = with_records)
{
    send_and_receive(ucp_tag_send_sync_nb, false);
    send_and_receive(ucp_tag_send_sync_nb, true);
}

CASE(msg_recv_nb, .adjust = with_records)
{
    FOR_EACH_SAMPLE(size) {
        if (SENDER) {
            send_message(EP, 7, size);
            continue;
        }
        uint8_t *buffer = blank(size);
        ucp_tag_message_h message = take_message(7, size);
        finish_receive_request(
            ucp_tag_msg_recv_nb(me.worker, buffer, size, BYTES, message, on_received), buffer,
            size);
    }
}

CASE(send_nbr_and_recv_nbr)
{
    ucp_context_attr_t attributes = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE};
    OK(ucp_context_query(me.context, &attributes));
    _Alignas(16) uint8_t storage[attributes.request_size];
    void *request = storage + sizeof storage;

    for (int unexpected = 0; unexpected < 2; unexpected++) {
        FOR_EACH_SAMPLE(size) {
            memset(storage, 0xa5, sizeof storage);
            uint8_t *buffer = SENDER ? filled(size, size) : blank(size);
            if (SENDER) {
                BARRIER();
                ucs_status_t status = ucp_tag_send_nbr(EP, buffer, size, BYTES, 7, request);
                for (; status == UCS_INPROGRESS; status = ucp_request_check_status(request))
                    progress();
                OK(status);
            } else {
                ucp_tag_recv_info_t info;
                if (unexpected)
                    let_arrive(7);
                CHECK(ucp_tag_recv_nbr(me.worker, buffer, size, BYTES, 7, EXACT, request) >= 0);
                if (!unexpected)
                    BARRIER();
                WAIT_UNTIL(ucp_tag_recv_request_test(request, &info) != UCS_INPROGRESS);
                OK(ucp_request_check_status(request));
                CHECK(info.sender_tag == 7 && info.length == size);
                verify(buffer, size, size);
            }
            discard(buffer);
        }
    }
}

CASE(flushes, .adjust = with_records)
{
    greet();
    finish_request(ucp_ep_flush_nb(EP, 0, on_sent));
    finish_request(ucp_worker_flush_nb(me.worker, 0, on_sent));
    OK(ucp_ep_flush(EP));
    OK(ucp_worker_flush(me.worker));
}

CASE(ways_to_close, .unconnected = true)
{
    for (ucp_tag_t way = 0; way < 3; way++) {
        if (SENDER) {
            ucp_ep_h endpoint = new_endpoint(PEER);
            send_message(endpoint, way, 5000);
            if (way == 0)
                OK(await_request(ucp_ep_close_nb(endpoint, UCP_EP_CLOSE_MODE_FLUSH)));
            else if (way == 1)
                OK(await_request(ucp_disconnect_nb(endpoint)));
            else
                ucp_ep_destroy(endpoint);
        } else {
            receive_message(way, 5000);
        }
    }
}
