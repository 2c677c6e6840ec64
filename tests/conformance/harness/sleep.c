/* Sleeping on the worker. */
#include "sleep.h"

#include <poll.h>

bool event_within(int milliseconds)
{
    struct pollfd event = {.events = POLLIN};
    OK(ucp_worker_get_efd(me.worker, &event.fd));
    return poll(&event, 1, milliseconds) == 1;
}

void sleep_on_descriptor(void)
{
    ucs_status_t status = ucp_worker_arm(me.worker);
    if (status != UCS_ERR_BUSY) {
        OK(status);
        CHECK(event_within(PATIENCE_MS));
    }
}

void sleep_in_library(void)
{
    OK(ucp_worker_wait(me.worker));
}

void sleep_until_done(const op_t *op, void (*sleep_once)(void))
{
    while (!op->done)
        if (!ucp_worker_progress(me.worker) && !op->done)
            sleep_once();
}

void fall_quiet(void)
{
    do
        progress();
    while (HERE, ucp_worker_arm(me.worker) != UCS_OK || event_within(20));
}
