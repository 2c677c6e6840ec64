/* A measurement for the kit. It reports whether the target is met, and fails only on wrong data. */
#include "../../conformance/harness.h"

#define SIZE (64 * MIB)
#define ROUNDS 9
#define TRANSFERS 8
#define TARGET 0.9

static int by_value(const void *first, const void *second)
{
    return (*(const double *)first > *(const double *)second) -
           (*(const double *)first < *(const double *)second);
}

static double median(double values[ROUNDS])
{
    qsort(values, ROUNDS, sizeof *values, by_value);
    return values[ROUNDS / 2];
}

static double time_library(void *buffer)
{
    void *requests[TRANSFERS];
    BARRIER();
    double start = now();
    for (int i = 0; i < TRANSFERS; i++)
        requests[i] = SENDER ? ucp_tag_send_nbx(EP, buffer, SIZE, 1, &no_params)
                             : ucp_tag_recv_nbx(me.worker, buffer, SIZE, 1, EXACT, &no_params);
    for (int i = 0; i < TRANSFERS; i++)
        OK(await_request(requests[i]));
    return now() - start;
}

static double time_driver(void *to, const void *from)
{
    double start = now();
    for (int i = 0; i < TRANSFERS; i++)
        gpu_copy(to, from, SIZE);
    return now() - start;
}

/* Both use device 0, and buffers at the start of an allocation, where a driver is fastest. */
CASE(beside_the_drivers_own_copy)
{
    place_buffers(kind_of_rank(0), 0);
    void *from = allocate_buffer(SIZE);
    fill(from, SIZE, 1);
    place_buffers(kind_of_rank(1), 0);
    void *to = memset(allocate_buffer(SIZE), BLANK, SIZE);
    time_library(SENDER ? from : to);
    if (RECEIVER)
        verify(to, SIZE, 1);

    double ours[ROUNDS], ratios[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        ours[round] = time_library(SENDER ? from : to);
        ratios[round] = RECEIVER ? time_driver(to, from) / ours[round] : 0;
    }
    if (RECEIVER)
        printf("speed: %s to %s over %s: %.1f GB/s, %.0f%% of the driver's copy; target %s\n",
               kind_names[kind_of_rank(0)], kind_names[kind_of_rank(1)], options.transport,
               TRANSFERS * SIZE / median(ours) / 1e9, 100 * median(ratios),
               median(ratios) >= TARGET ? "met" : "missed");
    free(from);
    free(to);
}
