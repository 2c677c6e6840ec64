/*
 * The suite's own calls to CUDA or HIP. With CUDA they leave the thread without a context, so the
 * library has to find its own.
 */
#include "../../conformance/harness.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>

#define GRANULE (2 * MIB)
#define MOST_DEVICES 16

static void *_Atomic library;
static int devices;
static void *contexts[MOST_DEVICES];

/* Every parameter of these functions travels in an integer register. */
typedef int function_t(uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t);

static function_t *find(void *where, const char *name)
{
    function_t *function = dlsym(where, name);
    if (!function)
        fail("the driver lacks %s", name);
    return function;
}

#define TRY_(name, a, b, c, d, e, ...)                                                           \
    ({                                                                                           \
        static function_t *_Atomic known;                                                        \
        function_t *function = known ?: (known = find(library, name));                           \
        function((uintptr_t)(a), (uintptr_t)(b), (uintptr_t)(c), (uintptr_t)(d), (uintptr_t)(e)); \
    })
#define TRY(...) TRY_(__VA_ARGS__, 0, 0, 0, 0, 0, 0)
#define CALL(name, ...) check_call(name, TRY(name, __VA_ARGS__))

static void check_call(const char *name, int result)
{
    if (result)
        fail("%s returned %d", name, result);
}

bool gpu_is_cuda(void)
{
    return strcmp(getenv("CONFORMANCE_VENDOR") ?: "cuda", "rocm");
}

bool gpu_has(kind_t kind)
{
    return kind != MAPPED || gpu_is_cuda();
}

static void wake(void)
{
    static const char *const hip[] = {"libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6",
                                      "libamdhip64.so.5", "/opt/rocm/lib/libamdhip64.so"};
    void *found = gpu_is_cuda() ? dlopen("libcuda.so.1", RTLD_NOW) : NULL;
    for (size_t i = 0; !gpu_is_cuda() && !found && i < LENGTH(hip); i++)
        found = dlopen(hip[i], RTLD_NOW);
    if (!found)
        fail("there is no driver: %s", dlerror());
    library = found;
    if (gpu_is_cuda()) {
        CALL("cuInit", 0);
        CALL("cuDeviceGetCount", &devices);
    } else {
        CALL("hipGetDeviceCount", &devices);
    }
    devices = devices < MOST_DEVICES ? devices : MOST_DEVICES;
}

int gpu_count(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, wake);
    return devices;
}

/* A process that never uses a GPU must not have been given a context, which costs much memory. */
__attribute__((destructor)) static void check_for_contexts(void)
{
    void *loaded = library ? NULL : dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    for (int device = 0, flags, is_active = 0; loaded && device < MOST_DEVICES; device++) {
        find(loaded, "cuDevicePrimaryCtxGetState")(device, (uintptr_t)&flags,
                                                   (uintptr_t)&is_active, 0, 0);
        if (is_active)
            fail("the library has made a context on GPU %d", device);
    }
}

static void *context_of(int device)
{
    if (!contexts[device])
        CALL("cuDevicePrimaryCtxRetain", &contexts[device], device);
    return contexts[device];
}

int gpu_current(void)
{
    int device;
    gpu_count();
    return (gpu_is_cuda() ? TRY("cuCtxGetDevice", &device) : TRY("hipGetDevice", &device)) ? -1
                                                                                           : device;
}

void gpu_select(int device)
{
    gpu_count();
    gpu_is_cuda() ? CALL("cuCtxSetCurrent", context_of(device)) : CALL("hipSetDevice", device);
}

/* Returns what leave() needs. */
static int enter(int device)
{
    int previous = gpu_current();
    gpu_is_cuda() ? CALL("cuCtxPushCurrent_v2", context_of(device)) : gpu_select(device);
    return previous;
}

static void leave(int previous)
{
    void *context;
    gpu_is_cuda() ? CALL("cuCtxPopCurrent_v2", &context) : gpu_select(previous);
}

void gpu_reset(int device)
{
    int previous = gpu_current();
    if (gpu_is_cuda()) {
        CALL("cuDevicePrimaryCtxReset_v2", device);
        contexts[device] = NULL;
    } else {
        gpu_select(device);
        CALL("hipDeviceReset", 0);
        gpu_select(previous);
    }
}

static size_t whole_granules(size_t size)
{
    return (size + GRANULE - 1) / GRANULE * GRANULE;
}

static void *map_virtual(int device, size_t size)
{
    /* CUmemAllocationProp and CUmemAccessDesc: pinned on this device, to read and to write. */
    int properties[8] __attribute__((aligned(8))) = {1, 0, 1, device}, access[] = {1, device, 3};
    uint64_t handle = 0;
    void *start;
    CALL("cuMemAddressReserve", &start, size, 0, 0, 0);
    CALL("cuMemCreate", &handle, size, properties, 0);
    CALL("cuMemMap", start, size, 0, handle, 0);
    CALL("cuMemSetAccess", start, size, access, 1);
    CALL("cuMemRelease", handle);
    return start;
}

static void finish_default_stream(void)
{
    gpu_is_cuda() ? CALL("cuStreamSynchronize", 0) : CALL("hipStreamSynchronize", 0);
}

void *gpu_allocate(kind_t kind, int device, size_t size)
{
    bool cuda = gpu_is_cuda();
    int previous = enter(device);
    void *start;
    size += !size;
    if (kind == PINNED) {
        start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        cuda ? CALL("cuMemHostRegister_v2", start, size, 1)
             : CALL("hipHostRegister", start, size, 1);
    } else if (kind == DEVICE) {
        cuda ? CALL("cuMemAlloc_v2", &start, size) : CALL("hipMalloc", &start, size);
    } else if (kind == MANAGED) {
        cuda ? CALL("cuMemAllocManaged", &start, size, 1)
             : CALL("hipMallocManaged", &start, size, 1);
    } else if (kind == POOLED) {
        cuda ? CALL("cuMemAllocAsync", &start, size, 0) : CALL("hipMallocAsync", &start, size, 0);
        finish_default_stream();
    } else {
        start = map_virtual(device, whole_granules(size));
    }
    leave(previous);
    return start;
}

void gpu_free(kind_t kind, int device, void *start, size_t size)
{
    int previous = enter(device);
    size += !size;
    if (kind == PINNED) {
        gpu_is_cuda() ? CALL("cuMemHostUnregister", start) : CALL("hipHostUnregister", start);
        munmap(start, size);
    } else if (kind == MAPPED) {
        CALL("cuMemUnmap", start, whole_granules(size));
        CALL("cuMemAddressFree", start, whole_granules(size));
    } else {
        gpu_is_cuda() ? CALL("cuMemFree_v2", start) : CALL("hipFree", start);
    }
    leave(previous);
}

/* The device for which an address was allocated, or -1. */
static int device_of(const void *address)
{
    if (!library)
        return -1;
    if (gpu_is_cuda()) {
        int type = 0, device = -1, names[] = {2, 9};
        void *values[] = {&type, &device};
        TRY("cuPointerGetAttributes", 2, names, values, address);
        return !type ? -1 : device < 0 ? 0 : device;
    }
    uintptr_t start, size;
    int attributes[8] __attribute__((aligned(8))) = {0};
    if (TRY("hipMemGetAddressRange", &start, &size, address) ||
        TRY("hipPointerGetAttributes", attributes, address)) {
        TRY("hipGetLastError", 0);
        return -1;
    }
    return attributes[1] < 0 ? 0 : attributes[1];
}

bool gpu_knows(const void *address)
{
    return device_of(address) >= 0;
}

void gpu_copy(void *to, const void *from, size_t size)
{
    int previous = enter(device_of(gpu_knows(to) ? to : from));
    gpu_is_cuda() ? CALL("cuMemcpyAsync", to, from, size, 0)
                  : CALL("hipMemcpyAsync", to, from, size, 4, 0);
    finish_default_stream();
    leave(previous);
}

void gpu_plain_copy(void *to, const void *from, size_t size)
{
    int previous = enter(device_of(to));
    gpu_is_cuda() ? CALL("cuMemcpy", to, from, size) : gpu_copy(to, from, size);
    leave(previous);
}

void *gpu_begin_capture(int device)
{
    enum { NON_BLOCKING = 1, GLOBAL = 0 };
    int previous = enter(device);
    void *stream;
    if (gpu_is_cuda()) {
        CALL("cuStreamCreate", &stream, NON_BLOCKING);
        CALL("cuStreamBeginCapture_v2", stream, GLOBAL);
    } else {
        CALL("hipStreamCreateWithFlags", &stream, NON_BLOCKING);
        CALL("hipStreamBeginCapture", stream, GLOBAL);
    }
    leave(previous);
    return stream;
}

void gpu_end_capture(int device, void *stream)
{
    int previous = enter(device), mode = 0;
    void *graph;
    if (gpu_is_cuda()) {
        CALL("cuThreadExchangeStreamCaptureMode", &mode);
        CALL("cuStreamEndCapture", stream, &graph);
        CALL("cuGraphDestroy", graph);
        CALL("cuStreamDestroy_v2", stream);
    } else {
        CALL("hipThreadExchangeStreamCaptureMode", &mode);
        CALL("hipStreamEndCapture", stream, &graph);
        CALL("hipGraphDestroy", graph);
        CALL("hipStreamDestroy", stream);
    }
    if (mode)
        fail("the thread's mode of capture was left at %d", mode);
    leave(previous);
}
