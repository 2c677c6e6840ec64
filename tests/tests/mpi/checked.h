/* What the checked MPI programs share. */
#ifndef CHECKED_H
#define CHECKED_H

#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static int rank, ranks;

/* The bytes that came from other ranks and were right. */
static size_t verified;

static inline void start(int *argc, char ***argv)
{
    MPI_Init(argc, argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
}

static inline int finish(void)
{
    printf("verified %zu bytes\n", verified);
    fflush(stdout);
    return MPI_Finalize();
}

/* The word at `index` of what `from` sends to `to`. It is never zero. */
static inline uint32_t word(int from, int to, size_t index)
{
    return (uint32_t)(index * 2654435761u + from * 40503u + to * 977u) | 1;
}

static inline void expect(uint64_t actual, uint64_t expected, const char *what, size_t index)
{
    if (actual == expected)
        return;
    fprintf(stderr, "rank %d, %s, element %zu: %#llx, not %#llx\n", rank, what, index,
            (unsigned long long)actual, (unsigned long long)expected);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

#endif
