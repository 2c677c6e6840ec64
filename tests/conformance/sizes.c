/* Checked transfers of many sizes, to posted receives and ahead of them. */
#include "harness.h"

#define BATCH_MESSAGES 256
#define BATCH_BYTES (8 * MIB)

/* Sizes go in batches, because a barrier for each would take too long on a crowded machine. */
typedef struct {
    size_t sizes[BATCH_MESSAGES], count, bytes;
    unsigned number;
} batch_t;

static void transfer(const batch_t *batch, bool unexpected)
{
    op_t ops[BATCH_MESSAGES];
    ucp_tag_t first = (batch->number * 2 + unexpected) * BATCH_MESSAGES;
    /* Both ranks send, as they may be different builds. */
    bool sending = me.rank == (int)(batch->number + unexpected) % 2;

    if (sending) {
        BARRIER();
        for (size_t i = 0; i < batch->count; i++)
            start_send(&ops[i], EP, first + i, batch->sizes[i], first + i);
    } else {
        if (unexpected)
            let_arrive(first + batch->count - 1);
        for (size_t i = 0; i < batch->count; i++)
            start_receive(&ops[i], first + i, EXACT, batch->sizes[i] + (i % 3 ? 0 : 17));
        if (!unexpected)
            BARRIER();
    }
    for (size_t i = 0; i < batch->count; i++) {
        note("size %zu, %s", batch->sizes[i], unexpected ? "unexpected" : "expected");
        if (sending)
            finish_send(&ops[i]);
        else
            finish_receive(&ops[i], first + i, batch->sizes[i], first + i);
    }
}

static void run(batch_t *batch)
{
    if (batch->count) {
        transfer(batch, false);
        transfer(batch, true);
    }
    *batch = (batch_t){.number = batch->number + 1};
}

static void add(batch_t *batch, size_t size)
{
    batch->sizes[batch->count++] = size;
    batch->bytes += size;
    if (batch->count == BATCH_MESSAGES || batch->bytes >= BATCH_BYTES)
        run(batch);
}

CASE(every_size_from_zero)
{
    size_t last = options.form == LONG_FORM ? 132 * KIB : scaled(9000, 600);
    batch_t batch = {0};
    for (size_t size = 0; size <= last; size++)
        add(&batch, size);
    run(&batch);
}

CASE(around_powers_of_two)
{
    batch_t batch = {0};
    for (size_t power = KIB; power <= scaled(64 * MIB, 2 * MIB); power *= 2) {
        /* Fragments hold a power of two less a header, so small powers get a wider margin. */
        size_t margin = power <= scaled(128 * KIB, 0) ? 72 : 1;
        for (size_t size = power - margin; size <= power + margin; size++)
            add(&batch, size);
    }
    run(&batch);
}

CASE(random_sizes)
{
    uint64_t state = 2718;
    size_t count = options.form == LONG_FORM ? 1000 : 40;
    batch_t batch = {0};
    while (count--)
        add(&batch, random_size(&state, scaled(64 * MIB, 2 * MIB)));
    run(&batch);
}

/* Soft-RoCE takes at most 8 MiB in one request. */
CASE(nine_mebibytes)
{
    batch_t batch = {0};
    add(&batch, 9 * MIB + 1);
    run(&batch);
}
