/*
 * Puts the buffers of the conformance suite on GPUs. It is included ahead of every source, so that
 * the suite's own copies and comparisons go through the driver, which may be a real one.
 *
 *   CONFORMANCE_VENDOR  cuda or rocm
 *   CONFORMANCE_MEMORY  the kind of memory of rank 0, a comma, and that of the others
 */
#ifndef PLACEMENT_H
#define PLACEMENT_H

#define _GNU_SOURCE
#include <malloc.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>

/* The last two are from the stream-ordered allocator and from the calls for virtual memory. */
typedef enum { HOST, PINNED, DEVICE, MANAGED, POOLED, MAPPED, KINDS } kind_t;

extern const char *const kind_names[KINDS];

/* driver.c. Every call but gpu_is_cuda() and gpu_has() wakes the driver. */

bool gpu_is_cuda(void);
bool gpu_has(kind_t kind);
int gpu_count(void);
void *gpu_allocate(kind_t kind, int device, size_t size);
void gpu_free(kind_t kind, int device, void *start, size_t size);
void gpu_copy(void *to, const void *from, size_t size);
/* Between buffers of one device, by a call that is synchronous in name. CUDA's may return early. */
void gpu_plain_copy(void *to, const void *from, size_t size);
/* Until the end, which takes the result of the beginning, the suite must not call the driver. */
void *gpu_begin_capture(int device);
void gpu_end_capture(int device, void *stream);
/* The calling thread's device, or -1 if it has none. */
int gpu_current(void);
void gpu_select(int device);
void gpu_reset(int device);
/* Whether the driver has been woken, and knows this address. */
bool gpu_knows(const void *address);

/* placement.c */

kind_t kind_of_rank(int rank);
/* Where the next buffers of this rank lie. At first that is its kind, on a device of its own. */
void place_buffers(kind_t kind, int device);
void *placed_malloc(size_t size);
void placed_free(void *start);
void *placed_memcpy(void *to, const void *from, size_t size);
void *placed_memset(void *to, int byte, size_t size);
int placed_memcmp(const void *first, const void *second, size_t size);
ucs_memory_type_t placed_type(void);

#define allocate_buffer(size) placed_malloc(size)
#define buffer_type() placed_type()
#define free(start) placed_free(start)
#define memcpy(...) placed_memcpy(__VA_ARGS__)
#define memset(...) placed_memset(__VA_ARGS__)
#define memcmp(...) placed_memcmp(__VA_ARGS__)

#endif
