/* The HIP runtime, with the numbers of ROCm 5 or of ROCm 6, and what is used of HSA beneath it. */
#include "core.h"

#include <stdio.h>

typedef struct {
    int type, device;
    uintptr_t device_pointer, host_pointer;
    int is_managed;
    unsigned flags;
} attributes_t;

static _Thread_local int current, last_error;

int fake_current_device(void)
{
    return current;
}

static int version(void)
{
    static int known;
    LOCKED;
    return known ? known : (known = fake_setting("FAKE_HIP_VERSION", 6));
}

/*
 * Any call initialises the runtime. A failure stays until it is asked for, and the application's
 * own check would then find it.
 */
static int noted(int result)
{
    fake_start();
    return result ? (last_error = result) : 0;
}

#define OF(device, result) \
    noted(device >= 0 && device < fake_device_count() ? (result) : INVALID_DEVICE)

EXPORT int hipGetLastError(void)
{
    int error = last_error;
    last_error = 0;
    return error;
}

EXPORT const char *hipGetErrorName(int error)
{
    return error == NO_DEVICE       ? "hipErrorNoDevice"
           : error == OUT_OF_MEMORY ? "hipErrorOutOfMemory"
                                    : "hipErrorFake";
}

EXPORT int hipRuntimeGetVersion(int *number)
{
    return noted(STORE(number, version() * 10000000 + 200000));
}

EXPORT int hipGetDeviceCount(int *count)
{
    return noted((*count = fake_device_count()) ? 0 : NO_DEVICE);
}

EXPORT int hipDeviceGetName(char *name, int length, int device)
{
    return OF(device, snprintf(name, length, "Fake HIP GPU") < 0);
}

EXPORT int hipDeviceGetPCIBusId(char *text, int length, int device)
{
    return OF(device, fake_bus_id(text, length, device));
}

EXPORT int hipDeviceTotalMem(size_t *bytes, int device)
{
    return OF(device, STORE(bytes, DEVICE_BYTES));
}

EXPORT int hipGetDevice(int *device)
{
    return noted(STORE(device, current));
}

EXPORT int hipSetDevice(int device)
{
    return OF(device, STORE(&current, device));
}

EXPORT int hipDeviceReset(void)
{
    /* Pinned pages belong to all devices. */
    fake_reset(current, fake_device_count() == 1);
    return 0;
}

EXPORT int hipDeviceSynchronize(void)
{
    return fake_synchronize_device(current);
}

EXPORT int hipPointerGetAttributes(attributes_t *attributes, uintptr_t address)
{
    allocation_t found = fake_find(address);
    if (found.kind == UNKNOWN)
        return noted(version() < 6 ? INVALID_VALUE : STORE(attributes, (attributes_t){0}));
    int type = found.kind == PINNED ? 0 : 1;
    *attributes = (attributes_t){
        .type = version() < 6 ? type : found.kind == MANAGED ? 3 : type + 1,
        .device = found.device,
        .is_managed = found.kind == MANAGED,
    };
    return 0;
}

EXPORT int hipPointerGetAttribute(uint32_t *value, int name, uintptr_t address)
{
    /* AMD does not document the id's width, so a caller has to do with the narrower one. */
    allocation_t found = fake_find(address);
    return noted(name == 7 && found.kind != UNKNOWN ? STORE(value, found.id) : INVALID_VALUE);
}

EXPORT int hipMemGetAddressRange(uintptr_t *start, size_t *length, uintptr_t address)
{
    allocation_t found = fake_find(address);
    *start = found.start;
    *length = found.length;
    return noted(found.kind == UNKNOWN ? INVALID_VALUE : 0);
}

EXPORT int hipMalloc(uintptr_t *start, size_t length)
{
    return noted(fake_allocate(DEVICE, current, length, start));
}

EXPORT int hipMallocManaged(uintptr_t *start, size_t length, unsigned flags)
{
    return noted(flags == 1 ? fake_allocate(MANAGED, current, length, start) : INVALID_VALUE);
}

EXPORT int hipMallocAsync(uintptr_t *start, size_t length, stream_t *stream IGNORED)
{
    return noted(fake_allocate(POOLED, current, length, start));
}

EXPORT int hipFree(uintptr_t start)
{
    return fake_free(start);
}

EXPORT int hipHostRegister(uintptr_t start, size_t length, unsigned flags IGNORED)
{
    return noted(fake_pin(current, start, length));
}

EXPORT int hipHostUnregister(uintptr_t start)
{
    return fake_forget(PINNED, start);
}

EXPORT int hipStreamCreateWithFlags(stream_t **stream, unsigned flags IGNORED)
{
    return STORE(stream, fake_new_stream(current));
}

EXPORT int hipStreamSynchronize(stream_t *stream)
{
    return fake_synchronize(stream);
}

EXPORT int hipStreamBeginCapture(stream_t *stream IGNORED, int mode)
{
    return noted(mode ? INVALID_VALUE : fake_capture(true));
}

EXPORT int hipStreamEndCapture(stream_t *stream IGNORED, void **graph)
{
    *graph = NULL;
    return fake_capture(false);
}

EXPORT int hipGraphDestroy(void *graph IGNORED)
{
    return 0;
}

EXPORT int hipThreadExchangeStreamCaptureMode(int *mode)
{
    return noted(fake_exchange_capture_mode(mode));
}

EXPORT int hipStreamDestroy(stream_t *stream)
{
    return fake_destroy_stream(stream);
}

EXPORT int hipMemcpyAsync(uintptr_t to, uintptr_t from, size_t length, int kind, stream_t *stream)
{
    return noted(kind >= 0 && kind <= 4 ? fake_copy(stream, to, from, length) : INVALID_VALUE);
}

EXPORT int hipEventCreateWithFlags(event_t **event, unsigned flags IGNORED)
{
    return STORE(event, fake_new_event(current));
}

EXPORT int hipEventRecord(event_t *event, stream_t *stream)
{
    return fake_record(event, stream);
}

EXPORT int hipEventQuery(event_t *event)
{
    return noted(fake_query(event, false));
}

EXPORT int hipEventSynchronize(event_t *event)
{
    return fake_query(event, true);
}

EXPORT int hipEventElapsedTime(float *milliseconds, event_t *first, event_t *second)
{
    return noted(fake_elapsed(milliseconds, first, second));
}

EXPORT int hipEventDestroy(event_t *event)
{
    return fake_destroy_event(event);
}

EXPORT int hipIpcGetMemHandle(handle_t *handle, uintptr_t address)
{
    return noted(fake_export(address, handle));
}

EXPORT int hipIpcOpenMemHandle(uintptr_t *start, handle_t handle, unsigned flags)
{
    return noted(flags == (version() >= 6) ? fake_import(current, handle, start) : INVALID_VALUE);
}

EXPORT int hipIpcCloseMemHandle(uintptr_t start)
{
    return fake_forget(IMPORTED, start);
}

enum { HSA_INVALID_ARGUMENT = 0x1001, HSA_INVALID_ALLOCATION = 0x1003, HSA_NOT_INITIALIZED = 0x100b };

EXPORT int hsa_system_get_info(int name, uint16_t *major)
{
    return !fake_has_started() ? HSA_NOT_INITIALIZED : name ? HSA_INVALID_ARGUMENT : STORE(major, 1);
}

EXPORT int hsa_amd_portable_export_dmabuf(uintptr_t start, size_t length, int *descriptor,
                                          uint64_t *offset)
{
    return fake_export_pages(start, length, descriptor, offset) ? HSA_INVALID_ALLOCATION : 0;
}
