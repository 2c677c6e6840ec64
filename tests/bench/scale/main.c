/*
 * What many peers, endpoints and unexpected messages cost. Each figure is printed as "result",
 * a name, and a number of bytes, descriptors or nanoseconds.
 */
#define _GNU_SOURCE
#include "job.h"

#include <dirent.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SHORT_MESSAGES 512
#define LONG_MESSAGES 8
#define LONG_BYTES 65536
#define LAST_TAG UINT64_MAX
#define SETTLING_SECONDS 0.1
#define REPEATS 5
#define REPEATING_SECONDS 1

static int count;

static void print(const char *name, double value)
{
    if (rank == 0)
        printf("result %s %.3f\n", name, value);
    fflush(stdout);
}

/* The proportional set size: a resident page is divided among the processes that map it. */
static double resident_bytes(void)
{
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    double kibibytes = -1;
    for (char line[256]; file && kibibytes < 0 && fgets(line, sizeof line, file);)
        sscanf(line, "Pss: %lf", &kibibytes);
    if (kibibytes < 0)
        die("cannot read /proc/self/smaps_rollup");
    fclose(file);
    return kibibytes * 1024;
}

static double heap_bytes(void)
{
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

static double descriptors(void)
{
    DIR *directory = opendir("/proc/self/fd");
    if (!directory)
        die("cannot read /proc/self/fd");
    int entries = 0;
    while (readdir(directory))
        entries++;
    closedir(directory);
    return entries;
}

static void settle(void)
{
    for (double start = now(); now() - start < SETTLING_SECONDS;)
        ucp_worker_progress(worker);
}

static double idle_round(uint64_t calls)
{
    double start = now();
    for (uint64_t i = 0; i < calls; i++)
        ucp_worker_progress(worker);
    return now() - start;
}

static double time_idle_progress(void)
{
    settle();
    return time_rounds(&(work_t){0}, idle_round, 1, 1000);
}

static void *post(ucp_tag_t tag, void *buffer, size_t size)
{
    return ucp_tag_recv_nbx(worker, buffer, size, tag, UINT64_MAX, &plain);
}

/* Every process sends `messages` to every other, `burst` at a time. */
static void talk(ucp_ep_h *endpoints, size_t size, int messages, int burst)
{
    static uint64_t outgoing[LONG_BYTES / 8], incoming[LONG_BYTES / 8];
    void *sends[SHORT_MESSAGES];
    fill(outgoing, size, rank);
    for (int distance = 1; distance < count; distance++) {
        int to = (rank + distance) % count, from = (rank + count - distance) % count;
        for (int sent = 0; sent < messages; sent += burst) {
            for (int i = 0; i < burst; i++)
                sends[i] = ucp_tag_send_nbx(endpoints[to], outgoing, size, rank, &plain);
            for (int i = 0; i < burst; i++) {
                wait_for(post(from, incoming, size));
                verify(incoming, size, from);
            }
            for (int i = 0; i < burst; i++)
                wait_for(sends[i]);
        }
    }
    barrier();
}

static void close_all(ucp_ep_h *endpoints)
{
    for (int i = 0; i < count; i++)
        if (endpoints[i])
            wait_for(ucp_ep_close_nbx(endpoints[i], &plain));
}

static void peers(void)
{
    static ucp_ep_h endpoints[MAX_RANKS];
    if (count < 2 || count > MAX_RANKS)
        die("there may be from 2 to %d peers", MAX_RANKS);
    start_job(count);
    double open = descriptors(), heap = heap_bytes();
    for (int other = 0; other < count; other++)
        if (other != rank)
            endpoints[other] = create_endpoint(address_of(other));
    barrier();
    print("endpoint_heap", mean_of_ranks(heap_bytes() - heap) / (count - 1));
    print("endpoint_descriptors", mean_of_ranks(descriptors() - open) / (count - 1));

    talk(endpoints, 8, 1, 1);
    print("greeted", mean_of_ranks(resident_bytes()));
    talk(endpoints, 8, SHORT_MESSAGES, 128);
    print("chatted", mean_of_ranks(resident_bytes()));
    talk(endpoints, LONG_BYTES, LONG_MESSAGES, 4);
    print("worked", mean_of_ranks(resident_bytes()));
    print("idle", alone(time_idle_progress) * 1e9);
    close_all(endpoints);
}

/* Each endpoint is created, carries one message and is closed. */
static void endpoints(void)
{
    start_job(2);
    ucp_ep_h *all = allocate(count * sizeof *all);
    double times[REPEATS], begin = now();
    int repeats = 0;
    barrier();
    do {
        double start = now();
        for (int i = 0; rank == 0 && i < count; i++)
            all[i] = create_endpoint(address_of(1));
        for (int i = 0, value; i < count; i++) {
            wait_for(rank == 0 ? ucp_tag_send_nbx(all[i], &i, sizeof i, i, &plain)
                               : post(i, &value, sizeof value));
            if (rank == 1 && value != i)
                die("a receive got the wrong message");
        }
        if (rank == 0)
            close_all(all);
        times[repeats++] = (now() - start) / count;
    } while (mean_of_ranks(now() - begin) < REPEATING_SECONDS && repeats < REPEATS);
    print("each", median(times, repeats) * 1e9);
}

static void send_unexpected(ucp_ep_h endpoint)
{
    for (uint64_t i = 0; i < (uint64_t)count; i++)
        wait_for(ucp_tag_send_nbx(endpoint, &i, sizeof i, i, &plain));
    wait_for(ucp_tag_send_nbx(endpoint, NULL, 0, LAST_TAG, &plain));
}

static void unexpected(void)
{
    start_job(2);
    if (rank == 1) {
        ucp_ep_h endpoint = create_endpoint(address_of(0));
        wait_for(ucp_tag_send_nbx(endpoint, NULL, 0, LAST_TAG, &plain));
        barrier();
        send_unexpected(endpoint);
        wait_for(ucp_ep_close_nbx(endpoint, &plain));
        return;
    }
    wait_for(post(LAST_TAG, NULL, 0));
    double before = resident_bytes();
    void *last = post(LAST_TAG, NULL, 0);
    barrier();
    wait_for(last);

    /* A search that passes every message makes a library build whatever index it keeps. */
    ucp_tag_recv_info_t info;
    if (ucp_tag_probe_nb(worker, count, UINT64_MAX, 0, &info))
        die("a probe found a message that was not sent");
    print("held", (resident_bytes() - before) / count);
    for (uint64_t i = 0, value; i < (uint64_t)count; i++) {
        wait_for(post(i, &value, sizeof value));
        if (value != i)
            die("a receive got the wrong message");
    }
    settle();
    print("kept", (resident_bytes() - before) / count);
}

static void others(void)
{
    time_beside_others(count, print);
}

int main(int argc, char **argv)
{
    void (*measure)(void) = argc != 3                       ? NULL
                            : !strcmp(argv[1], "others")     ? others
                            : !strcmp(argv[1], "peers")      ? peers
                            : !strcmp(argv[1], "endpoints")  ? endpoints
                            : !strcmp(argv[1], "unexpected") ? unexpected
                                                             : NULL;
    if (!measure || (count = atoi(argv[2])) <= 0)
        die("usage: scale peers|endpoints|unexpected|others COUNT");
    report_library();
    expect_progress(5);
    measure();
    end_job();
    return 0;
}
