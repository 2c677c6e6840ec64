/* What the UCP and MPI benchmarks share: arguments, pinning, data and timing. */
#ifndef MEASURE_H
#define MEASURE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    bool stream; /* one-way traffic, as opposed to a ping-pong */
    bool touch;  /* the sender writes, and the receiver checks, every message */
    size_t size;
} workload_t;

_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));

workload_t parse_workload(int argc, char **argv);

/* Binds the process to the first (side 0) or second of the processors it may use. */
void pin(int side);

/* Page-aligned memory that is already faulted in. */
void *allocate(size_t size);

/* A pattern that depends on the seed and on the position. */
void fill(void *buffer, size_t size, uint64_t seed);
void verify(const void *buffer, size_t size, uint64_t seed);

double now(void);

/*
 * Warms up, then calls `round` with at least `min_count` messages at a time for about a tenth
 * of a second. `round` returns its duration in seconds. Prints the median time of one message,
 * and the file that provides UCP.
 */
void measure_and_report(double (*round)(uint64_t count), uint64_t min_count);

#endif
