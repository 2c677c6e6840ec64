/* Sleeping until the worker has something to do. A lost wake-up shows as a time-out. */
#include "harness.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>

#define PATIENCE_MS 30000

static void with_wakeup(ucp_params_t *params)
{
    params->features |= UCP_FEATURE_WAKEUP;
}

#define WAKEUP_CASE(name, ...) CASE(name, .adjust = with_wakeup, __VA_ARGS__)

static bool event_within(int milliseconds)
{
    struct pollfd event = {.events = POLLIN};
    OK(ucp_worker_get_efd(me.worker, &event.fd));
    return poll(&event, 1, milliseconds) == 1;
}

static void sleep_on_descriptor(void)
{
    ucs_status_t status = ucp_worker_arm(me.worker);
    if (status != UCS_ERR_BUSY) {
        OK(status);
        CHECK(event_within(PATIENCE_MS));
    }
}

static void sleep_in_library(void)
{
    OK(ucp_worker_wait(me.worker));
}

static void sleep_until_done(const op_t *op, void (*sleep_once)(void))
{
    while (!op->done)
        if (!ucp_worker_progress(me.worker) && !op->done)
            sleep_once();
}

static void send_asleep(size_t size, void (*sleep_once)(void))
{
    op_t op;
    start_send(&op, EP, 1, size, size);
    sleep_until_done(&op, sleep_once);
    finish_send(&op);
}

static void receive_asleep(size_t size, void (*sleep_once)(void))
{
    op_t op;
    start_receive(&op, 1, EXACT, size);
    sleep_until_done(&op, sleep_once);
    finish_receive(&op, 1, size, size);
}

static void ping_pong(void (*sleep_once)(void))
{
    for (size_t i = 0; i < scaled(500, 60); i++) {
        size_t size = i % 5 ? 8 : sample_size(i / 5 % 20) >> (i > 100 ? 4 : 0);
        note("round %zu, size %zu", i, size);
        if (SENDER)
            send_asleep(size, sleep_once);
        receive_asleep(size, sleep_once);
        if (RECEIVER)
            send_asleep(size, sleep_once);
    }
}

WAKEUP_CASE(ping_pong_on_the_descriptor, .needs_processes = true)
{
    ping_pong(sleep_on_descriptor);
}

WAKEUP_CASE(ping_pong_in_worker_wait, .needs_processes = true)
{
    ping_pong(sleep_in_library);
}

WAKEUP_CASE(a_worker_does_not_sleep_on_a_message_to_itself, .unconnected = true,
            .beyond_upstream = "has no wake-up over self")
{
    ucp_address_t *address;
    size_t length;
    if (RECEIVER)
        return;
    OK(ucp_worker_get_address(me.worker, &address, &length));
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS, .address = address};
    OK(ucp_ep_create(me.worker, &params, &EP));
    ucp_worker_release_address(me.worker, address);
    FOR_EACH_SAMPLE(size) {
        op_t op;
        start_send(&op, EP, 1, size, size);
        receive_asleep(size, sleep_on_descriptor);
        sleep_until_done(&op, sleep_on_descriptor);
        finish_send(&op);
    }
}

WAKEUP_CASE(a_new_peer_wakes_the_worker, .needs_processes = true, .unconnected = true)
{
    if (SENDER) {
        usleep(20000);
        EP = new_endpoint(PEER);
        send_asleep(8, sleep_on_descriptor);
    } else {
        receive_asleep(8, sleep_on_descriptor);
    }
}

WAKEUP_CASE(room_to_send_wakes_the_sender, .needs_processes = true)
{
    enum { COUNT = 3000, SIZE = 4000 };
    op_t *ops = calloc(COUNT, sizeof *ops);
    greet();
    if (RECEIVER)
        usleep(30000);
    for (size_t i = 0; i < COUNT; i++) {
        if (SENDER)
            start_send(&ops[i], EP, 1, SIZE, i);
        else
            start_receive(&ops[i], 1, EXACT, SIZE);
    }
    for (size_t i = 0; i < COUNT; i++) {
        sleep_until_done(&ops[i], sleep_on_descriptor);
        if (SENDER)
            finish_send(&ops[i]);
        else
            finish_receive(&ops[i], 1, SIZE, i);
    }
    free(ops);
}

/* Events that were already on their way may wake the worker, but they must come to an end. */
static void fall_quiet(void)
{
    do
        progress();
    while (HERE, ucp_worker_arm(me.worker) != UCS_OK || event_within(20));
}

WAKEUP_CASE(an_idle_worker_sleeps_until_signalled, .needs_processes = true)
{
    greet();
    if (SENDER) {
        fall_quiet();
        OK(ucp_worker_signal(me.worker));
        CHECK(event_within(PATIENCE_MS));
        fall_quiet();
    }
}

WAKEUP_CASE(a_send_that_needs_progress_wakes_an_armed_worker, .needs_processes = true,
            .beyond_upstream = "promises events only for what was started before arming")
{
    op_t burst[40];
    greet();
    for (size_t size = 8; size <= 64 * KIB; size *= 8192) {
        if (RECEIVER) {
            hear_number_idle(PEER);
            for (size_t i = 0; i < LENGTH(burst); i++)
                receive_message(i, size);
            continue;
        }
        fall_quiet();
        for (size_t i = 0; i < LENGTH(burst); i++)
            start_send(&burst[i], EP, i, size, i);
        tell_number(PEER, 0);
        CHECK(burst[LENGTH(burst) - 1].done || event_within(PATIENCE_MS));
        for (size_t i = 0; i < LENGTH(burst); i++)
            finish_send(&burst[i]);
    }
}

WAKEUP_CASE(an_earlier_signal_is_not_lost, .needs_processes = true)
{
    greet();
    if (SENDER) {
        fall_quiet();
        OK(ucp_worker_signal(me.worker));
        sleep_on_descriptor();
        OK(ucp_worker_signal(me.worker));
        sleep_in_library();
    }
}

static atomic_bool signalled;

static void *signal_later(void *worker)
{
    usleep(20000);
    signalled = true;
    OK(ucp_worker_signal(worker));
    return NULL;
}

WAKEUP_CASE(another_thread_ends_the_wait, .needs_processes = true)
{
    greet();
    if (SENDER) {
        pthread_t thread;
        CHECK(!pthread_create(&thread, NULL, signal_later, me.worker));
        while (!signalled)
            if (!ucp_worker_progress(me.worker))
                sleep_in_library();
        pthread_join(thread, NULL);
    }
}
