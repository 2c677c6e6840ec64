/* Checked receives from any source, of messages that have arrived already. */
#include "checked.h"

#define MOST_WORDS 300007

int main(int argc, char **argv)
{
    start(&argc, &argv);
    uint32_t *buffer = malloc(MOST_WORDS * sizeof *buffer);
    for (int words = 2; words < MOST_WORDS; words *= 3) {
        for (int i = 0; i < words; i++)
            buffer[i] = rank ? 0 : word(0, words, i);
        if (rank == 0) {
            MPI_Send(buffer, words, MPI_UINT32_T, 1, 0, MPI_COMM_WORLD);
            continue;
        }
        MPI_Probe(0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(buffer, words, MPI_UINT32_T, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < words; i++)
            expect(buffer[i], word(0, words, i), "receive", i);
        verified += words * sizeof *buffer;
    }
    free(buffer);
    return finish();
}
