/* Operations that check, on the way, the rules that hold for every request. */
#include "internal.h"

#define GREETING 0x6772656574u

const ucp_request_param_t no_params;
const ucp_request_param_t wanting_a_reply = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                             .flags = UCP_AM_SEND_FLAG_REPLY};

static void on_sent(void *request, ucs_status_t status, void *user_data)
{
    op_t *op = user_data;
    if (op->done)
        fail("a callback ran for an operation that was already complete");
    if (status == UCS_INPROGRESS || (op->request && op->request != request))
        fail("a callback got the wrong status or request");
    op->done = true;
    op->status = status;
}

static void on_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                        void *user_data)
{
    on_sent(request, status, user_data);
    if (status == UCS_OK || status == UCS_ERR_MESSAGE_TRUNCATED)
        ((op_t *)user_data)->info = *info;
}

ucp_request_param_t send_params(op_t *op)
{
    *op = (op_t){.info = {.sender_tag = 0xbad, .length = SIZE_MAX}};
    return (ucp_request_param_t){
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
        .cb.send = on_sent,
        .user_data = op,
    };
}

ucp_request_param_t receive_params(op_t *op)
{
    ucp_request_param_t params = send_params(op);
    params.op_attr_mask |= UCP_OP_ATTR_FIELD_RECV_INFO;
    params.cb.recv = on_received;
    params.recv_info.tag_info = &op->info;
    return params;
}

static void on_length(void *request, ucs_status_t status, size_t length, void *user_data)
{
    on_sent(request, status, user_data);
    if (status == UCS_OK)
        ((op_t *)user_data)->info.length = length;
}

ucp_request_param_t length_params(op_t *op)
{
    ucp_request_param_t params = send_params(op);
    params.op_attr_mask |= UCP_OP_ATTR_FIELD_RECV_INFO;
    params.cb.recv_stream = on_length;
    params.recv_info.length = &op->info.length;
    return params;
}

ucp_request_param_t with_flags(ucp_request_param_t params, uint32_t flags)
{
    params.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    params.flags = flags;
    return params;
}

ucp_request_param_t with_datatype(ucp_request_param_t params, ucp_datatype_t datatype)
{
    params.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
    params.datatype = datatype;
    return params;
}

void ignore_completion(void *request UNUSED, ucs_status_t status UNUSED)
{
}

void started(op_t *op, ucs_status_ptr_t result)
{
    if (UCS_PTR_IS_PTR(result)) {
        op->request = result;
        return;
    }
    if (op->done)
        fail("a callback ran although the call returned no request");
    op->done = true;
    op->status = UCS_PTR_STATUS(result);
}

ucs_status_t await(op_t *op)
{
    while (!op->done)
        progress();
    if (op->request) {
        check_status(ucp_request_check_status(op->request), op->status, "the finished request");
        ucp_request_free(op->request);
        op->request = NULL;
    }
    return op->status;
}

ucs_status_t finish_op(op_t *op)
{
    ucs_status_t status = await(op);
    discard(op->buffer);
    return status;
}

void start_close(op_t *op, ucp_ep_h endpoint, uint32_t flags)
{
    ucp_request_param_t params = with_flags(send_params(op), flags);
    started(op, ucp_ep_close_nbx(endpoint, &params));
}

ucs_status_t await_request(ucs_status_ptr_t result)
{
    if (!UCS_PTR_IS_PTR(result))
        return UCS_PTR_STATUS(result);
    ucs_status_t status;
    while ((status = ucp_request_check_status(result)) == UCS_INPROGRESS)
        progress();
    ucp_request_free(result);
    return status;
}

void start_flush(op_t *op, ucp_ep_h endpoint)
{
    ucp_request_param_t params = send_params(op);
    started(op, ucp_ep_flush_nbx(endpoint, &params));
}

ucs_status_t await_flush(ucp_ep_h endpoint)
{
    return await_request(ucp_ep_flush_nbx(endpoint, &no_params));
}

ucs_status_t flush_worker(void)
{
    return await_request(ucp_worker_flush_nbx(me.worker, &no_params));
}

static void start_with(__typeof__(ucp_tag_send_nbx) *send, op_t *op, ucp_ep_h endpoint,
                       ucp_tag_t tag, size_t size, uint64_t seed)
{
    ucp_request_param_t params = send_params(op);
    op->buffer = filled(size, seed);
    op->size = size;
    started(op, send(endpoint, op->buffer, size, tag, &params));
}

void start_send(op_t *op, ucp_ep_h endpoint, ucp_tag_t tag, size_t size, uint64_t seed)
{
    start_with(ucp_tag_send_nbx, op, endpoint, tag, size, seed);
}

void start_sync_send(op_t *op, ucp_ep_h endpoint, ucp_tag_t tag, size_t size, uint64_t seed)
{
    start_with(ucp_tag_send_sync_nbx, op, endpoint, tag, size, seed);
}

void finish_send(op_t *op)
{
    check_status(await(op), UCS_OK, "a send");
    /* The buffer is ours again: a library that still reads it delivers the wrong bytes. */
    memset(op->buffer, 0, op->size);
    discard(op->buffer);
}

void start_receive(op_t *op, ucp_tag_t tag, ucp_tag_t mask, size_t capacity)
{
    ucp_request_param_t params = receive_params(op);
    op->buffer = blank(capacity);
    op->size = capacity;
    started(op, ucp_tag_recv_nbx(me.worker, op->buffer, capacity, tag, mask, &params));
}

void finish_receive(op_t *op, ucp_tag_t tag, size_t size, uint64_t seed)
{
    check_status(await(op), UCS_OK, "a receive");
    check_equal(op->info.sender_tag, tag, "the received tag");
    check_equal(op->info.length, size, "the received length");
    verify(op->buffer, size, seed);
    if (!is_blank(op->buffer + size, op->size - size))
        fail("bytes after a message of %zu were overwritten", size);
    discard(op->buffer);
}

void send_message(ucp_ep_h endpoint, ucp_tag_t tag, size_t size)
{
    op_t op;
    start_send(&op, endpoint, tag, size, tag);
    finish_send(&op);
}

void receive_message(ucp_tag_t tag, size_t size)
{
    op_t op;
    start_receive(&op, tag, EXACT, size);
    finish_receive(&op, tag, size, tag);
}

void exchange_messages(ucp_ep_h endpoint, ucp_tag_t sent, ucp_tag_t received, size_t size)
{
    op_t op;
    start_send(&op, endpoint, sent, size, sent);
    receive_message(received, size);
    finish_send(&op);
}

void pass_message(ucp_tag_t tag, size_t size)
{
    SENDER ? send_message(EP, tag, size) : receive_message(tag, size);
}

void pass_buffer(ucp_tag_t tag, void *buffer, size_t size)
{
    OK(await_request(SENDER ? ucp_tag_send_nbx(EP, buffer, size, tag, &no_params)
                            : ucp_tag_recv_nbx(me.worker, buffer, size, tag, EXACT, &no_params)));
}

ucp_tag_message_h take_message(ucp_tag_t tag, size_t size)
{
    ucp_tag_recv_info_t info;
    ucp_tag_message_h message;
    WAIT_UNTIL((message = ucp_tag_probe_nb(me.worker, tag, EXACT, true, &info)));
    EQUAL(info.sender_tag, tag);
    EQUAL(info.length, size);
    return message;
}

void await_arrival(ucp_tag_t tag)
{
    ucp_tag_recv_info_t info;
    while (!ucp_tag_probe_nb(me.worker, tag, EXACT, false, &info))
        progress();
}

void let_arrive(ucp_tag_t tag)
{
    meet();
    await_arrival(tag);
}

bool nothing_has_arrived(void)
{
    ucp_tag_recv_info_t info;
    return !ucp_tag_probe_nb(me.worker, 0, 0, false, &info);
}

void greet(void)
{
    exchange_messages(EP, GREETING + me.rank, GREETING + PEER, 8);
    meet();
}

void set_handler(unsigned id, ucp_am_recv_callback_t handler, void *argument, uint32_t flags)
{
    ucp_am_handler_param_t params = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                      UCP_AM_HANDLER_PARAM_FIELD_ARG | UCP_AM_HANDLER_PARAM_FIELD_FLAGS,
        .id = id,
        .cb = handler,
        .arg = argument,
        .flags = UCP_AM_FLAG_WHOLE_MSG | flags,
    };
    OK(ucp_worker_set_am_recv_handler(me.worker, &params));
}

ucs_status_t count_message(void *argument, const void *header UNUSED,
                           size_t header_length UNUSED, void *data UNUSED,
                           size_t length UNUSED, const ucp_am_recv_param_t *param UNUSED)
{
    ++*(size_t *)argument;
    return UCS_OK;
}

ucs_status_t keep_reply_endpoint(void *argument, const void *header UNUSED,
                                 size_t header_length UNUSED, void *data UNUSED,
                                 size_t length UNUSED, const ucp_am_recv_param_t *param)
{
    CHECK(param->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP);
    *(ucp_ep_h *)argument = param->reply_ep;
    return UCS_OK;
}

void progress_when_told(void)
{
    while (hear_number_idle(PEER)) {
        progress();
        tell_number(PEER, 0);
    }
}

void let_the_message_begin(void)
{
    while (nothing_has_arrived()) {
        tell_number(PEER, true);
        hear_number_idle(PEER);
        progress();
    }
}

ucs_status_t keep_data(void *argument, const void *header UNUSED, size_t header_length UNUSED,
                       void *data, size_t length UNUSED, const ucp_am_recv_param_t *param UNUSED)
{
    *(void **)argument = data;
    return UCS_INPROGRESS;
}
