/* The driver API of CUDA, with primary contexts only. */
#include "core.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    bool is_active;
    unsigned flags;
    stream_t *early; /* the calls of cuMemcpy that have returned early */
} context_t;

enum { MAP_HOST = 0x08, SYNC_MEMOPS = 0x80 };

static bool is_initialised;
static context_t contexts[MOST_DEVICES];
static _Thread_local context_t *stack[16];
static _Thread_local int depth;

int fake_current_device(void)
{
    return depth && stack[depth - 1]->is_active ? stack[depth - 1] - contexts : -1;
}

#define INITIALISED(result) (is_initialised ? (result) : NOT_INITIALIZED)
#define OF(device, result) \
    INITIALISED(device >= 0 && device < fake_device_count() ? (result) : INVALID_DEVICE)
#define IN_CONTEXT(result) INITIALISED(fake_current_device() >= 0 ? (result) : INVALID_CONTEXT)

EXPORT int cuInit(unsigned flags)
{
    fake_start();
    is_initialised = !flags && fake_device_count() > 0;
    return is_initialised ? 0 : NO_DEVICE;
}

EXPORT int cuGetErrorName(int error, const char **name)
{
    return STORE(name, error == NO_DEVICE       ? "CUDA_ERROR_NO_DEVICE"
                       : error == OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY"
                                                : "CUDA_ERROR_FAKE");
}

EXPORT int cuDeviceGetCount(int *count)
{
    return INITIALISED(STORE(count, fake_device_count()));
}

EXPORT int cuDeviceGet(int *device, int ordinal)
{
    return OF(ordinal, STORE(device, ordinal));
}

EXPORT int cuDeviceGetName(char *name, int length, int device)
{
    return OF(device, snprintf(name, length, "Fake CUDA GPU") < 0);
}

EXPORT int cuDeviceGetPCIBusId(char *text, int length, int device)
{
    return OF(device, fake_bus_id(text, length, device));
}

EXPORT int cuDeviceTotalMem_v2(size_t *bytes, int device)
{
    return OF(device, STORE(bytes, DEVICE_BYTES));
}

EXPORT int cuDevicePrimaryCtxRetain(context_t **context, int device)
{
    return OF(device, (contexts[device].is_active = true, STORE(context, &contexts[device])));
}

EXPORT int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active)
{
    return OF(device, (*flags = 0, STORE(is_active, contexts[device].is_active)));
}

EXPORT int cuDevicePrimaryCtxReset_v2(int device)
{
    return OF(device, (fake_reset(device, true), STORE(&contexts[device], (context_t){0})));
}

EXPORT int cuCtxGetId(context_t *context, unsigned long long *id)
{
    int device = context - contexts;
    return context->is_active ? STORE(id, fake_epoch(device) * MOST_DEVICES + device + 1)
                              : INVALID_CONTEXT;
}

EXPORT int cuCtxPushCurrent_v2(context_t *context)
{
    if (depth == sizeof stack / sizeof *stack)
        fake_misuse("contexts are pushed and never popped");
    return STORE(&stack[depth++], context);
}

EXPORT int cuCtxPopCurrent_v2(context_t **context)
{
    return depth ? STORE(context, stack[--depth]) : INVALID_CONTEXT;
}

EXPORT int cuCtxSetCurrent(context_t *context)
{
    depth -= depth > 0;
    return context ? cuCtxPushCurrent_v2(context) : 0;
}

EXPORT int cuCtxGetDevice(int *device)
{
    return IN_CONTEXT(STORE(device, fake_current_device()));
}

EXPORT int cuCtxGetFlags(unsigned *flags)
{
    return IN_CONTEXT(STORE(flags, stack[depth - 1]->flags | MAP_HOST));
}

EXPORT int cuCtxSetFlags(unsigned flags)
{
    return IN_CONTEXT(flags & MAP_HOST ? INVALID_VALUE : STORE(&stack[depth - 1]->flags, flags));
}

EXPORT int cuCtxSynchronize(void)
{
    return IN_CONTEXT(fake_synchronize_device(fake_current_device()));
}

EXPORT int cuMemAlloc_v2(uintptr_t *start, size_t length)
{
    return IN_CONTEXT(fake_allocate(DEVICE, fake_current_device(), length, start));
}

EXPORT int cuMemAllocManaged(uintptr_t *start, size_t length, unsigned flags)
{
    return flags != 1 ? INVALID_VALUE
                      : IN_CONTEXT(fake_allocate(MANAGED, fake_current_device(), length, start));
}

EXPORT int cuMemAllocAsync(uintptr_t *start, size_t length, stream_t *stream IGNORED)
{
    return IN_CONTEXT(fake_allocate(POOLED, fake_current_device(), length, start));
}

EXPORT int cuMemFree_v2(uintptr_t start)
{
    return IN_CONTEXT(fake_free(start));
}

/* Of the calls for virtual memory, the first and the last do all the work. */
EXPORT int cuMemAddressReserve(uintptr_t *start, size_t length)
{
    return cuMemAllocAsync(start, length, NULL);
}

EXPORT int cuMemAddressFree(uintptr_t start)
{
    return fake_free(start);
}

static int succeed(void)
{
    return 0;
}

#define SUCCEEDS(name) EXPORT int name(void) __attribute__((alias("succeed")))
SUCCEEDS(cuMemCreate);
SUCCEEDS(cuMemMap);
SUCCEEDS(cuMemSetAccess);
SUCCEEDS(cuMemRelease);
SUCCEEDS(cuMemUnmap);
SUCCEEDS(cuGraphDestroy);

static int finish_early_copies(int device)
{
    LOCKED;
    return fake_synchronize(contexts[device].early);
}

EXPORT int cuPointerSetAttribute(const unsigned *value, int name, uintptr_t address)
{
    allocation_t found = fake_find(address);
    if (name != 6 || *value != 1 || found.kind == UNKNOWN)
        return INVALID_VALUE;
    return IN_CONTEXT(found.kind == POOLED
                          ? NOT_SUPPORTED
                          : (fake_make_synchronous(address), finish_early_copies(found.device)));
}

EXPORT int cuMemcpy(uintptr_t to, uintptr_t from, size_t length)
{
    LOCKED;
    if (fake_current_device() < 0)
        return INVALID_CONTEXT;
    context_t *context = stack[depth - 1];
    context->early = context->early ?: fake_new_stream(fake_current_device());
    fake_copy(context->early, to, from, length);
    bool waits = context->flags & SYNC_MEMOPS || fake_find(to).is_synchronous;
    return waits ? fake_synchronize(context->early) : 0;
}

EXPORT int cuMemHostRegister_v2(uintptr_t start, size_t length, unsigned flags IGNORED)
{
    return IN_CONTEXT(fake_pin(fake_current_device(), start, length));
}

EXPORT int cuMemHostUnregister(uintptr_t start)
{
    return IN_CONTEXT(fake_forget(PINNED, start));
}

EXPORT int cuPointerGetAttributes(unsigned count, const int *names, void **values,
                                  uintptr_t address)
{
    allocation_t found = fake_find(address);
    for (unsigned i = 0; i < count && is_initialised; i++) {
        switch (names[i]) {
        case 1:
            *(context_t **)values[i] =
                found.kind == UNKNOWN || found.kind == POOLED ? NULL : &contexts[found.device];
            break;
        case 2:
            *(unsigned *)values[i] = found.kind == UNKNOWN ? 0 : found.kind == PINNED ? 1 : 2;
            break;
        case 7:
            *(unsigned long long *)values[i] = found.id;
            break;
        case 8:
            *(unsigned *)values[i] = found.kind == MANAGED;
            break;
        case 9:
            *(int *)values[i] = found.kind == UNKNOWN ? -2 : found.device;
            break;
        case 10:
            *(bool *)values[i] = found.kind == DEVICE;
            break;
        case 11:
            *(uintptr_t *)values[i] = found.start;
            break;
        case 12:
            *(size_t *)values[i] = found.length;
            break;
        default:
            return INVALID_VALUE;
        }
    }
    return INITIALISED(0);
}

EXPORT int cuStreamCreate(stream_t **stream, unsigned flags IGNORED)
{
    return IN_CONTEXT(STORE(stream, fake_new_stream(fake_current_device())));
}

EXPORT int cuStreamSynchronize(stream_t *stream)
{
    return IN_CONTEXT(stream ? fake_synchronize(stream)
                             : finish_early_copies(fake_current_device()));
}

EXPORT int cuStreamBeginCapture_v2(stream_t *stream IGNORED, int mode)
{
    return IN_CONTEXT(mode ? INVALID_VALUE : fake_capture(true));
}

EXPORT int cuStreamEndCapture(stream_t *stream IGNORED, void **graph)
{
    return IN_CONTEXT((*graph = NULL, fake_capture(false)));
}

EXPORT int cuThreadExchangeStreamCaptureMode(int *mode)
{
    return INITIALISED(fake_exchange_capture_mode(mode));
}

EXPORT int cuStreamDestroy_v2(stream_t *stream)
{
    return IN_CONTEXT(fake_destroy_stream(stream));
}

EXPORT int cuMemcpyAsync(uintptr_t to, uintptr_t from, size_t length, stream_t *stream)
{
    return IN_CONTEXT(fake_copy(stream, to, from, length));
}

EXPORT int cuEventCreate(event_t **event, unsigned flags IGNORED)
{
    return IN_CONTEXT(STORE(event, fake_new_event(fake_current_device())));
}

EXPORT int cuEventRecord(event_t *event, stream_t *stream)
{
    return IN_CONTEXT(fake_record(event, stream));
}

EXPORT int cuEventQuery(event_t *event)
{
    return fake_query(event, false);
}

EXPORT int cuEventSynchronize(event_t *event)
{
    return fake_query(event, true);
}

EXPORT int cuEventElapsedTime(float *milliseconds, event_t *first, event_t *second)
{
    return fake_elapsed(milliseconds, first, second);
}

EXPORT int cuEventDestroy_v2(event_t *event)
{
    return fake_destroy_event(event);
}

EXPORT int cuIpcGetMemHandle(handle_t *handle, uintptr_t address)
{
    if (fake_find(address).kind != DEVICE)
        fake_misuse("a handle was asked for memory that is not from cuMemAlloc");
    return IN_CONTEXT(fake_export(address, handle));
}

EXPORT int cuIpcOpenMemHandle_v2(uintptr_t *start, handle_t handle, unsigned flags)
{
    return flags != 1 ? INVALID_VALUE
                      : IN_CONTEXT(fake_import(fake_current_device(), handle, start));
}

EXPORT int cuIpcCloseMemHandle(uintptr_t start)
{
    return IN_CONTEXT(fake_forget(IMPORTED, start));
}

EXPORT int cuMemGetHandleForAddressRange(int *descriptor, uintptr_t start, size_t length, int type,
                                         unsigned long long flags)
{
    if (fake_find(start).kind != DEVICE)
        fake_misuse("a dma-buf was asked for memory whose pages can change");
    return type != 1 || flags ? INVALID_VALUE
                              : IN_CONTEXT(fake_export_pages(start, length, descriptor, NULL));
}

EXPORT int cuFlushGPUDirectRDMAWrites(int target, int scope)
{
    if (getenv("FAKE_GPU_NO_FLUSH"))
        return NOT_SUPPORTED;
    return target || (scope != 100 && scope != 200) ? INVALID_VALUE
                                                    : IN_CONTEXT((fake_flush(0), 0));
}
