/* The latency workload of ../tag.c, through MPI. Run it with two ranks that are not bound. */
#include "../measure.h"

#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

static workload_t workload;
static int rank;
static void *outgoing, *incoming;
static uint64_t seed;

static void send_one(void)
{
    if (workload.touch)
        fill(outgoing, workload.size, seed);
    MPI_Send(outgoing, workload.size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD);
}

static void receive_one(void)
{
    MPI_Recv(incoming, workload.size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (workload.touch)
        verify(incoming, workload.size, seed);
}

/* Every rank learns rank 0's number of round trips; zero ends the run. */
static uint64_t announce(uint64_t trips)
{
    MPI_Bcast(&trips, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
    return trips;
}

static double play_round(uint64_t trips)
{
    fill(outgoing, workload.size, ++seed);
    MPI_Barrier(MPI_COMM_WORLD);

    double start = now();
    for (uint64_t i = 0; i < trips; i++) {
        seed += workload.touch;
        if (rank == 0)
            send_one();
        receive_one();
        if (rank == 1)
            send_one();
    }
    double seconds = now() - start;

    verify(incoming, workload.size, seed);
    return seconds;
}

static double lead_round(uint64_t count)
{
    uint64_t trips = announce((count + 1) / 2);
    return play_round(trips) * count / (2 * trips);
}

int main(int argc, char **argv)
{
    int ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    workload = parse_workload(argc, argv);
    if (ranks != 2 || workload.stream)
        die("this program measures latency between two ranks");

    pin(rank);
    outgoing = allocate(workload.size);
    incoming = allocate(workload.size);
    if (rank == 0) {
        measure_and_report(lead_round, 2);
        announce(0);
    } else {
        for (uint64_t trips; (trips = announce(0)) != 0;)
            play_round(trips);
    }

    /* On upstream's UCX over TCP, MPICH sometimes hangs in MPI_Finalize. The result still counts. */
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        puts("finished");
    fflush(stdout);
    alarm(3);
    MPI_Finalize();
    return 0;
}
