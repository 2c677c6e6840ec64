/*
 * Kernels, for either interface. An image is the name of a library that tests/gpu/rtc has built. It
 * may also be a real compiler's code for a GPU, whose kernels are looked for but do nothing.
 *
 *   FAKE_CUDA_VERSION     the driver's major version; by default 12
 *   FAKE_CUDA_CAPABILITY  the compute capability; by default 90
 */
#ifndef FAKE_KERNELS_H
#define FAKE_KERNELS_H

#include "core.h"

#pragma GCC visibility push(hidden)

#define FAKE_UNITS 3
#define FAKE_SHARED_BYTES 4096

int fake_enable_peer(int peer);
int fake_load(void **module, const char *image);
int fake_function(void **function, void *module, const char *name);
int fake_launch(void *function, unsigned blocks, unsigned threads, stream_t *stream, void **arguments);
int fake_copy_batch(const uintptr_t *to, const uintptr_t *from, const size_t *lengths, size_t count,
                    stream_t *stream);

#pragma GCC visibility pop

/* Defines the calls in which the interfaces differ only by name. */
#define COMMON_CALLS(can_reach, mapped_at, load, find, launch)                                     \
    EXPORT int can_reach(int *can, int device, int peer) { return STORE(can, device != peer); }    \
    EXPORT int mapped_at(uintptr_t *mapped, uintptr_t address, unsigned flags)                     \
    {                                                                                              \
        return flags || fake_find(address).kind != PINNED ? INVALID_VALUE : STORE(mapped, address);\
    }                                                                                              \
    EXPORT int load(void **module, const char *image) { return fake_load(module, image); }         \
    EXPORT int find(void **function, void *module, const char *name)                               \
    {                                                                                              \
        return fake_function(function, module, name);                                              \
    }                                                                                              \
    EXPORT int launch(void *function, unsigned blocks, unsigned rows, unsigned planes,             \
                      unsigned threads, unsigned height, unsigned depth, unsigned shared_bytes,    \
                      stream_t *stream, void **arguments, void **extra)                            \
    {                                                                                              \
        if (rows * planes * height * depth != 1 || shared_bytes > FAKE_SHARED_BYTES || extra)      \
            return INVALID_VALUE;                                                                  \
        return fake_launch(function, blocks, threads, stream, arguments);                          \
    }

#endif
