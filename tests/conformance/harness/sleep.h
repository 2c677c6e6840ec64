/* Sleeping until the worker has something to do. A lost wake-up shows as a time-out. */
#ifndef HARNESS_SLEEP_H
#define HARNESS_SLEEP_H

#include "../harness.h"

#define PATIENCE_MS 30000

/* Whether the worker's descriptor becomes readable. */
bool event_within(int milliseconds);
void sleep_on_descriptor(void);
void sleep_in_library(void);
void sleep_until_done(const op_t *op, void (*sleep_once)(void));
/* Arms the worker. Events that were on their way may wake it, but they must come to an end. */
void fall_quiet(void);

#define SLEEP_UNTIL(condition)                                                                 \
    while (HERE, !(condition))                                                                 \
        if (!ucp_worker_progress(me.worker) && !(condition))                                   \
    sleep_on_descriptor()

#endif
