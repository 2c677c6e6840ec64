/* Cases for GPU memory that the HCA reaches, which count the registrations of verbs.c. */
#include "../../conformance/harness.h"

#include <dlfcn.h>

#define SIZE 70001

static int count_of(const char *name)
{
    return *(_Atomic int *)dlsym(RTLD_DEFAULT, name);
}

static void pass(uint8_t *buffer, size_t size, uint64_t seed)
{
    if (SENDER)
        fill(buffer, size, seed);
    pass_buffer(1, buffer, size);
    if (RECEIVER)
        verify(buffer, size, seed);
}

/* The second buffer has the first one's address, and nothing progresses between the two. */
CASE(a_registration_lasts_as_long_as_its_allocation)
{
    size_t descriptors = 0;
    for (int life = 1; life <= 2; life++) {
        uint8_t *buffer = allocate_buffer(SIZE + 9000);
        pass(buffer + 9000, SIZE, life);
        pass(buffer + 20000, SIZE / 2, life + 2);
        EQUAL(count_of("dmabufs_made"), life);
        EQUAL(open_descriptors(), descriptors = descriptors ?: open_descriptors());
        BARRIER();
        free(buffer);
    }
    WAIT_UNTIL(count_of("dmabufs_live") == 0);
}

CASE(several_buffers_take_turns)
{
    uint8_t *buffers[] = {blank(SIZE), blank(SIZE), blank(SIZE)};
    for (size_t i = 0; i < 2 * LENGTH(buffers); i++)
        pass(buffers[i % LENGTH(buffers)], SIZE, i);
    for (size_t i = 0; i < LENGTH(buffers); i++)
        discard(buffers[i]);
}

/* The lengths lie on both sides of the one up to which the module copies by itself. */
CASE(a_short_buffer_takes_what_fits)
{
    for (size_t room = 16448; room <= 16449; room++) {
        op_t op;
        if (SENDER) {
            start_send(&op, EP, 1, SIZE, room);
            finish_send(&op);
        } else {
            start_receive(&op, 1, EXACT, room);
            STATUS(await(&op), UCS_ERR_MESSAGE_TRUNCATED);
            verify(op.buffer, room, room);
            discard(op.buffer);
        }
    }
}
