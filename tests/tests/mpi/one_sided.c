/* Checked puts and gets around a ring of ranks, and a counter that all of them increase. */
#include "checked.h"

#define WORDS 100003
#define INCREMENTS 10

static void put_and_get(size_t count)
{
    int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    uint32_t *exposed = calloc(count, sizeof *exposed), *local = calloc(count, sizeof *local);
    MPI_Win window;
    MPI_Win_create(exposed, count * sizeof *exposed, sizeof *exposed, MPI_INFO_NULL,
                   MPI_COMM_WORLD, &window);
    for (size_t i = 0; i < count; i++)
        local[i] = word(rank, next, i);

    MPI_Win_fence(0, window);
    MPI_Put(local, count, MPI_UINT32_T, next, 0, count, MPI_UINT32_T, window);
    MPI_Win_fence(0, window);
    for (size_t i = 0; i < count; i++)
        expect(exposed[i], word(previous, rank, i), "put", i);

    MPI_Get(local, count, MPI_UINT32_T, previous, 0, count, MPI_UINT32_T, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    for (size_t i = 0; i < count; i++)
        expect(local[i], word((previous + ranks - 1) % ranks, previous, i), "get", i);
    verified += 2 * count * sizeof *local;

    MPI_Win_free(&window);
    free(exposed);
    free(local);
}

/* Every value from zero up is fetched exactly once, which fixes their sum. */
static void count_together(void)
{
    _Alignas(16) uint64_t counter = 0;
    uint64_t one = 1, old, sum = 0, total = ranks * INCREMENTS;
    MPI_Win window;
    MPI_Win_create(&counter, sizeof counter, sizeof counter, MPI_INFO_NULL, MPI_COMM_WORLD,
                   &window);
    for (int i = 0; i < INCREMENTS; i++) {
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
        MPI_Fetch_and_op(&one, &old, MPI_UINT64_T, 0, 0, MPI_SUM, window);
        MPI_Win_unlock(0, window);
        sum += old;
    }
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    MPI_Win_free(&window);
    expect(sum, total * (total - 1) / 2, "sum of the fetched values", 0);
    expect(counter, rank == 0 ? total : 0, "counter", 0);
}

int main(int argc, char **argv)
{
    start(&argc, &argv);
    put_and_get(3);
    put_and_get(WORDS);
    count_together();
    return finish();
}
