/* Checked collectives of the kinds that Open MPI hands to UCC. */
#include "../mpi/checked.h"

static void all_to_all(uint32_t *outgoing, uint32_t *incoming, size_t count)
{
    for (size_t i = 0; i < ranks * count; i++)
        outgoing[i] = word(rank, i / count, i % count);
    MPI_Alltoall(outgoing, count, MPI_UINT32_T, incoming, count, MPI_UINT32_T, MPI_COMM_WORLD);
    for (size_t i = 0; i < ranks * count; i++)
        expect(incoming[i], word(i / count, rank, i % count), "all-to-all", i);
    verified += (ranks - 1) * count * sizeof *incoming;
}

static void gather_and_reduce(uint32_t *outgoing, uint32_t *incoming, size_t count)
{
    for (size_t i = 0; i < count; i++)
        outgoing[i] = word(rank, 0, i);
    MPI_Allgather(outgoing, count, MPI_UINT32_T, incoming, count, MPI_UINT32_T, MPI_COMM_WORLD);
    for (size_t i = 0; i < ranks * count; i++)
        expect(incoming[i], word(i / count, 0, i % count), "allgather", i);

    MPI_Allreduce(outgoing, incoming, count, MPI_UINT32_T, MPI_SUM, MPI_COMM_WORLD);
    for (size_t i = 0; i < count; i++) {
        uint32_t sum = 0;
        for (int from = 0; from < ranks; from++)
            sum += word(from, 0, i);
        expect(incoming[i], sum, "allreduce", i);
    }

    MPI_Bcast(outgoing, count, MPI_UINT32_T, 1, MPI_COMM_WORLD);
    for (size_t i = 0; i < count; i++)
        expect(outgoing[i], word(1, 0, i), "broadcast", i);
    verified += ranks * count * sizeof *incoming;
}

int main(int argc, char **argv)
{
    static const size_t counts[] = {1, 1000, 20011, 262147};
    start(&argc, &argv);
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        uint32_t *outgoing = calloc(ranks * counts[i], sizeof *outgoing);
        uint32_t *incoming = calloc(ranks * counts[i], sizeof *incoming);
        all_to_all(outgoing, incoming, counts[i]);
        gather_and_reduce(outgoing, incoming, counts[i]);
        MPI_Barrier(MPI_COMM_WORLD);
        free(outgoing);
        free(incoming);
    }
    return finish();
}
