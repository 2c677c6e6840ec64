/* Waiting: for the worker, and on the control sockets. */
#include "internal.h"

#include <endian.h>
#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <sys/socket.h>
#include <time.h>

#define MAX_CONTROL_MESSAGE (16 * KIB)
#define IDLE_CALLS_PER_PAUSE 16
#define YIELDS_BEFORE_SLEEP 8
#define MAX_SLEEP_MICROSECONDS 1000

static double deadline;

double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

void set_time_limit(unsigned seconds)
{
    const char *chosen = getenv("UCXRS_TEST_CASE_SECONDS");
    if (chosen && atoi(chosen) > 0)
        seconds = atoi(chosen);
    deadline = now() + seconds;
    /* For a rank that is stuck inside the library. */
    alarm(seconds + 2);
}

static void check_time(void)
{
    if (now() > deadline)
        fail("still waiting at the time limit");
}

/* The longer a rank has been idle, the longer it leaves the CPU to those with work. */
static void give_way(unsigned pauses)
{
    if (pauses < YIELDS_BEFORE_SLEEP)
        sched_yield();
    else
        usleep(pauses < MAX_SLEEP_MICROSECONDS / 4 ? pauses * 4 : MAX_SLEEP_MICROSECONDS);
}

void pace(unsigned work)
{
    static unsigned idle_calls;
    if (work) {
        idle_calls = 0;
    } else if (++idle_calls % IDLE_CALLS_PER_PAUSE == 0) {
        check_time();
        if (!loopback())
            give_way(idle_calls / IDLE_CALLS_PER_PAUSE);
    }
}

void progress(void)
{
    pace(ucp_worker_progress(me.worker));
    switch_rank();
}

void settle(void)
{
    double end = now() + 0.005;
    for (int calls = 0; calls < 200 || now() < end; calls++)
        progress();
}

void tell(int rank, const void *message, size_t length)
{
    if (send(me.control[rank], message, length, MSG_NOSIGNAL) < 0)
        fail("cannot tell rank %d: %s", rank, strerror(errno));
}

/* Returns the length of the next message, or zero if the rank has ended. */
static size_t next_message(int rank, void *message, size_t capacity, bool idle)
{
    struct pollfd control = {.fd = me.control[rank], .events = POLLIN};
    while (poll(&control, 1, idle ? 100 : 0) <= 0)
        idle ? check_time() : progress();
    ssize_t length = recv(control.fd, message, capacity, MSG_TRUNC);
    if (length > (ssize_t)capacity)
        fail("the ranks are out of step");
    return length < 0 ? 0 : length;
}

void *hear(int rank)
{
    void *message = malloc(MAX_CONTROL_MESSAGE);
    if (!next_message(rank, message, MAX_CONTROL_MESSAGE, false))
        fail("rank %d has ended", rank);
    return message;
}

void tell_number(int rank, uint64_t number)
{
    number = htole64(number);
    tell(rank, &number, sizeof number);
}

static uint64_t next_number(int rank, bool idle)
{
    uint64_t number;
    if (next_message(rank, &number, sizeof number, idle) != sizeof number)
        fail("rank %d has ended, or is out of step", rank);
    return le64toh(number);
}

uint64_t hear_number(int rank)
{
    return next_number(rank, false);
}

uint64_t hear_number_idle(int rank)
{
    return next_number(rank, true);
}

void await_exit_idle(int rank)
{
    next_message(rank, NULL, 0, true);
}

bool meet_survivors(void)
{
    char everyone = true, token;
    if (me.rank != 0) {
        send(me.control[0], &everyone, 1, MSG_NOSIGNAL);
        return next_message(0, &everyone, 1, false) && everyone;
    }
    for (int rank = 1; rank < me.ranks; rank++)
        everyone &= next_message(rank, &token, 1, false);
    for (int rank = 1; rank < me.ranks; rank++)
        send(me.control[rank], &everyone, 1, MSG_NOSIGNAL);
    return everyone;
}

void meet(void)
{
    if (!meet_survivors())
        fail("another rank has ended");
}
