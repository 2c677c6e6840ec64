/* mpi:latency:SIZES[:touch], which unlike NetPIPE can touch the data. Run two pinned ranks. */
#include "../measure.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static work_t work;
static int rank;
static void *outgoing, *incoming;
static uint64_t seed;

static void send_one(void)
{
    if (work.touch)
        fill(outgoing, work.size, seed);
    MPI_Send(outgoing, work.size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD);
}

static void receive_one(void)
{
    MPI_Recv(incoming, work.size, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (work.touch)
        verify(incoming, work.size, seed);
}

/* Every rank learns rank 0's number of round trips; zero ends the run. */
static uint64_t announce(uint64_t trips)
{
    MPI_Bcast(&trips, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
    return trips;
}

static double play_round(uint64_t trips)
{
    fill(outgoing, work.size, ++seed);
    MPI_Barrier(MPI_COMM_WORLD);

    double start = now();
    for (uint64_t i = 0; i < trips; i++) {
        seed += work.touch;
        if (rank == 0)
            send_one();
        receive_one();
        if (rank == 1)
            send_one();
    }
    double seconds = now() - start;

    verify(incoming, work.size, seed);
    return seconds;
}

static double lead_round(uint64_t trips)
{
    expect_progress(1);
    return play_round(announce(trips)) / 2;
}

static void measure(const work_t *next)
{
    work = *next;
    if (strcmp(work.test, "mpi:latency"))
        die("this program measures only mpi:latency");
    outgoing = allocate(work.size);
    incoming = allocate(work.size);
    if (rank == 0) {
        report(&work, time_rounds(&work, lead_round, 1, 1));
        putchar('\n');
        fflush(stdout);
        announce(0);
    } else {
        for (uint64_t trips; (trips = announce(0)) != 0;)
            play_round(trips);
    }
    free(outgoing);
    free(incoming);
}

int main(int argc, char **argv)
{
    int ranks;
    expect_progress(2);
    MPI_Init(&argc, &argv);
    expect_progress(0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks != 2)
        die("this program needs two ranks");

    if (rank == 0)
        report_library();
    for (int i = 1; i < argc; i++)
        for_each_work(argv[i], measure);
    MPI_Finalize();
    return 0;
}
