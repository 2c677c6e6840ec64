/* Which receive gets which message. */
#include "harness.h"

#define LAST_TAG 0xffffffu

/* Sends one small message for each tag, with its position as the seed. */
static void send_tags(const ucp_tag_t *tags, size_t count)
{
    op_t ops[count];
    for (size_t i = 0; i < count; i++)
        start_send(&ops[i], EP, tags[i], 24, i);
    for (size_t i = 0; i < count; i++)
        finish_send(&ops[i]);
}

typedef struct {
    ucp_tag_t tag, mask;
    size_t gets; /* the position of the message that it must match */
} receive_t;

static void match(const ucp_tag_t *tags, const receive_t *receives, size_t count, bool unexpected)
{
    if (SENDER) {
        BARRIER();
        send_tags(tags, count);
        return;
    }
    op_t ops[count];
    if (unexpected)
        let_arrive(tags[count - 1]);
    for (size_t i = 0; i < count; i++)
        start_receive(&ops[i], receives[i].tag, receives[i].mask, 24);
    if (!unexpected)
        BARRIER();
    for (size_t i = 0; i < count; i++) {
        note("receive %zu, %s", i, unexpected ? "unexpected" : "expected");
        finish_receive(&ops[i], tags[receives[i].gets], 24, receives[i].gets);
    }
}

static void match_both_ways(const ucp_tag_t *tags, const receive_t *receives, size_t count)
{
    match(tags, receives, count, false);
    match(tags, receives, count, true);
}

CASE(every_bit_of_the_tag_counts)
{
    ucp_tag_t tags[64];
    receive_t receives[64];
    for (size_t bit = 0; bit < 64; bit++) {
        tags[bit] = ~((ucp_tag_t)1 << bit);
        receives[63 - bit] = (receive_t){tags[bit], EXACT, bit};
    }
    match_both_ways(tags, receives, 64);
}

CASE(bits_outside_the_mask_are_ignored)
{
    const ucp_tag_t tags[] = {0x1234, 0xab00000000000077, 0x5634, 0x99};
    const receive_t receives[] = {
        {0xabffffffffffffff, 0xff00000000000000, 1},
        {0x56ff, 0xff00, 2},
        {0xff34, 0x00ff, 0},
        {0xdead, 0, 3},
    };
    match_both_ways(tags, receives, LENGTH(tags));
}

CASE(the_oldest_receive_wins_whatever_its_mask)
{
    const ucp_tag_t tags[] = {5, 5, 5, 5, 5, 6};
    const receive_t receives[] = {
        {5, EXACT, 0}, {0, 0, 1}, {6, EXACT, 5}, {5, EXACT, 2}, {5, 0xf, 3}, {5, EXACT, 4},
    };
    match_both_ways(tags, receives, LENGTH(tags));
}

/* Compares random tags and masks with the plainest possible model of matching. */
static void match_like_the_model(void)
{
    enum { COUNT = 200 };
    static const ucp_tag_t masks[] = {EXACT, EXACT, 0, 0xffffffff, 0xffffffff00000000, 1};
    uint64_t state = 31;
    for (size_t round = 0; round < scaled(10, 2); round++) {
        ucp_tag_t tags[COUNT];
        receive_t receives[COUNT];
        bool taken[COUNT] = {false};
        for (size_t i = 0; i < COUNT; i++) {
            ucp_tag_t source = next_random(&state) % 4;
            tags[i] = i == COUNT - 1 ? LAST_TAG : source << 32 | next_random(&state) % 4;
        }
        for (size_t i = 0; i < COUNT; i++) {
            size_t aim = next_random(&state) % COUNT, gets = 0;
            while (taken[aim])
                aim = (aim + 1) % COUNT;
            ucp_tag_t mask = masks[next_random(&state) % LENGTH(masks)];
            while (taken[gets] || (tags[gets] ^ tags[aim]) & mask)
                gets++;
            taken[gets] = true;
            receives[i] = (receive_t){tags[aim], mask, gets};
        }
        match_both_ways(tags, receives, COUNT);
    }
}

CASE(random_wildcards)
{
    match_like_the_model();
}

static void with_sender_mask(ucp_params_t *params)
{
    params->field_mask |= UCP_PARAM_FIELD_TAG_SENDER_MASK;
    params->tag_sender_mask = 0xffffffff00000000;
}

CASE(random_wildcards_with_a_sender_mask, .adjust = with_sender_mask)
{
    match_like_the_model();
}

CASE(mixed_protocols_keep_their_order)
{
    enum { COUNT = 60 };
    const size_t limit = 512 * KIB;
    uint64_t state = 77;
    for (int unexpected = 0; unexpected < 2; unexpected++) {
        op_t ops[COUNT];
        size_t sizes[COUNT];
        for (size_t i = 0; i < COUNT; i++)
            sizes[i] = i % 5 ? random_size(&state, limit) : limit;

        if (SENDER) {
            BARRIER();
            for (size_t i = 0; i < COUNT; i++)
                (i % 7 ? start_send : start_sync_send)(&ops[i], EP, 9, sizes[i], i);
            send_message(EP, LAST_TAG, 0);
            for (size_t i = 0; i < COUNT; i++)
                finish_send(&ops[i]);
            continue;
        }
        if (unexpected)
            let_arrive(LAST_TAG);
        for (size_t i = 0; i < COUNT; i++)
            start_receive(&ops[i], 9, i % 3 ? EXACT : 0, limit);
        if (!unexpected)
            BARRIER();
        for (size_t i = 0; i < COUNT; i++)
            finish_receive(&ops[i], 9, sizes[i], i);
        receive_message(LAST_TAG, 0);
    }
}

CASE(deep_queues_in_reverse_order)
{
    size_t count = scaled(10000, 500);
    ucp_tag_t *tags = calloc(count, sizeof *tags);
    receive_t *receives = calloc(count, sizeof *receives);
    for (size_t i = 0; i < count; i++) {
        tags[i] = i << 20;
        receives[count - 1 - i] = (receive_t){tags[i], EXACT, i};
    }
    match_both_ways(tags, receives, count);
    free(tags);
    free(receives);
}

CASE(a_synchronous_send_waits_for_its_receive)
{
    FOR_EACH_SAMPLE(size) {
        if (SENDER) {
            op_t op;
            start_sync_send(&op, EP, 1, size, 1);
            BARRIER();
            settle();
            CHECK(!op.done);
            BARRIER();
            finish_send(&op);
        } else {
            await_arrival(1);
            BARRIER();
            BARRIER();
            receive_message(1, size);
        }
    }
}

CASE(a_synchronous_send_meets_a_posted_receive)
{
    FOR_EACH_SAMPLE(size) {
        op_t op;
        if (SENDER) {
            BARRIER();
            start_sync_send(&op, EP, 1, size, size);
            finish_send(&op);
        } else {
            start_receive(&op, 1, EXACT, size);
            BARRIER();
            finish_receive(&op, 1, size, size);
        }
    }
}

CASE(synchronous_sends_complete_in_the_order_of_their_receives)
{
    if (SENDER) {
        op_t first, second;
        start_sync_send(&first, EP, 1, 8, 1);
        start_sync_send(&second, EP, 2, 8, 2);
        finish_send(&second);
        CHECK(!first.done);
        BARRIER();
        finish_send(&first);
    } else {
        receive_message(2, 8);
        BARRIER();
        receive_message(1, 8);
    }
}
