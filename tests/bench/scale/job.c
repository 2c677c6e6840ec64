#define _GNU_SOURCE
#include "job.h"

#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define ADDRESS_BYTES 2048
#define NAP_MICROSECONDS 1000

static struct {
    _Atomic uint64_t arrivals;
    sem_t wake_up;
    double values[MAX_RANKS];
    char addresses[MAX_RANKS][ADDRESS_BYTES];
} *shared;

int rank;
static int size;

void start_job(int ranks)
{
    size = ranks;
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED || sem_init(&shared->wake_up, 1, 0))
        die("cannot share memory: %s", strerror(errno));
    for (int next = 1; next < size && rank == 0; next++) {
        pid_t child = fork();
        if (child < 0)
            die("cannot start a process: %s", strerror(errno));
        if (child == 0) {
            rank = next;
            prctl(PR_SET_PDEATHSIG, SIGKILL);
        }
    }
    open_session(UCP_FEATURE_TAG);
    copy_address(shared->addresses[rank], ADDRESS_BYTES);
    barrier();
}

void end_job(void)
{
    barrier();
    close_session();
    for (int status; rank == 0 && wait(&status) > 0;)
        if (status != 0)
            die("a process failed");
}

const void *address_of(int other)
{
    return shared->addresses[other];
}

static void idle(void)
{
    if (!ucp_worker_progress(worker) && size > 2)
        usleep(NAP_MICROSECONDS);
}

void wait_for(void *request)
{
    while (UCS_PTR_IS_PTR(request) && ucp_request_check_status(request) == UCS_INPROGRESS)
        idle();
    complete(request);
}

void barrier(void)
{
    static uint64_t expected;
    expected += size;
    shared->arrivals++;
    while (shared->arrivals < expected)
        idle();
}

double mean_of_ranks(double mine)
{
    double sum = 0;
    shared->values[rank] = mine;
    barrier();
    for (int i = 0; i < size; i++)
        sum += shared->values[i];
    barrier();
    return sum / size;
}

double alone(double (*measure)(void))
{
    double value = 0;
    barrier();
    if (rank == 0) {
        value = measure();
        for (int i = 1; i < size; i++)
            sem_post(&shared->wake_up);
    } else {
        while (sem_wait(&shared->wake_up))
            ;
    }
    barrier();
    return value;
}
