/* Rank 1 waits for a tag that nobody sends, and so never receives rank 0's two messages. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

static char bytes[1 << 20];

int main(int argc, char **argv)
{
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    printf("rank %d is %d\n", rank, getpid());
    fflush(stdout);
    if (rank == 0) {
        MPI_Send(bytes, 8, MPI_BYTE, 1, 1, MPI_COMM_WORLD);
        MPI_Send(bytes, sizeof bytes, MPI_BYTE, 1, 3, MPI_COMM_WORLD);
    } else {
        MPI_Recv(bytes, 8, MPI_BYTE, 0, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    return MPI_Finalize();
}
