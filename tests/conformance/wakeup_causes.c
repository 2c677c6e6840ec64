/* What wakes a worker, besides tagged messages. Streams and listeners have their own cases. */
#include "harness/sleep.h"
#include "harness/window.h"

#include <signal.h>

static void finish_asleep(void *request)
{
    if (UCS_PTR_IS_PTR(request))
        SLEEP_UNTIL(ucp_request_check_status(request) != UCS_INPROGRESS);
    OK(await_request(request));
}

CASE(a_sleeping_owner_serves_every_kind_of_operation, .needs_processes = true,
     .features = UCP_FEATURE_WAKEUP | UCP_FEATURE_AM | ONE_SIDED)
{
    size_t messages = 0;
    set_handler(1, count_message, &messages, 0);
    FOR_EACH_SAMPLE(size) {
        window_t window = open_window(REGISTERED, 8 + size);
        if (OWNER) {
            SLEEP_UNTIL(messages > size_index);
        } else {
            uint8_t *source = filled(size, 1), *copy = blank(size);
            uint64_t one = 1, old;
            usleep(2000);
            finish_asleep(
                ucp_put_nbx(EP, source, size, window.address + 8, window.key, &no_params));
            finish_asleep(ucp_ep_flush_nbx(EP, &no_params));
            finish_asleep(ucp_get_nbx(EP, copy, size, window.address + 8, window.key, &no_params));
            finish_asleep(start_atomic(&window, 0, UCP_ATOMIC_OP_ADD, 8, &one, &old, no_params));
            finish_asleep(ucp_worker_flush_nbx(me.worker, &no_params));
            finish_asleep(ucp_am_send_nbx(EP, 1, NULL, 0, source, size, &no_params));
            verify(copy, size, 1);
            discard(source);
            discard(copy);
        }
        close_window(&window);
    }
}

CASE(waiting_for_memory_ends_when_it_is_written, .features = UCP_FEATURE_WAKEUP | ONE_SIDED,
     .needs_processes = true)
{
    FOR_EACH_ORIGIN(origin) {
        window_t window = open_window(origin, 8);
        while (OWNER && __atomic_load_n(window.bytes, __ATOMIC_ACQUIRE) == BLANK) {
            ucp_worker_wait_mem(me.worker, window.bytes);
            progress();
        }
        if (!OWNER) {
            usleep(5000);
            OK(put(&window, 0, "x", 1));
            OK(flush(&window));
        }
        close_window(&window);
    }
}

CASE(the_death_of_a_peer_wakes_the_worker, .features = UCP_FEATURE_WAKEUP,
     .needs_processes = true, .handle_errors = true, .rank_1_dies = true)
{
    greet();
    if (me.rank == 1) {
        usleep(30000);
        raise(SIGKILL);
    }
    SLEEP_UNTIL(endpoint_errors.count);
    close_endpoint(EP, UCP_EP_CLOSE_FLAG_FORCE);
}
