/* Patterns, guarded buffers and sizes. */
#include "internal.h"

#include <stdatomic.h>

#define GUARD 64
/* A prime, so that a block which lands a power of two away does not match. */
#define PERIOD 65521

static uint8_t pattern[PERIOD];
static atomic_uint_fast64_t verified;

uint64_t next_random(uint64_t *state)
{
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return *state >> 32;
}

size_t random_size(uint64_t *state, size_t limit)
{
    size_t ceiling = limit >> next_random(state) % (64 - __builtin_clzll(limit));
    return ceiling - next_random(state) % (ceiling / 2 + 1);
}

__attribute__((constructor)) static void make_pattern(void)
{
    uint64_t state = 1;
    for (size_t i = 0; i < PERIOD; i++)
        pattern[i] = BLANK + 1 + next_random(&state) % 255;
}

/* Returns the part of the pattern that belongs at `offset`, and shortens `*length` to it. */
static const uint8_t *stretch(uint64_t seed, size_t offset, size_t *length)
{
    size_t start = (seed % PERIOD * 7919 + offset) % PERIOD;
    if (*length > PERIOD - start)
        *length = PERIOD - start;
    return pattern + start;
}

uint8_t byte_at(const void *address)
{
    uint8_t byte;
    memcpy(&byte, address, 1);
    return byte;
}

void fill(void *buffer, size_t size, uint64_t seed)
{
    for (size_t offset = 0, length; (length = size - offset); offset += length) {
        const uint8_t *source = stretch(seed, offset, &length);
        memcpy((uint8_t *)buffer + offset, source, length);
    }
}

void verify(const void *buffer, size_t size, uint64_t seed)
{
    for (size_t offset = 0, length; (length = size - offset); offset += length) {
        const uint8_t *expected = stretch(seed, offset, &length);
        const uint8_t *actual = (const uint8_t *)buffer + offset;
        if (!memcmp(actual, expected, length))
            continue;
        size_t i = 0;
        while (i < length - 1 && byte_at(actual + i) == expected[i])
            i++;
        fail("byte %zu of %zu is %#x%s, not %#x", offset + i, size, byte_at(actual + i),
             byte_at(actual + i) == BLANK ? " (never written)" : "", expected[i]);
    }
    verified += size;
}

void count_verified(size_t size)
{
    verified += size;
}

uint64_t verified_bytes(void)
{
    return verified;
}

bool is_blank(const void *buffer, size_t size)
{
    const uint8_t *bytes = buffer;
    return !size || (byte_at(bytes) == BLANK && !memcmp(bytes, bytes + 1, size - 1));
}

/* Kept just before a buffer's first guard. */
typedef struct {
    void *allocation;
    size_t size;
} label_t;

static uint8_t *guarded(size_t size)
{
    /* The ranks differ, so that source and destination meet at every offset. */
    static _Thread_local uint64_t state;
    if (!state)
        state = 1 + me.rank;
    size_t offset = next_random(&state) % 64;

    label_t label = {allocate_buffer(sizeof label + offset + GUARD + size + GUARD), size};
    if (!label.allocation)
        fail("cannot allocate %zu bytes", size);
    uint8_t *buffer = (uint8_t *)label.allocation + sizeof label + offset + GUARD;
    memcpy(buffer - GUARD - sizeof label, &label, sizeof label);
    memset(buffer - GUARD, BLANK, GUARD);
    memset(buffer + size, BLANK, GUARD);
    return buffer;
}

uint8_t *blank(size_t size)
{
    return memset(guarded(size), BLANK, size);
}

uint8_t *filled(size_t size, uint64_t seed)
{
    uint8_t *buffer = guarded(size);
    fill(buffer, size, seed);
    return buffer;
}

void discard(uint8_t *buffer)
{
    label_t label;
    memcpy(&label, buffer - GUARD - sizeof label, sizeof label);
    if (!is_blank(buffer - GUARD, GUARD))
        fail("bytes before a buffer were overwritten");
    if (!is_blank(buffer + label.size, GUARD))
        fail("bytes after a buffer of %zu were overwritten", label.size);
    free(label.allocation);
}

static const size_t samples[] = {0, 1, 8, 41, 200, 3000, 9001, 70001, 300007, 3 * MIB + 5};

size_t sample_count(void)
{
    return scaled(LENGTH(samples), LENGTH(samples) - 1);
}

size_t sample_size(size_t index)
{
    return samples[index % sample_count()];
}
