/* A receiver that progresses, but does not take what it is sent. */
#include "harness/stream.h"

#define LIMIT MIB
#define BACKLOG_CASE(name, ...)                                                                \
    CASE(name, .setting = "UCX_UNEXPECTED_LIMIT=1M", .features = UCP_FEATURE_STREAM,                      \
         .beyond_upstream = "keeps any amount", __VA_ARGS__)

enum { SIZE = 4000 };

/* The receiver takes in all that was sent, and the sender its answers. */
static void catch_up(void)
{
    for (int turn = 0; turn < 2; turn++) {
        tell_number(PEER, true);
        hear_number(PEER);
        settle();
    }
}

/* Whether the latest of `count` operations has to wait. */
static bool is_held(op_t *op, size_t count)
{
    CHECK(count * SIZE < 4 * LIMIT);
    if (!op->done || count % 64 == 0)
        catch_up();
    return !op->done;
}

static void progress_until_told(void)
{
    while (hear_number(PEER)) {
        settle();
        tell_number(PEER, 0);
    }
}

BACKLOG_CASE(tagged_sends_wait_but_an_awaited_one_gets_through)
{
    greet();
    if (RECEIVER) {
        progress_until_told();
        size_t count = hear_number(PEER);
        receive_message(2, 8);
        for (size_t i = 0; i < count; i++)
            receive_message(100 + i, SIZE);
        settle();
        BARRIER();
        BARRIER();
        receive_message(3, 8);
        return;
    }
    op_t op;
    size_t count = 0;
    for (;; finish_send(&op)) {
        start_send(&op, EP, 100 + count, SIZE, 100 + count);
        count++;
        if (is_held(&op, count))
            break;
    }
    CHECK(threshold_is("0") || count * SIZE > LIMIT / 2);
    tell_number(PEER, false);
    tell_number(PEER, count);
    send_message(EP, 2, 8);
    finish_send(&op);
    BARRIER();
    settle();
    /* With the backlog gone, a send needs no receive again. */
    start_send(&op, EP, 3, 8, 3);
    WAIT_UNTIL(op.done || threshold_is("0"));
    BARRIER();
    finish_send(&op);
}

/* Writes until a write is held, and returns how many were started. */
static size_t flood(op_t *op, ucp_ep_h endpoint, const uint8_t *bytes)
{
    size_t count = 0;
    for (;; OK(await(op))) {
        start_write(op, endpoint, bytes, SIZE);
        count++;
        if (is_held(op, count))
            break;
    }
    CHECK(count * SIZE > LIMIT);
    tell_number(PEER, false);
    return count;
}

BACKLOG_CASE(writes_wait_until_the_stream_is_read_or_closed, .needs_processes = true)
{
    greet();
    for (int reads = 0; reads < 2; reads++) {
        ucp_ep_h endpoint = paired_endpoint(NULL);
        if (SENDER) {
            op_t op;
            uint8_t *bytes = filled(SIZE, 1);
            tell_number(PEER, flood(&op, endpoint, bytes));
            OK(await(&op));
            discard(bytes);
        } else {
            progress_until_told();
            for (size_t count = hear_number(PEER); reads && count > 0; count--)
                read_pattern(endpoint, SIZE, 1);
        }
        OK(close_endpoint(endpoint, 0));
    }
}
