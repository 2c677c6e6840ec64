/* A kernel runs on the processor, one thread after another. */
#include "kernels.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "../rtc/threads.h"

#define NOT_FOUND 500
#define PEER_ACCESS_ALREADY_ENABLED 704

typedef struct {
    void (*function)(argument_t);
    argument_t argument;
    unsigned blocks, threads;
    int device;
} launch_t;

static bool has_access[MOST_DEVICES][MOST_DEVICES];
/* Streams do their work under the driver's lock. */
static int running_device;

int fake_enable_peer(int peer)
{
    LOCKED;
    bool *has = &has_access[fake_current_device()][peer];
    return *has ? PEER_ACCESS_ALREADY_ENABLED : STORE(has, true);
}

static void *reach(uintptr_t address)
{
    allocation_t found = fake_find(address);
    if (found.kind == UNKNOWN)
        fake_misuse("a kernel used host memory that is not pinned");
    if (found.kind == DEVICE && found.device != running_device &&
        !has_access[running_device][found.device])
        fake_misuse("a kernel used another device's memory without access to it");
    return fake_reach(address, 0);
}

static thread_t thread = {.reach = reach};

int fake_load(void **module, const char *image)
{
    *module = dlopen(image, RTLD_NOW);
    return *module ? STORE((thread_t **)dlsym(*module, "running"), &thread) : INVALID_VALUE;
}

int fake_function(void **function, void *module, const char *name)
{
    return (*function = dlsym(module, name)) ? 0 : NOT_FOUND;
}

static void run(void *argument)
{
    launch_t *launch = argument;
    running_device = launch->device;
    for (thread.block = 0; thread.block < launch->blocks; thread.block++)
        for (thread.number = 0; thread.number < launch->threads; thread.number++)
            launch->function(launch->argument);
}

int fake_launch(void *function, unsigned blocks, unsigned threads, stream_t *stream, void **arguments)
{
    if (!blocks || threads > 1024 || fake_current_device() < 0)
        return INVALID_VALUE;
    launch_t *launch = malloc(sizeof *launch);
    *launch = (launch_t){function, *(argument_t *)arguments[0], blocks, threads, fake_current_device()};
    fake_enqueue(stream, run, launch);
    return 0;
}

int fake_copy_batch(const uintptr_t *to, const uintptr_t *from, const size_t *lengths, size_t count,
                    stream_t *stream)
{
    for (size_t nth = 0; nth < count; nth++)
        fake_copy(stream, to[nth], from[nth], lengths[nth]);
    return stream && count ? 0 : INVALID_VALUE;
}
