/* The life of a request, as Open MPI and MPICH rely on it. */
#include "harness/capture.h"

#define SLOT_MAGIC 0x51075107u

typedef struct {
    uint32_t magic, uses;
    uint8_t filler[120];
} slot_t;

static size_t slots_made, slots_cleaned, uses_seen, uses_left_in_slots;

static void init_slot(void *request)
{
    slot_t *slot = request;
    *slot = (slot_t){.magic = SLOT_MAGIC};
    memset(slot->filler, 0x33, sizeof slot->filler);
    slots_made++;
}

static void clean_slot(void *request)
{
    slot_t *slot = request;
    CHECK(slot->magic == SLOT_MAGIC && slot->filler[sizeof slot->filler - 1] == 0x33);
    slot->magic = 0;
    uses_left_in_slots += slot->uses;
    slots_cleaned++;
}

static void with_slots(ucp_params_t *params)
{
    params->field_mask |= UCP_PARAM_FIELD_REQUEST_SIZE | UCP_PARAM_FIELD_REQUEST_INIT |
                          UCP_PARAM_FIELD_REQUEST_CLEANUP;
    params->request_size = sizeof(slot_t);
    params->request_init = init_slot;
    params->request_cleanup = clean_slot;
}

/* Had a slot been initialised again, or overwritten, it would have forgotten some uses. */
static void check_slots(void)
{
    EQUAL(slots_cleaned, slots_made);
    EQUAL(uses_left_in_slots, uses_seen);
    CHECK(slots_made < uses_seen / 2);
}

CASE(a_slot_is_initialised_once, .adjust = with_slots, .afterwards = check_slots)
{
    enum { AT_ONCE = 300, ROUNDS = 12 };
    op_t ops[AT_ONCE];
    for (int round = 0; round < ROUNDS; round++) {
        if (SENDER)
            BARRIER();
        for (size_t i = 0; i < AT_ONCE; i++) {
            if (SENDER)
                start_sync_send(&ops[i], EP, i, 8, i);
            else
                start_receive(&ops[i], i, EXACT, 8);
            slot_t *slot = ops[i].request;
            if (!slot)
                continue;
            CHECK((uintptr_t)slot % sizeof(void *) == 0 && slot->magic == SLOT_MAGIC);
            slot->uses++;
            uses_seen++;
        }
        if (RECEIVER)
            BARRIER();
        for (size_t i = 0; i < AT_ONCE; i++) {
            if (SENDER)
                finish_send(&ops[i]);
            else
                finish_receive(&ops[i], i, 8, i);
        }
    }
}

static size_t header_size(void)
{
    ucp_context_attr_t attributes = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE};
    OK(ucp_context_query(me.context, &attributes));
    return attributes.request_size;
}

/* A blocking call as Open MPI makes it: in storage of its own, which it polls. */
static void transfer_in_own_storage(size_t size, size_t capacity, bool unexpected)
{
    enum { MARGIN = 64 };
    _Alignas(16) uint8_t storage[MARGIN + header_size() + MARGIN];
    memset(storage, 0xa5, sizeof storage);
    uint8_t *request = storage + sizeof storage - MARGIN;
    ucp_request_param_t params = {.op_attr_mask = UCP_OP_ATTR_FIELD_REQUEST, .request = request};
    uint8_t *buffer = SENDER ? filled(size, size) : blank(capacity);

    if (SENDER) {
        BARRIER();
        void *result = ucp_tag_send_nbx(EP, buffer, size, 5, &params);
        CHECK(!result || result == request);
        WAIT_UNTIL(!result || ucp_request_check_status(request) != UCS_INPROGRESS);
        OK(result ? ucp_request_check_status(request) : UCS_OK);
    } else {
        if (unexpected)
            let_arrive(5);
        /* The result is ignored: even an immediate completion is recorded in the request. */
        ucp_tag_recv_nbx(me.worker, buffer, capacity, 0, 0, &params);
        if (!unexpected)
            BARRIER();
        ucp_tag_recv_info_t info;
        ucs_status_t status;
        WAIT_UNTIL((status = ucp_request_test(request, &info)) != UCS_INPROGRESS);
        STATUS(status, size > capacity ? UCS_ERR_MESSAGE_TRUNCATED : UCS_OK);
        EQUAL(info.sender_tag, 5);
        if (status == UCS_OK) {
            EQUAL(info.length, size);
            verify(buffer, size, size);
        }
    }
    for (size_t i = 0; i < MARGIN; i++)
        CHECK(storage[i] == 0xa5 && request[i] == 0xa5);

    /* The storage is the caller's again, and the library must not look at it. */
    memset(storage, 0x5a, sizeof storage);
    BARRIER();
    for (size_t i = 0; i < sizeof storage; i++)
        EQUAL(((volatile uint8_t *)storage)[i], 0x5a);
    discard(buffer);
}

CASE(requests_on_the_stack, .adjust = with_slots)
{
    FOR_EACH_SAMPLE(size) {
        for (int unexpected = 0; unexpected < 2; unexpected++) {
            transfer_in_own_storage(size, size, unexpected);
            transfer_in_own_storage(size + 1, size, unexpected);
        }
    }
}

CASE(no_immediate_completion)
{
    greet();
    FOR_EACH_SAMPLE(size) {
        op_t op;
        ucp_request_param_t params = SENDER ? send_params(&op) : receive_params(&op);
        params.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
        op.buffer = SENDER ? filled(size, 3) : blank(size);
        op.size = size;
        if (SENDER) {
            started(&op, ucp_tag_send_nbx(EP, op.buffer, size, 3, &params));
            CHECK(op.request);
            finish_send(&op);
        } else {
            await_arrival(3);
            started(&op, ucp_tag_recv_nbx(me.worker, op.buffer, size, 3, EXACT, &params));
            CHECK(op.request);
            finish_receive(&op, 3, size, 3);
        }
    }
}

CASE(a_send_that_must_complete_at_once_does_so_or_does_nothing)
{
    const ucp_request_param_t params = {.op_attr_mask = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL};
    greet();
    FOR_EACH_SAMPLE(size) {
        if (SENDER) {
            uint8_t *buffer = filled(size, 1);
            void *result = ucp_tag_send_nbx(EP, buffer, size, 1, &params);
            ucs_status_t status = UCS_PTR_STATUS(result);
            CHECK(status == UCS_OK || status == UCS_ERR_NO_RESOURCE);
            memset(buffer, 0, size);
            tell_number(PEER, status == UCS_OK);
            send_message(EP, 2, 8);
            discard(buffer);
        } else {
            if (hear_number(PEER))
                receive_message(1, size);
            receive_message(2, 8);
            CHECK(nothing_has_arrived());
        }
        BARRIER();
    }
}

CASE(a_receive_that_must_complete_at_once_is_not_posted)
{
    if (SENDER) {
        BARRIER();
        send_message(EP, 1, 8);
        return;
    }
    uint8_t *buffer = blank(8);
    ucp_request_param_t params = {.op_attr_mask = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL};
    void *result = ucp_tag_recv_nbx(me.worker, buffer, 8, 1, EXACT, &params);
    STATUS(UCS_PTR_STATUS(result), UCS_ERR_NO_RESOURCE);
    BARRIER();
    receive_message(1, 8);
    CHECK(is_blank(buffer, 8));
    discard(buffer);
}

/* Both ranks give up their requests at once. The transfer must still happen. */
static void let_go(void (*give_up)(void *), bool callback_runs)
{
    FOR_EACH_SAMPLE(size) {
        op_t op;
        if (SENDER) {
            BARRIER();
            start_sync_send(&op, EP, 1, size + 1, 1);
        } else {
            start_receive(&op, 1, EXACT, size + 1);
        }
        bool was_done = op.done;
        if (op.request)
            give_up(op.request);

        /* A new request must not take the slot while the old one still works in it. */
        op_t bystander;
        start_receive(&bystander, 99, EXACT, 0);
        CHECK(was_done || bystander.request != op.request);
        if (RECEIVER) {
            BARRIER();
            uint8_t *expected = filled(size + 1, 1);
            WAIT_UNTIL(!memcmp(op.buffer, expected, size + 1));
            discard(expected);
        }
        BARRIER();
        if (callback_runs)
            WAIT_UNTIL(op.done);
        settle();
        EQUAL(op.done, was_done || callback_runs);
        ucp_request_cancel(me.worker, bystander.request);
        STATUS(await(&bystander), UCS_ERR_CANCELED);
        BARRIER();
        discard(bystander.buffer);
        discard(op.buffer);
    }
}

CASE(freeing_early_silences_the_callback)
{
    let_go(ucp_request_free, false);
}

CASE(releasing_early_keeps_the_callback)
{
    let_go(ucp_request_release, true);
}

static void release_when_sent(void *request, ucs_status_t status, void *is_done)
{
    OK(status);
    *(bool *)is_done = true;
    ucp_request_release(request);
}

/* MPICH 5 does this while it spawns or connects. */
CASE(a_second_release_is_quiet_and_harmless, .beyond_upstream = "puts the request in its pool twice")
{
    greet();
    if (RECEIVER) {
        receive_message(1, 0);
        return;
    }
    static capture_t log;
    bool is_done = false;
    ucp_request_param_t params = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
        .cb.send = release_when_sent,
        .user_data = &is_done,
    };
    void *request = ucp_tag_send_sync_nbx(EP, NULL, 0, 1, &params);
    WAIT_UNTIL(is_done);
    start_capture(&log, log_descriptor());
    ucp_request_release(request);
    end_capture(&log);
    SAME_TEXT(log.text, "");

    op_t ops[2];
    for (int i = 0; i < 2; i++)
        start_receive(&ops[i], 99, EXACT, 0);
    CHECK(ops[0].request != ops[1].request);
    for (int i = 0; i < 2; i++) {
        ucp_request_cancel(me.worker, ops[i].request);
        STATUS(finish_op(&ops[i]), UCS_ERR_CANCELED);
    }
}

CASE(a_pending_request_says_so)
{
    op_t op;
    ucp_tag_recv_info_t info;
    ucp_request_attr_t attributes = {.field_mask = UCP_REQUEST_ATTR_FIELD_STATUS};
    start_receive(&op, 1 + me.rank, EXACT, 8);
    STATUS(ucp_request_check_status(op.request), UCS_INPROGRESS);
    STATUS(ucp_tag_recv_request_test(op.request, &info), UCS_INPROGRESS);
    CHECK(!ucp_request_is_completed(op.request));
    OK(ucp_request_query(op.request, &attributes));
    STATUS(attributes.status, UCS_INPROGRESS);
    BARRIER();
    send_message(EP, 1 + PEER, 8);
    finish_receive(&op, 1 + me.rank, 8, 1 + me.rank);
}
