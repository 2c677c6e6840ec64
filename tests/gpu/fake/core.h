/*
 * A GPU that is not there, behind the interfaces of CUDA (cuda*.c) and of HIP (hip*.c).
 *
 * It is stricter than a real one. The CPU faults on any device address, work on a stream is
 * done only when it has been waited for or asked about several times, a freed address is reused
 * at once, and a misuse that a driver might survive ends the process.
 *
 *   FAKE_GPU_COUNT         how many devices there are; by default 2
 *   FAKE_GPU_MOST_IMPORTS  how many allocations of other processes may be mapped at once
 *   FAKE_GPU_NO_IMPORTS    if set, mapping one is refused
 *   FAKE_GPU_CLASHES       if set, it is refused while another is mapped
 *   FAKE_GPU_NO_DMABUF     if set, no memory has a dma-buf
 *   FAKE_GPU_NO_FLUSH      if set, CUDA cannot flush the writes of HCAs
 *   FAKE_GPU_TELLS         if set, a process names the device of its first allocation
 *   FAKE_GPU_UNUSED        if set, initialising the driver is a misuse
 *   FAKE_HIP_VERSION       the major version of ROCm whose numbers are used; by default 6
 */
#ifndef FAKE_CORE_H
#define FAKE_CORE_H

#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

#define EXPORT __attribute__((visibility("default")))
#define IGNORED __attribute__((unused))
/* Gives a result to the caller, and is a success. */
#define STORE(place, value) (*(place) = (value), 0)
#define MOST_DEVICES 16
#define DEVICE_BYTES ((size_t)16 << 30)

/* Both vendors use these numbers. */
enum {
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    ALREADY_MAPPED = 208,
    NOT_READY = 600,
    NOT_SUPPORTED = 801,
};

/* POOLED is stream-ordered or mapped memory, which has no handle for other processes. */
typedef enum { UNKNOWN, PINNED, DEVICE, MANAGED, POOLED, IMPORTED } kind_t;

typedef struct {
    uintptr_t start;
    size_t length;
    kind_t kind;
    int device;
    uint64_t id;
    uint8_t *bytes; /* where the CPU sees it */
    bool is_exported;
    bool is_synchronous;    /* cuMemcpy to it does not return early */
    uintptr_t unflushed[2]; /* from where to where an HCA has written */
} allocation_t;

typedef struct {
    char reserved[64];
} handle_t;

typedef struct stream stream_t;
typedef struct event event_t;

_Noreturn void fake_misuse(const char *what);
int fake_setting(const char *name, int otherwise);
int fake_device_count(void);
/* The calling thread's device, or -1 if it has no live context. */
int fake_current_device(void);
int fake_bus_id(char *text, int length, int device);

/* The driver is being initialised, which fixes the devices that the process sees. */
void fake_start(void);
bool fake_has_started(void);

/* A graph is captured in the global mode, so this call would spoil it unless the thread's is relaxed. */
void fake_forbid_during_capture(void);
int fake_capture(bool begins);
int fake_exchange_capture_mode(int *mode);

/* Holds the driver's one lock, which is recursive, until the end of the block. */
#define LOCKED __attribute__((cleanup(fake_unlock))) int held = fake_lock()
int fake_lock(void);
void fake_unlock(int *held);

/* memory.c */

/* The allocation that holds an address. Its kind is UNKNOWN if there is none. */
allocation_t fake_find(uintptr_t address);
/* Where the CPU sees these bytes, which must lie within one allocation or outside all. */
void *fake_reach(uintptr_t address, size_t length);
int fake_allocate(kind_t kind, int device, size_t length, uintptr_t *start);
int fake_free(uintptr_t start);
int fake_pin(int device, uintptr_t start, size_t length);
int fake_export(uintptr_t address, handle_t *handle);
int fake_import(int device, handle_t handle, uintptr_t *start);
/* Undoes fake_pin or fake_import. */
int fake_forget(kind_t kind, uintptr_t start);
/* Destroys all that a device has, and starts its next epoch. */
void fake_reset(int device, bool unpins);
uint64_t fake_epoch(int device);
void fake_make_synchronous(uintptr_t address);
/*
 * A dma-buf is the file of all device memory, with its position at the first byte. That is the
 * first of these pages, or with `offset`, the first of their allocation.
 */
int fake_export_pages(uintptr_t start, size_t length, int *descriptor, uint64_t *offset);
/* Makes what HCAs have written visible: that in one allocation, or with 0, in all. */
void fake_flush(uintptr_t address);

/* streams.c. A null stream does its work at once. */

stream_t *fake_new_stream(int device);
/* Calls `function` late, in the stream's order, and then frees `argument`, which is malloc's. */
void fake_enqueue(stream_t *stream, void (*function)(void *), void *argument);
int fake_copy(stream_t *stream, uintptr_t to, uintptr_t from, size_t length);
int fake_synchronize(stream_t *stream);
/* The same for every stream of a device. */
int fake_synchronize_device(int device);
int fake_destroy_stream(stream_t *stream);
event_t *fake_new_event(int device);
int fake_record(event_t *event, stream_t *stream);
int fake_query(event_t *event, bool waits);
/* The milliseconds between the moments at which two events were reached. */
int fake_elapsed(float *milliseconds, event_t *first, event_t *second);
int fake_destroy_event(event_t *event);

#pragma GCC visibility pop

#endif
