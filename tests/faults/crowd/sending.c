/* What a member starts towards a peer: messages of every kind, puts, gets and atomics. */
#include "crowd.h"

/* A sender gets no further ahead of its receiver than this, in each kind. */
#define LEAD 32

void begin_task(task_t *task, ucs_status_ptr_t result)
{
    task->is_running = true;
    task->request = UCS_PTR_IS_PTR(result) ? result : NULL;
    task->status = task->request ? UCS_INPROGRESS : UCS_PTR_STATUS(result);
    board->seats[SEAT_OF(self)].operations++;
}

bool has_ended(task_t *task)
{
    if (task->request) {
        if ((task->status = ucp_request_check_status(task->request)) == UCS_INPROGRESS)
            return false;
        ucp_request_free(task->request);
        task->request = NULL;
    }
    bool was_running = task->is_running;
    task->is_running = false;
    return was_running;
}

bool succeeded(const task_t *task, member_t peer)
{
    if (task->status != UCS_OK && !is_doomed(peer) && !board->is_over)
        fail("an operation of %zu bytes and kind %d with member %u gave '%s'", task->size,
             KIND_OF(task->tag), peer, ucs_status_string(task->status));
    return task->status == UCS_OK;
}

ucp_tag_t tag_of(member_t sender, kind_t kind, uint64_t number)
{
    return (ucp_tag_t)sender << 40 | (ucp_tag_t)kind << 32 | number;
}

size_t size_of(ucp_tag_t tag)
{
    uint64_t state = (tag ^ tag >> 29) * 0x9e3779b97f4a7c15u + board->seed;
    return random_size(&state, LONGEST);
}

static bool one_in(unsigned count)
{
    return next_random(&member_random) % count == 0;
}

static void start_message(session_t *session, task_t *task, kind_t kind)
{
    task->tag = tag_of(self, kind, session->started[kind]++);
    task->size = size_of(task->tag);
    task->buffer = filled(task->size, task->tag);

    ucp_request_param_t params = {0};
    ucp_ep_h endpoint = session->endpoint;
    const void *data = task->buffer;
    size_t count = task->size;
    if (one_in(4)) {
        task->halves[0] = (ucp_dt_iov_t){task->buffer, count / 2};
        task->halves[1] = (ucp_dt_iov_t){task->buffer + count / 2, count - count / 2};
        params.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE;
        params.datatype = ucp_dt_make_iov();
        data = task->halves;
        count = 2;
    }
    if (kind == ACTIVE)
        begin_task(task, ucp_am_send_nbx(endpoint, 0, &task->tag, 8, data, count, &params));
    else if (kind == STREAMED)
        begin_task(task, ucp_stream_send_nbx(endpoint, data, count, &params));
    else if (one_in(kind == CANCELLABLE ? 2 : 8))
        begin_task(task, ucp_tag_send_sync_nbx(endpoint, data, count, task->tag, &params));
    else
        begin_task(task, ucp_tag_send_nbx(endpoint, data, count, task->tag, &params));
}

static void end_message(session_t *session, task_t *task)
{
    kind_t kind = KIND_OF(task->tag);
    if (kind == CANCELLABLE && task->status == UCS_ERR_CANCELED)
        board->cancelled++;
    else if (succeeded(task, session->peer))
        session->sent[kind]++;
    /* A peer that still read the buffer would now find the wrong bytes. */
    memset(task->buffer, BLANK, task->size);
    discard(task->buffer);
}

bool send_to(session_t *session, bool may_start)
{
    const seat_t *seat = &board->seats[SEAT_OF(session->peer)];
    bool is_busy = false;
    for (task_t *task = session->sends; task < session->sends + LENGTH(session->sends); task++) {
        if (has_ended(task))
            end_message(session, task);
        kind_t kind = next_random(&member_random) % KINDS;
        bool is_ahead = session->sent[kind] > seat->received[SEAT_OF(self)][kind] + LEAD;
        if (!task->is_running && may_start && !is_ahead && one_in(3))
            start_message(session, task, kind);
        if (task->request && KIND_OF(task->tag) == CANCELLABLE && one_in(3))
            ucp_request_cancel(me.worker, task->request);
        is_busy |= task->is_running;
    }
    return is_busy;
}

/* A round of accesses goes through these on one window, and then on the other. */
enum { PUT, FLUSH, GET, ADD, STEPS };

/* The first word of a stripe counts its additions. */
static void start_access(session_t *session, task_t *task, const window_t *window)
{
    static const uint64_t one = 1;
    ucp_ep_h endpoint = session->endpoint;
    switch (session->access_step % STEPS) {
    case PUT:
        task->tag = next_random(&member_random);
        task->size = random_size(&member_random, STRIPE - 8);
        task->buffer = filled(task->size, task->tag);
        return begin_task(task, ucp_put_nbx(endpoint, task->buffer, task->size, window->address + 8,
                                            window->key, &no_params));
    case FLUSH:
        return begin_task(task, ucp_ep_flush_nbx(endpoint, &no_params));
    case GET:
        task->buffer = blank(task->size);
        return begin_task(task, ucp_get_nbx(endpoint, task->buffer, task->size, window->address + 8,
                                            window->key, &no_params));
    default:
        return begin_task(task, start_atomic(window, 0, UCP_ATOMIC_OP_ADD, 8, &one,
                                             &session->fetched, no_params));
    }
}

static void end_access(session_t *session, task_t *task, origin_t origin)
{
    unsigned step = session->access_step++ % STEPS;
    uint64_t *next_count = &session->next_count[origin];
    if (!succeeded(task, session->peer)) {
        session->access_step = PUT;
    } else if (step == GET) {
        verify(task->buffer, task->size, task->tag);
        board->verified += task->size;
    } else if (step == ADD) {
        if (*next_count)
            EQUAL(session->fetched, *next_count);
        *next_count = session->fetched + 1;
    }
    if (step == PUT || step == GET)
        discard(task->buffer);
}

bool access_memory_of(session_t *session, bool may_start)
{
    task_t *task = &session->access;
    if (has_ended(task))
        end_access(session, task, session->access_step / STEPS % 2);
    if (!task->is_running && may_start)
        start_access(session, task, &session->windows[session->access_step / STEPS % 2]);
    return task->is_running;
}
