/* The life of a member: it meets each newcomer, sees each end, and accounts for what it sent. */
#include "crowd.h"

#include "../../conformance/harness/sleep.h"
#include "../faults.h"

#include <inttypes.h>

member_t self;
uint64_t member_random;

static seat_t *own_seat;
static session_t sessions[SEATS];
static ucp_mem_h memory[2];
static bool sleeps;

bool is_doomed(member_t member)
{
    return board->seats[SEAT_OF(member)].doomed >= member;
}

static void vary_settings(void)
{
    static const char *const choices[][2] = {
        {"UCX_TLS", "tcp"},       {"UCX_TLS", "^cma"},           {"UCX_RNDV_THRESH", "1K"},
        {"UCX_RNDV_THRESH", "inf"}, {"UCX_UNEXPECTED_LIMIT", "1M"}, {"UCX_SHM_RING_BUDGET", "64K"},
    };
    for (size_t i = 0; i < LENGTH(choices); i++)
        if (next_random(&member_random) % 5 == 0)
            setenv(choices[i][0], choices[i][1], false);
}

static void publish(void)
{
    ucp_address_t *address;
    size_t length;
    OK(ucp_worker_get_address(me.worker, &address, &length));
    CHECK(length <= sizeof own_seat->address);
    memcpy(own_seat->address, address, length);
    ucp_worker_release_address(me.worker, address);
    FOR_EACH_ORIGIN(origin) {
        static uint64_t registered[2 * SEATS * STRIPE / 8];
        void *key;
        memory[origin] = map_memory(origin == ALLOCATED ? NULL : registered, sizeof registered,
                                    origin == ALLOCATED ? UCP_MEM_MAP_ALLOCATE : 0);
        OK(ucp_rkey_pack(me.context, memory[origin], &key, &length));
        CHECK(length <= sizeof own_seat->keys[origin]);
        memcpy(own_seat->keys[origin], key, length);
        ucp_rkey_buffer_release(key);
        own_seat->bases[origin] = (uintptr_t)query_memory(memory[origin]).address;
    }
    note("member %u", self);
    own_seat->published = self;
}

static void on_failure(void *argument, ucp_ep_h endpoint, ucs_status_t status)
{
    session_t *session = argument;
    CHECK(session->endpoint == endpoint && !session->has_failed);
    if (!is_doomed(session->peer) && !board->is_over)
        fail("member %u was taken for dead: %s", session->peer, ucs_status_string(status));
    session->has_failed = true;
}

static void open_session(session_t *session, const seat_t *seat)
{
    *session = (session_t){.peer = seat->published};
    session->endpoint = open_endpoint(me.worker, (ucp_ep_params_t){
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE,
        .address = (const ucp_address_t *)seat->address,
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {on_failure, session},
    });
    size_t stripe = (SEAT_OF(self) * 2 + self / SEATS % 2) * STRIPE;
    for (origin_t origin = REGISTERED; origin <= ALLOCATED; origin++) {
        window_t *window = &session->windows[origin];
        *window = (window_t){.endpoint = session->endpoint, .address = seat->bases[origin] + stripe};
        OK(ucp_ep_rkey_unpack(session->endpoint, seat->keys[origin], &window->key));
    }
}

static void close_session(session_t *session)
{
    ucp_rkey_destroy(session->windows[REGISTERED].key);
    ucp_rkey_destroy(session->windows[ALLOCATED].key);
    close_endpoint(session->endpoint, UCP_EP_CLOSE_FLAG_FORCE);
    if (has_ended(&session->read))
        discard(session->read.buffer);
    session->endpoint = NULL;
}

static bool has_all_arrived(const session_t *session, const seat_t *seat)
{
    for (kind_t kind = 0; kind < KINDS; kind++) {
        uint64_t received = seat->received[SEAT_OF(self)][kind], sent = session->sent[kind];
        if (received > sent)
            fail("member %u has got %" PRIu64 " messages of kind %d, but %" PRIu64 " were sent",
                 session->peer, received, kind, sent);
        if (received < sent)
            return false;
    }
    return true;
}

/* Returns whether nothing is left to do for the seat. */
static bool attend(int index, bool is_resting)
{
    session_t *session = &sessions[index];
    seat_t *seat = &board->seats[index];
    if (!session->endpoint) {
        member_t doomed = seat->doomed;
        if (own_seat->buried[index] != doomed) {
            own_seat->notice_seconds[index] = 0;
            own_seat->buried[index] = doomed;
        }
        if (seat->published <= doomed)
            return !seat->occupant;
        open_session(session, seat);
    }
    bool may_start = !is_resting && !session->has_failed;
    bool is_busy = send_to(session, may_start) | access_memory_of(session, may_start);
    bool is_reading = read_stream_of(session);
    if (!session->has_failed)
        return is_resting && !is_busy && has_all_arrived(session, seat);
    /* Every request has to end by itself, with no close to cancel it. */
    if (!is_busy && !is_reading) {
        own_seat->notice_seconds[index] = now() - seat->killed_at;
        own_seat->buried[index] = session->peer;
        close_session(session);
    }
    return false;
}

static void give_way(void)
{
    if (!sleeps)
        usleep(200);
    else if (ucp_worker_arm(me.worker) == UCS_OK)
        event_within(1);
}

static void take_part(void)
{
    while (!board->is_over) {
        unsigned rest = board->rest, survey = board->survey, work = 0;
        for (int calls = 0; calls < 4; calls++)
            work += ucp_worker_progress(me.worker);
        bool is_settled = !receive_from_all(rest % 2);
        for (int index = 0; index < SEATS && !board->is_over; index++)
            if (index != SEAT_OF((int)self))
                is_settled &= attend(index, rest % 2);
        if (is_settled && rest % 2)
            own_seat->rested = rest;
        if (is_settled && !work && own_seat->surveyed != survey) {
            own_seat->usage = (usage_t){open_descriptors(), mapping_count(), heap_in_use()};
            own_seat->surveyed = survey;
        }
        if (!work)
            give_way();
        else if (board->is_varied)
            usleep(2000);
    }
}

void be_member(member_t id)
{
    self = id;
    own_seat = &board->seats[SEAT_OF(id)];
    member_random = board->seed * 0x9e3779b97f4a7c15u + id * 0xbf58476d1ce4e5b9u;
    if (board->is_varied)
        vary_settings();
    sleeps = next_random(&member_random) % 2;
    open_worker(EVERY_FEATURE | (sleeps ? UCP_FEATURE_WAKEUP : 0));
    start_receiving();
    publish();

    take_part();

    for (session_t *session = sessions; session < sessions + SEATS; session++)
        if (session->endpoint)
            close_session(session);
    stop_receiving();
    ucp_worker_destroy(me.worker);
    FOR_EACH_ORIGIN(origin)
        OK(ucp_mem_unmap(me.context, memory[origin]));
    ucp_cleanup(me.context);
    exit(0);
}
