/* What a member receives: each message once, in order and whole. */
#include "crowd.h"

#include <inttypes.h>

/* Receives for any sender, which are posted again in turn. */
static task_t posted[3];
static size_t oldest_posted;
/* Receives of messages that were probed, or announced by an RTS. */
static task_t *matched;

/* Checks that a message is the next of its kind from its sender. */
static void check_order(ucp_tag_t tag)
{
    static struct {
        member_t sender;
        uint32_t next[KINDS];
    } from[SEATS];
    member_t sender = SENDER_OF(tag);
    kind_t kind = KIND_OF(tag);
    CHECK(kind < KINDS && sender && sender != self);
    if (is_doomed(sender))
        return;
    __typeof__(*from) *state = &from[SEAT_OF(sender)];
    if (state->sender != sender)
        *state = (__typeof__(*from)){.sender = sender};
    uint32_t number = tag, next = state->next[kind];
    if (kind == CANCELLABLE ? number < next : number != next)
        fail("message %u of kind %d from member %u came in place of %u", number, kind, sender, next);
    state->next[kind] = number + 1;
}

static void accept_message(ucp_tag_t tag, const void *data, size_t size)
{
    note("member %u, message %#" PRIx64, self, tag);
    EQUAL(size, size_of(tag));
    verify(data, size, tag);
    board->verified += size;
    if (!is_doomed(SENDER_OF(tag)))
        board->seats[SEAT_OF(self)].received[SEAT_OF(SENDER_OF(tag))][KIND_OF(tag)]++;
}

static void end_receive(task_t *task)
{
    if (succeeded(task, SENDER_OF(task->tag)))
        accept_message(task->tag, task->buffer, task->size);
    discard(task->buffer);
}

static task_t *new_match(ucp_tag_t tag, size_t size)
{
    task_t *task = malloc(sizeof *task);
    *task = (task_t){.tag = tag, .size = size, .buffer = blank(size), .next = matched};
    return matched = task;
}

static ucs_status_t on_active(void *argument UNUSED, const void *header, size_t header_length,
                              void *data, size_t size, const ucp_am_recv_param_t *params)
{
    ucp_tag_t tag;
    EQUAL(header_length, sizeof tag);
    memcpy(&tag, header, sizeof tag);
    check_order(tag);
    if (!(params->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)) {
        accept_message(tag, data, size);
        return UCS_OK;
    }
    task_t *task = new_match(tag, size);
    begin_task(task, ucp_am_recv_data_nbx(me.worker, data, task->buffer, size, &no_params));
    return UCS_INPROGRESS;
}

static void post(task_t *task)
{
    const ucp_request_param_t params = {.op_attr_mask = UCP_OP_ATTR_FLAG_NO_IMM_CMPL};
    begin_task(task, ucp_tag_recv_nbx(me.worker, task->buffer, LONGEST, tag_of(0, EXPECTED, 0),
                                      KIND_MASK, &params));
    CHECK(task->request);
}

void start_receiving(void)
{
    set_handler(0, on_active, NULL, 0);
    for (size_t i = 0; i < LENGTH(posted); i++) {
        posted[i].buffer = blank(LONGEST);
        post(&posted[i]);
    }
}

void stop_receiving(void)
{
    for (size_t i = 0; i < LENGTH(posted); i++) {
        ucp_request_cancel(me.worker, posted[i].request);
        WAIT_UNTIL(has_ended(&posted[i]));
        discard(posted[i].buffer);
    }
}

static void take_posted(void)
{
    task_t *task;
    ucp_tag_recv_info_t info;
    while (task = &posted[oldest_posted],
           ucp_tag_recv_request_test(task->request, &info) != UCS_INPROGRESS) {
        CHECK(has_ended(task));
        check_order(task->tag = info.sender_tag);
        if (succeeded(task, SENDER_OF(task->tag)))
            accept_message(task->tag, task->buffer, info.length);
        post(task);
        oldest_posted = (oldest_posted + 1) % LENGTH(posted);
    }
}

static void take_unexpected(kind_t kind)
{
    ucp_tag_message_h message;
    ucp_tag_recv_info_t info;
    while ((message = ucp_tag_probe_nb(me.worker, tag_of(0, kind, 0), KIND_MASK, true, &info))) {
        check_order(info.sender_tag);
        task_t *task = new_match(info.sender_tag, info.length);
        begin_task(task,
                   ucp_tag_msg_recv_nbx(me.worker, task->buffer, task->size, message, &no_params));
    }
}

bool receive_from_all(bool is_resting)
{
    take_posted();
    take_unexpected(PROBED);
    /* Seldom enough that a cancel sometimes comes first, and often enough that it may not. */
    if (is_resting || next_random(&member_random) % 4 == 0)
        take_unexpected(CANCELLABLE);
    for (task_t **link = &matched, *task; (task = *link);) {
        if (!has_ended(task)) {
            link = &task->next;
            continue;
        }
        end_receive(task);
        *link = task->next;
        free(task);
    }
    return matched;
}

bool read_stream_of(session_t *session)
{
    const ucp_request_param_t params = with_flags(no_params, UCP_STREAM_RECV_FLAG_WAITALL);
    task_t *task = &session->read;
    for (;;) {
        if (has_ended(task))
            end_receive(task);
        if (task->is_running || UCS_STATUS_IS_ERR(task->status))
            return task->is_running;
        size_t length;
        task->tag = tag_of(session->peer, STREAMED, session->records_read++);
        task->size = size_of(task->tag);
        task->buffer = blank(task->size);
        begin_task(task, ucp_stream_recv_nbx(session->endpoint, task->buffer, task->size, &length,
                                             &params));
    }
}
