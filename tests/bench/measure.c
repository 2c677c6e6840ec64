#define _GNU_SOURCE
#include "measure.h"

#include <dlfcn.h>
#include <errno.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MAX_SIZE (1ull << 30)
#define MAX_ROUNDS 64
#define ROUND_SECONDS 0.008
#define RUN_SECONDS 0.1
#define PATTERN_STEP 0x9e3779b97f4a7c15ull

void die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    _exit(1);
}

workload_t parse_workload(int argc, char **argv)
{
    workload_t workload = {
        .stream = argc > 1 && !strcmp(argv[1], "stream"),
        .touch = argc == 4 && !strcmp(argv[3], "touch"),
    };
    if (argc != 3 + workload.touch || (!workload.stream && strcmp(argv[1], "latency")))
        die("usage: %s latency|stream BYTES [touch]", argv[0]);

    char *end;
    unsigned long long size = strtoull(argv[2], &end, 10);
    if (end == argv[2] || *end || size > MAX_SIZE)
        die("'%s' is not a number of bytes from 0 to %llu", argv[2], MAX_SIZE);
    workload.size = size;
    return workload;
}

void pin(int side)
{
    cpu_set_t set;
    if (sched_getaffinity(0, sizeof set, &set) || CPU_COUNT(&set) < 2)
        die("the benchmark needs two processors");

    int cpu = -1;
    for (int seen = 0; seen <= side;)
        seen += !!CPU_ISSET(++cpu, &set);
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    if (sched_setaffinity(0, sizeof set, &set))
        die("cannot bind to processor %d: %s", cpu, strerror(errno));
}

void *allocate(size_t size)
{
    void *buffer;
    if (posix_memalign(&buffer, sysconf(_SC_PAGESIZE), size + 1))
        die("cannot allocate %zu bytes", size);
    return memset(buffer, 0xff, size);
}

void fill(void *buffer, size_t size, uint64_t seed)
{
    uint64_t *words = buffer, word = seed * 0x0101010101010101ull;
    for (size_t i = 0; i < size / 8; i++, word += PATTERN_STEP)
        words[i] = word;
    for (size_t i = size / 8 * 8; i < size; i++)
        ((uint8_t *)buffer)[i] = seed + i;
}

void verify(const void *buffer, size_t size, uint64_t seed)
{
    const uint64_t *words = buffer;
    uint64_t word = seed * 0x0101010101010101ull, difference = 0;
    for (size_t i = 0; i < size / 8; i++, word += PATTERN_STEP)
        difference |= words[i] ^ word;
    for (size_t i = size / 8 * 8; i < size; i++)
        difference |= ((const uint8_t *)buffer)[i] ^ (uint8_t)(seed + i);
    if (difference)
        die("a message of %zu bytes arrived damaged", size);
}

double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static int compare(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static const char *loaded_library(void)
{
    void *library = dlopen("libucp.so.0", RTLD_LAZY | RTLD_NOLOAD);
    Dl_info info;
    if (!library || !dladdr(dlsym(library, "ucp_worker_progress"), &info))
        die("libucp.so.0 is not loaded");
    return info.dli_fname;
}

void measure_and_report(double (*round)(uint64_t count), uint64_t min_count)
{
    /* The first round connects, so its time says nothing. */
    round(1);
    uint64_t count = 1;
    /* The count never falls, or one interrupted round would make the later ones too short. */
    for (int long_rounds = 0; long_rounds < 3;) {
        double factor = ROUND_SECONDS / round(count);
        if (factor > 2)
            count *= factor < 8 ? factor : 8;
        else
            long_rounds++;
    }
    if (count < min_count)
        count = min_count;

    /* The median leaves out rounds in which a process lost its processor. */
    double times[MAX_ROUNDS];
    int rounds = 0;
    for (double spent = 0; spent < RUN_SECONDS && rounds < MAX_ROUNDS; rounds++) {
        double seconds = round(count);
        spent += seconds;
        times[rounds] = seconds / count;
    }
    qsort(times, rounds, sizeof *times, compare);
    printf("library %s\n", loaded_library());
    printf("nanoseconds %.3f\n", (times[(rounds - 1) / 2] + times[rounds / 2]) / 2 * 1e9);
}
