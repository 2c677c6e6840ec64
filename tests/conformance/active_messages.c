/* Active messages, through the current calls and the old ones. */
#include "harness.h"

#define REQUEST_ID 3
#define ANSWER_ID 700
#define MAX_MESSAGES 64

#define AM_CASE(name, ...) CASE(name, .features = UCP_FEATURE_AM, __VA_ARGS__)

typedef struct {
    size_t header_length, length;
    uint8_t *header, *copy;
    void *kept;
    bool rendezvous;
    ucp_ep_h reply_endpoint;
} message_t;

/* Where a handler leaves what it got. */
typedef struct {
    bool keep; /* hold on to the library's data whenever it allows that */
    size_t count;
    message_t messages[MAX_MESSAGES];
} rx_t;

static uint8_t *copy_of(const void *data, size_t length)
{
    uint8_t *copy = blank(length);
    return length ? memcpy(copy, data, length) : copy;
}

static ucs_status_t on_message(void *argument, const void *header, size_t header_length,
                               void *data, size_t length, const ucp_am_recv_param_t *param)
{
    rx_t *rx = argument;
    CHECK(rx->count < MAX_MESSAGES);
    message_t *message = &rx->messages[rx->count++];
    *message = (message_t){
        .header_length = header_length,
        .header = copy_of(header, header_length),
        .length = length,
        .rendezvous = param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV,
    };
    if (param->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP)
        message->reply_endpoint = param->reply_ep;
    if (message->rendezvous || (rx->keep && param->recv_attr & UCP_AM_RECV_ATTR_FLAG_DATA)) {
        message->kept = data;
        return UCS_INPROGRESS;
    }
    message->copy = copy_of(data, length);
    return UCS_OK;
}

static void open_rx(rx_t *rx, unsigned id, uint32_t flags)
{
    *rx = (rx_t){.keep = flags & UCP_AM_FLAG_PERSISTENT_DATA};
    set_handler(id, on_message, rx, flags);
}

static void start_fetch(op_t *op, void *descriptor, size_t size)
{
    ucp_request_param_t params = length_params(op);
    op->buffer = blank(size);
    started(op, ucp_am_recv_data_nbx(me.worker, descriptor, op->buffer, size, &params));
}

static void finish_fetch(op_t *op, size_t size)
{
    OK(await(op));
    EQUAL(op->info.length, size);
    verify(op->buffer, size, size);
    discard(op->buffer);
}

/* The seeds of the header and of the data are their lengths. */
static void check_message(message_t *message, size_t header_length, size_t size, bool fetch)
{
    EQUAL(message->header_length, header_length);
    EQUAL(message->length, size);
    verify(message->header, header_length, header_length);
    discard(message->header);
    if (message->copy) {
        verify(message->copy, size, size);
        discard(message->copy);
    } else if (message->rendezvous || fetch) {
        op_t op;
        start_fetch(&op, message->kept, size);
        finish_fetch(&op, size);
    } else {
        verify(message->kept, size, size);
        ucp_am_data_release(me.worker, message->kept);
    }
}

static message_t *expect_message(rx_t *rx, size_t index, size_t header_length, size_t size)
{
    WAIT_UNTIL(rx->count > index);
    check_message(&rx->messages[index], header_length, size, false);
    return &rx->messages[index];
}

static ucs_status_t send_active(ucp_ep_h endpoint, unsigned id, size_t header_length, size_t size,
                                uint32_t flags)
{
    op_t op;
    uint8_t *header = malloc(header_length + 1), *data = filled(size, size);
    fill(header, header_length, header_length);
    ucp_request_param_t params = with_flags(send_params(&op), flags);
    started(&op, ucp_am_send_nbx(endpoint, id, header, header_length, data, size, &params));
    if (flags & UCP_AM_SEND_FLAG_COPY_HEADER)
        memset(header, 0, header_length);
    ucs_status_t status = await(&op);
    free(header);
    discard(data);
    return status;
}

static size_t max_header(void)
{
    ucp_worker_attr_t attributes = {.field_mask = UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER};
    OK(ucp_worker_query(me.worker, &attributes));
    return attributes.max_am_header;
}

static void transfer_each_size(uint32_t flags)
{
    rx_t rx;
    const size_t header_lengths[] = {0, 13, max_header()};
    if (RECEIVER)
        open_rx(&rx, REQUEST_ID, 0);
    BARRIER();
    size_t count = 0;
    FOR_EACH_SAMPLE(size) {
        for (size_t i = 0; i < LENGTH(header_lengths); i++) {
            note("%zu bytes after a header of %zu", size, header_lengths[i]);
            if (SENDER) {
                OK(send_active(EP, REQUEST_ID, header_lengths[i], size, flags));
                continue;
            }
            message_t *message = expect_message(&rx, count++, header_lengths[i], size);
            CHECK(!message->reply_endpoint);
            if (flags & UCP_AM_SEND_FLAG_EAGER)
                CHECK(!message->rendezvous);
            if (flags & UCP_AM_SEND_FLAG_RNDV && size)
                CHECK(message->rendezvous);
        }
        BARRIER();
    }
}

AM_CASE(headers_and_data)
{
    transfer_each_size(0);
}

AM_CASE(eager_on_request)
{
    transfer_each_size(UCP_AM_SEND_FLAG_EAGER);
}

AM_CASE(rendezvous_on_request)
{
    transfer_each_size(UCP_AM_SEND_FLAG_RNDV);
}

AM_CASE(a_copied_header_is_free_at_once)
{
    transfer_each_size(UCP_AM_SEND_FLAG_COPY_HEADER);
}

AM_CASE(an_oversized_header_is_refused, .beyond_upstream = "accepts one over TCP")
{
    STATUS(send_active(EP, REQUEST_ID, max_header() + 1, 8, 0), UCS_ERR_INVALID_PARAM);
}

AM_CASE(an_id_has_sixteen_bits, .beyond_upstream = "accepts a larger one")
{
    rx_t rx;
    ucp_am_handler_param_t params = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB,
        .id = UINT16_MAX + 1,
        .cb = on_message,
    };
    STATUS(ucp_worker_set_am_recv_handler(me.worker, &params), UCS_ERR_INVALID_PARAM);
    if (RECEIVER)
        open_rx(&rx, UINT16_MAX, 0);
    BARRIER();
    if (SENDER) {
        STATUS(send_active(EP, 2 * UINT16_MAX + 1, 0, 8, 0), UCS_ERR_INVALID_PARAM);
        OK(send_active(EP, UINT16_MAX, 0, 9, 0));
    } else {
        expect_message(&rx, 0, 0, 9);
    }
}

AM_CASE(persistent_data_outlives_later_messages)
{
    rx_t rx;
    size_t count = 4 * sample_count();
    if (SENDER) {
        BARRIER();
        for (size_t i = 0; i < count; i++)
            OK(send_active(EP, REQUEST_ID, 4, sample_size(i) + i + 1, UCP_AM_SEND_FLAG_EAGER));
        return;
    }
    open_rx(&rx, REQUEST_ID, UCP_AM_FLAG_PERSISTENT_DATA);
    BARRIER();
    WAIT_UNTIL(rx.count == count);
    for (size_t i = count; i--;) {
        CHECK(rx.messages[i].kept);
        check_message(&rx.messages[i], 4, sample_size(i) + i + 1, i % 3 == 0);
    }
}

AM_CASE(answers_through_the_reply_endpoint, .unconnected = true)
{
    rx_t rx;
    open_rx(&rx, SENDER ? ANSWER_ID : REQUEST_ID, 0);
    if (SENDER)
        EP = new_endpoint(PEER);
    BARRIER();
    FOR_EACH_SAMPLE(size) {
        if (SENDER) {
            OK(send_active(EP, REQUEST_ID, 8, size, UCP_AM_SEND_FLAG_REPLY));
            expect_message(&rx, size_index, 5, size);
        } else {
            ucp_ep_h back = expect_message(&rx, size_index, 8, size)->reply_endpoint;
            CHECK(back && back == rx.messages[0].reply_endpoint);
            OK(send_active(back, ANSWER_ID, 5, size, 0));
        }
    }
}

static ucs_status_t fetch_at_once(void *argument, const void *header UNUSED,
                                  size_t header_length UNUSED, void *data, size_t length,
                                  const ucp_am_recv_param_t *param)
{
    CHECK(param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV);
    start_fetch(argument, data, length);
    return UCS_INPROGRESS;
}

AM_CASE(a_handler_fetches_its_rendezvous)
{
    FOR_EACH_SAMPLE(size) {
        op_t op = {0};
        if (RECEIVER)
            set_handler(REQUEST_ID, fetch_at_once, &op, 0);
        BARRIER();
        if (SENDER)
            OK(send_active(EP, REQUEST_ID, 0, size + 1, UCP_AM_SEND_FLAG_RNDV));
        else
            finish_fetch(&op, size + 1);
    }
}

AM_CASE(an_unwanted_rendezvous_completes_its_send)
{
    rx_t rx;
    size_t declined = 0;
    if (SENDER) {
        BARRIER();
        OK(send_active(EP, ANSWER_ID, 0, 100000, UCP_AM_SEND_FLAG_RNDV));
        OK(send_active(EP, REQUEST_ID, 0, 100000, UCP_AM_SEND_FLAG_RNDV));
        return;
    }
    set_handler(ANSWER_ID, count_message, &declined, 0);
    open_rx(&rx, REQUEST_ID, 0);
    BARRIER();
    WAIT_UNTIL(rx.count);
    EQUAL(declined, 1);
    ucp_am_data_release(me.worker, rx.messages[0].kept);
    discard(rx.messages[0].header);
}

static ucs_status_t on_old_message(void *argument, void *data, size_t length,
                                   ucp_ep_h reply_endpoint, unsigned flags)
{
    ucp_am_recv_param_t param = {UCP_AM_RECV_ATTR_FIELD_REPLY_EP, reply_endpoint};
    if (flags & UCP_CB_PARAM_FLAG_DATA)
        param.recv_attr |= UCP_AM_RECV_ATTR_FLAG_DATA;
    return on_message(argument, NULL, 0, data, length, &param);
}

AM_CASE(the_old_calls)
{
    rx_t rx = {0};
    if (RECEIVER)
        OK(ucp_worker_set_am_handler(me.worker, REQUEST_ID, on_old_message, &rx,
                                     UCP_AM_FLAG_WHOLE_MSG));
    for (size_t i = 0; i < 2 * sample_count(); i++) {
        size_t size = sample_size(i);
        bool second_half = i >= sample_count();
        note("size %zu", size);
        rx.keep = second_half;
        BARRIER();
        if (RECEIVER) {
            EQUAL(expect_message(&rx, i, 0, size)->reply_endpoint != NULL, second_half);
            continue;
        }
        /* MPICH sends its header and its payload as two pieces. */
        uint8_t *data = filled(size, size);
        ucp_dt_iov_t pieces[] = {{data, size / 4}, {data + size / 4, size - size / 4}};
        void *buffer = second_half ? (void *)pieces : data;
        ucp_datatype_t type = second_half ? ucp_dt_make_iov() : ucp_dt_make_contig(1);
        OK(await_request(ucp_am_send_nb(EP, REQUEST_ID, buffer, second_half ? 2 : size, type,
                                        ignore_completion, second_half ? UCP_AM_SEND_REPLY : 0)));
        discard(data);
    }
}

/* Everything is sent at once, so short messages arrive while the data of long ones is fetched. */
AM_CASE(an_old_handler_gets_a_rendezvous_in_its_turn, .beyond_upstream = "refuses the message")
{
    static const size_t sizes[] = {5, MIB + 7, 9, 300007, 0, 70000, 11, 13};
    enum { COUNT = 2 * LENGTH(sizes) };
    rx_t rx = {0};
    if (RECEIVER) {
        OK(ucp_worker_set_am_handler(me.worker, REQUEST_ID, on_old_message, &rx, 0));
        set_handler(ANSWER_ID, on_message, &rx, 0);
    }
    for (int round = 0; round < 2; round++) {
        rx.keep = round;
        BARRIER();
        op_t ops[COUNT];
        for (size_t i = 0; i < COUNT && SENDER; i++) {
            size_t size = sizes[i % LENGTH(sizes)];
            bool is_eager = size > 0 && size < 12;
            uint32_t flags = is_eager ? UCP_AM_SEND_FLAG_EAGER : UCP_AM_SEND_FLAG_RNDV;
            ucp_request_param_t params =
                with_flags(send_params(&ops[i]), flags | (round ? UCP_AM_SEND_FLAG_REPLY : 0));
            ops[i].buffer = filled(size, size);
            /* A current handler keeps its place too. */
            unsigned id = size == 9 ? ANSWER_ID : REQUEST_ID;
            started(&ops[i], ucp_am_send_nbx(EP, id, NULL, 0, ops[i].buffer, size, &params));
        }
        /* This has the receiver copy what it has not begun to fetch. */
        if (SENDER && round)
            OK(await_flush(EP));
        for (size_t i = 0; i < COUNT; i++) {
            note("message %zu of round %d", i, round);
            if (SENDER) {
                OK(finish_op(&ops[i]));
                continue;
            }
            message_t *message = expect_message(&rx, round * COUNT + i, 0, sizes[i % LENGTH(sizes)]);
            EQUAL(message->reply_endpoint != NULL, round);
        }
    }
}
