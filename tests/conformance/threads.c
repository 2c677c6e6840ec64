/* Several threads at once. */
#include "harness.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#define THREADS 4
#define WINDOW 16

/* Threads use neither `me` nor progress(), which belong to the rank's main thread. */
typedef struct {
    pthread_t thread;
    ucp_worker_h worker;
    ucp_ep_h endpoint;
    ucp_tag_t outgoing_tag, incoming_tag;
    atomic_bool finished, dismissed;
} lane_t;

static size_t lane_size(size_t index)
{
    return index % 50 == 49 ? 200000 : index * 29 % 2500;
}

static void complete(ucp_worker_h worker, void *request)
{
    ucs_status_t status = UCS_PTR_STATUS(request);
    if (status == UCS_INPROGRESS) {
        while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS)
            if (!ucp_worker_progress(worker))
                sched_yield();
        ucp_request_free(request);
    }
    OK(status);
}

static void *exchange(void *argument)
{
    lane_t *lane = argument;
    for (size_t first = 0; first < scaled(50, 8) * WINDOW; first += WINDOW) {
        uint8_t *outgoing[WINDOW], *incoming[WINDOW];
        void *sends[WINDOW], *receives[WINDOW];
        for (size_t i = 0; i < WINDOW; i++) {
            size_t size = lane_size(first + i);
            outgoing[i] = filled(size, lane->outgoing_tag + first + i);
            incoming[i] = blank(size);
            sends[i] = (i % 5 ? ucp_tag_send_nbx : ucp_tag_send_sync_nbx)(
                lane->endpoint, outgoing[i], size, lane->outgoing_tag, &no_params);
            receives[i] = ucp_tag_recv_nbx(lane->worker, incoming[i], size, lane->incoming_tag,
                                           EXACT, &no_params);
        }
        for (size_t i = 0; i < WINDOW; i++) {
            complete(lane->worker, receives[i]);
            verify(incoming[i], lane_size(first + i), lane->incoming_tag + first + i);
            complete(lane->worker, sends[i]);
            discard(incoming[i]);
            discard(outgoing[i]);
        }
    }
    lane->finished = true;
    /* The peer may still need an acknowledgement from this worker. */
    while (!lane->dismissed)
        if (!ucp_worker_progress(lane->worker))
            usleep(100);
    return NULL;
}

static void run_lanes(lane_t lanes[THREADS])
{
    for (int i = 0; i < THREADS; i++) {
        lanes[i].outgoing_tag = 1000 * (2 * i + me.rank);
        lanes[i].incoming_tag = 1000 * (2 * i + PEER);
        CHECK(!pthread_create(&lanes[i].thread, NULL, exchange, &lanes[i]));
    }
    for (int i = 0; i < THREADS; i++)
        WAIT_UNTIL(lanes[i].finished);
    BARRIER();
    for (int i = 0; i < THREADS; i++) {
        lanes[i].dismissed = true;
        pthread_join(lanes[i].thread, NULL);
    }
}

CASE(four_threads_share_a_worker, .threads = true)
{
    ucp_worker_attr_t attributes = {.field_mask = UCP_WORKER_ATTR_FIELD_THREAD_MODE};
    OK(ucp_worker_query(me.worker, &attributes));
    EQUAL(attributes.thread_mode, UCS_THREAD_MODE_MULTI);

    lane_t lanes[THREADS];
    for (int i = 0; i < THREADS; i++)
        lanes[i] = (lane_t){.worker = me.worker, .endpoint = EP};
    run_lanes(lanes);
}

static void with_shared_context(ucp_params_t *params)
{
    params->field_mask |= UCP_PARAM_FIELD_MT_WORKERS_SHARED;
    params->mt_workers_shared = true;
}

CASE(four_workers_share_a_context, .adjust = with_shared_context, .needs_processes = true)
{
    lane_t lanes[THREADS];
    for (int i = 0; i < THREADS; i++) {
        ucp_address_t *address;
        size_t length;
        lanes[i] = (lane_t){.worker = new_worker(me.context, UCS_THREAD_MODE_SERIALIZED)};
        OK(ucp_worker_get_address(lanes[i].worker, &address, &length));
        tell(PEER, address, length);
        ucp_worker_release_address(lanes[i].worker, address);

        address = hear(PEER);
        ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                  .address = address};
        OK(ucp_ep_create(lanes[i].worker, &params, &lanes[i].endpoint));
        free(address);
    }
    run_lanes(lanes);
    BARRIER();
    for (int i = 0; i < THREADS; i++)
        ucp_worker_destroy(lanes[i].worker);
}
