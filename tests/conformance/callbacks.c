/* Calling the library from inside its callbacks. */
#include "harness.h"

/* One operation at a time, each started by the callback of the one before. */
typedef struct {
    ucp_ep_h endpoint;
    size_t next, total;
    uint8_t *buffer;
} chain_t;

static size_t link_size(size_t index)
{
    return index % 10 ? index % 100 : sample_size(index / 10);
}

/* The callback always runs, perhaps before the call returns, and frees the request. */
static ucp_request_param_t with_callback(void *user_data)
{
    return (ucp_request_param_t){
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                        UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
        .user_data = user_data,
    };
}

static void send_next(chain_t *chain);

static void on_link_sent(void *request, ucs_status_t status, void *user_data)
{
    chain_t *chain = user_data;
    OK(status);
    ucp_request_free(request);
    discard(chain->buffer);
    if (++chain->next < chain->total)
        send_next(chain);
}

static void send_next(chain_t *chain)
{
    size_t size = link_size(chain->next);
    ucp_request_param_t params = with_callback(chain);
    params.cb.send = on_link_sent;
    chain->buffer = filled(size, chain->next);
    void *request = ucp_tag_send_nbx(chain->endpoint, chain->buffer, size, 1, &params);
    CHECK(UCS_PTR_IS_PTR(request));
}

static void receive_next(chain_t *chain);

static void on_link_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                             void *user_data)
{
    chain_t *chain = user_data;
    OK(status);
    EQUAL(info->length, link_size(chain->next));
    verify(chain->buffer, info->length, chain->next);
    ucp_request_free(request);
    discard(chain->buffer);
    if (++chain->next < chain->total)
        receive_next(chain);
}

static void receive_next(chain_t *chain)
{
    size_t size = link_size(chain->next);
    ucp_request_param_t params = with_callback(chain);
    params.cb.recv = on_link_received;
    chain->buffer = blank(size);
    void *request = ucp_tag_recv_nbx(me.worker, chain->buffer, size, 1, EXACT, &params);
    CHECK(UCS_PTR_IS_PTR(request));
}

CASE(free_and_start_the_next)
{
    chain_t chain = {.endpoint = EP, .total = 200};
    (SENDER ? send_next : receive_next)(&chain);
    WAIT_UNTIL(chain.next == chain.total);
}

/* A receive whose callback does something more. */
typedef struct trigger {
    void (*action)(struct trigger *trigger);
    ucp_ep_h endpoint;
    uint8_t *buffer;
    size_t size;
    op_t op;
    bool fired;
} trigger_t;

static void on_trigger(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                       void *user_data)
{
    trigger_t *trigger = user_data;
    OK(status);
    CHECK(!trigger->fired && info->length == trigger->size);
    verify(trigger->buffer, trigger->size, 1);
    trigger->action(trigger);
    /* What the action did has not disturbed the callback's arguments. */
    CHECK(info->sender_tag == 1 && info->length == trigger->size);
    ucp_request_free(request);
    discard(trigger->buffer);
    trigger->fired = true;
}

static void arm(trigger_t *trigger, size_t size, void (*action)(trigger_t *))
{
    *trigger = (trigger_t){.action = action, .endpoint = EP, .buffer = blank(size), .size = size};
    ucp_request_param_t params = with_callback(trigger);
    params.cb.recv = on_trigger;
    void *request = ucp_tag_recv_nbx(me.worker, trigger->buffer, size, 1, EXACT, &params);
    CHECK(UCS_PTR_IS_PTR(request));
}

static void answer(trigger_t *trigger)
{
    start_send(&trigger->op, trigger->endpoint, 2, trigger->size, 2);
}

CASE(send_from_a_receive)
{
    FOR_EACH_SAMPLE(size) {
        if (SENDER) {
            send_message(EP, 1, size);
            receive_message(2, size);
        } else {
            trigger_t trigger;
            arm(&trigger, size, answer);
            WAIT_UNTIL(trigger.fired);
            finish_send(&trigger.op);
        }
    }
}

static void cancel_other(trigger_t *trigger)
{
    ucp_request_cancel(me.worker, trigger->op.request);
}

CASE(cancel_the_next_receive_in_the_queue)
{
    FOR_EACH_SAMPLE(size) {
        if (SENDER) {
            BARRIER();
            send_message(EP, 1, size);
            BARRIER();
            send_message(EP, 1, size);
            continue;
        }
        trigger_t trigger;
        arm(&trigger, size, cancel_other);
        start_receive(&trigger.op, 1, EXACT, size);
        BARRIER();
        STATUS(finish_op(&trigger.op), UCS_ERR_CANCELED);
        BARRIER();
        receive_message(1, size);
    }
}

static void close_own_endpoint(trigger_t *trigger)
{
    start_close(&trigger->op, trigger->endpoint, 0);
}

CASE(close_from_a_receive, .unconnected = true)
{
    FOR_EACH_SAMPLE(size) {
        EP = new_endpoint(PEER);
        greet();
        if (SENDER) {
            BARRIER();
            send_message(EP, 1, size);
            OK(close_endpoint(EP, 0));
        } else {
            trigger_t trigger;
            arm(&trigger, size, close_own_endpoint);
            EP = NULL;
            BARRIER();
            WAIT_UNTIL(trigger.fired);
            OK(await(&trigger.op));
        }
        BARRIER();
    }
}

static void close_when_sent(void *request, ucs_status_t status, void *user_data)
{
    trigger_t *trigger = user_data;
    OK(status);
    close_own_endpoint(trigger);
    ucp_request_free(request);
    trigger->fired = true;
}

CASE(close_from_the_send_that_used_the_endpoint, .unconnected = true)
{
    FOR_EACH_SAMPLE(size) {
        if (RECEIVER) {
            receive_message(1, size);
            continue;
        }
        trigger_t trigger = {.endpoint = new_endpoint(PEER), .buffer = filled(size, 1)};
        ucp_request_param_t params = with_callback(&trigger);
        params.cb.send = close_when_sent;
        void *request = ucp_tag_send_nbx(trigger.endpoint, trigger.buffer, size, 1, &params);
        CHECK(UCS_PTR_IS_PTR(request));
        WAIT_UNTIL(trigger.fired);
        OK(await(&trigger.op));
        discard(trigger.buffer);
    }
}

/* A datatype of eight bytes, whose functions call the worker that is calling them. */
typedef struct {
    ucp_ep_h endpoint;
    void *finished_request;
    unsigned calls;
} meddler_t;

static void meddle(void *state)
{
    meddler_t *meddler = state;
    meddler->calls++;
    if (meddler->finished_request)
        ucp_request_free(meddler->finished_request);
    meddler->finished_request = NULL;
    ucp_request_param_t params = {.op_attr_mask = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL};
    void *result = ucp_tag_recv_nbx(me.worker, NULL, 0, 2, EXACT, &params);
    CHECK(result == UCS_STATUS_PTR(UCS_ERR_BUSY) || result == UCS_STATUS_PTR(UCS_ERR_NO_RESOURCE));
}

static void *start_meddling(void *context, const void *buffer UNUSED, size_t count UNUSED)
{
    return context;
}

static size_t meddler_size(void *state UNUSED)
{
    return 8;
}

static size_t pack_and_meddle(void *state, size_t offset UNUSED, void *destination,
                              size_t room UNUSED)
{
    meddler_t *meddler = state;
    meddle(meddler);
    STATUS(UCS_PTR_STATUS(ucp_tag_send_nbx(meddler->endpoint, "", 1, 2, &no_params)), UCS_ERR_BUSY);
    STATUS(UCS_PTR_STATUS(ucp_ep_close_nbx(meddler->endpoint, &no_params)), UCS_ERR_BUSY);
    fill(destination, 8, 1);
    return 8;
}

CASE(a_datatype_that_calls_its_worker_is_refused_and_harms_nothing,
     .beyond_upstream = "leaves that undefined")
{
    if (RECEIVER) {
        receive_message(1, 8);
        return receive_message(3, 8);
    }
    static const ucp_generic_dt_ops_t operations = {
        .start_pack = start_meddling,
        .packed_size = meddler_size,
        .pack = pack_and_meddle,
        .finish = meddle,
    };
    meddler_t meddler = {EP, ucp_tag_recv_nbx(me.worker, NULL, 0, 2, EXACT, &no_params), 0};
    ucp_request_cancel(me.worker, meddler.finished_request);
    ucp_request_param_t params = {.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE};
    OK(ucp_dt_create_generic(&operations, &meddler, &params.datatype));
    OK(await_request(ucp_tag_send_nbx(EP, &meddler, 1, 1, &params)));
    EQUAL(meddler.calls, 2);
    ucp_dt_destroy(params.datatype);
    send_message(EP, 3, 8);
}
