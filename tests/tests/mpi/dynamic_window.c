/* A checked put and get across two adjacent regions of a dynamic window. */
#include "checked.h"

#define HALF 8192
#define WORDS (2 * HALF)

static uint32_t exposed[WORDS], local[WORDS];

int main(int argc, char **argv)
{
    start(&argc, &argv);
    MPI_Win window;
    MPI_Aint address;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_attach(window, exposed, sizeof exposed / 2);
    MPI_Win_attach(window, exposed + HALF, sizeof exposed / 2);
    MPI_Get_address(exposed, &address);
    MPI_Bcast(&address, 1, MPI_AINT, 1, MPI_COMM_WORLD);
    for (size_t i = 0; i < WORDS; i++)
        local[i] = word(0, 1, i);

    MPI_Win_lock_all(0, window);
    if (rank == 0) {
        MPI_Put(local, WORDS, MPI_UINT32_T, 1, address, WORDS, MPI_UINT32_T, window);
        MPI_Win_flush(1, window);
        MPI_Get(exposed, WORDS, MPI_UINT32_T, 1, address, WORDS, MPI_UINT32_T, window);
    }
    MPI_Win_unlock_all(window);
    MPI_Barrier(MPI_COMM_WORLD);
    for (size_t i = 0; i < WORDS; i++)
        expect(exposed[i], local[i], rank ? "put" : "get", i);
    verified += sizeof exposed;

    MPI_Win_detach(window, exposed);
    MPI_Win_detach(window, exposed + HALF);
    MPI_Win_free(&window);
    return finish();
}
