/* Checked OpenSHMEM: puts and gets around a ring, atomics, and a count that a lock guards. */
#include <inttypes.h>
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>

#define TURNS 20

static int me, members, next, previous;

/* The bytes that came from other members and were right. */
static size_t verified;

static void expect(uint64_t actual, uint64_t expected, const char *what, size_t index)
{
    if (actual == expected)
        return;
    fprintf(stderr, "member %d, %s, element %zu: %#" PRIx64 ", not %#" PRIx64 "\n", me, what, index,
            actual, expected);
    shmem_global_exit(1);
}

static long word(int owner, size_t index)
{
    return index * 2654435761u + owner * 40503u + 1;
}

/* A fence, and no barrier, is all that comes between the data and its flag. */
static void put_and_get(long *symmetric, size_t count)
{
    static long flag;
    long *local = malloc(count * sizeof *local);
    for (size_t i = 0; i < count; i++)
        local[i] = word(me, count + i);
    shmem_barrier_all();

    shmem_long_put_nbi(symmetric, local, count, next);
    shmem_fence();
    shmem_long_p(&flag, count, next);
    shmem_long_wait_until(&flag, SHMEM_CMP_EQ, count);
    for (size_t i = 0; i < count; i++)
        expect(symmetric[i], word(previous, count + i), "put", i);
    shmem_barrier_all();

    shmem_long_get(local, symmetric, count, previous);
    for (size_t i = 0; i < count; i++)
        expect(local[i], word((previous + members - 1) % members, count + i), "get", i);
    verified += 2 * count * sizeof *local;
    shmem_barrier_all();
    free(local);
}

typedef struct {
    long wide, sum, winner, winners, swapped, guarded, lock;
    int narrow;
    unsigned long bits;
} words_t;

/* Member 0 holds the words. */
static void use_atomics(words_t *words)
{
    long fetched = 0, total = members * TURNS;
    for (int turn = 0; turn < TURNS; turn++) {
        fetched += shmem_long_atomic_fetch_inc(&words->wide, 0);
        shmem_int_atomic_add(&words->narrow, -3, 0);
    }
    shmem_long_atomic_add(&words->sum, fetched, 0);
    shmem_ulong_atomic_or(&words->bits, 3ul << 2 * me, 0);
    shmem_quiet();
    expect(shmem_ulong_atomic_fetch_xor(&words->bits, 2ul << 2 * me, 0) >> 2 * me & 3, 3, "or", 0);
    if (shmem_long_atomic_compare_swap(&words->winner, 0, me + 1, 0) == 0)
        shmem_long_atomic_inc(&words->winners, 0);
    expect(shmem_long_atomic_swap(&words->swapped, me + 1, next), 0, "swap", 0);
    shmem_barrier_all();

    expect(words->swapped, previous + 1, "swapped word", 0);
    /* Every value from zero up was fetched exactly once, which fixes their sum. */
    expect(shmem_long_atomic_fetch(&words->sum, 0), total * (total - 1) / 2, "fetched values", 0);
    expect(shmem_int_g(&words->narrow, 0), -3 * total, "32-bit sum", 0);
    expect(shmem_ulong_atomic_fetch(&words->bits, 0), ((1ul << 2 * members) - 1) / 3, "bits", 0);
    expect(shmem_long_g(&words->winners, 0), 1, "winners of the compare-and-swap", 0);
}

static void use_a_lock(words_t *words)
{
    for (int turn = 0; turn < TURNS; turn++) {
        shmem_set_lock(&words->lock);
        shmem_long_p(&words->guarded, shmem_long_g(&words->guarded, 0) + 1, 0);
        shmem_quiet();
        shmem_clear_lock(&words->lock);
    }
    shmem_barrier_all();
    expect(shmem_long_g(&words->guarded, 0), members * TURNS, "guarded count", 0);
}

/* Static data is registered with UCX, and the heap is allocated by it. */
int main(void)
{
    enum { LONGEST = 300007 };
    static const size_t counts[] = {1, 13, 1000, 20011, LONGEST};
    static long static_data[LONGEST];
    static words_t static_words;

    shmem_init();
    me = shmem_my_pe();
    members = shmem_n_pes();
    next = (me + 1) % members;
    previous = (me + members - 1) % members;
    long *data[] = {static_data, shmem_malloc(sizeof static_data)};
    words_t *words[] = {&static_words, shmem_calloc(1, sizeof static_words)};

    for (size_t place = 0; place < 2; place++) {
        for (size_t i = 0; i < sizeof counts / sizeof *counts; i++)
            put_and_get(data[place], counts[i]);
        use_atomics(words[place]);
        use_a_lock(words[place]);
    }
    printf("verified %zu bytes\n", verified);
    fflush(stdout);
    shmem_free(data[1]);
    shmem_free(words[1]);
    shmem_finalize();
    return 0;
}
