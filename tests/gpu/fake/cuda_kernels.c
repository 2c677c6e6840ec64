/* The calls of CUDA that only ucx_transferbench makes. */
#include "kernels.h"

COMMON_CALLS(cuDeviceCanAccessPeer, cuMemHostGetDevicePointer_v2, cuModuleLoadData,
             cuModuleGetFunction, cuLaunchKernel)

EXPORT int cuDriverGetVersion(int *version)
{
    return STORE(version, 1000 * fake_setting("FAKE_CUDA_VERSION", 12) + 80);
}

/* The real NVRTC asks for the driver's cache of kernels, and crashes if it cannot ask. */
EXPORT int cuGetExportTable(const void **table, const void *name IGNORED)
{
    static const size_t only_its_size[] = {sizeof(size_t)};
    return STORE(table, only_its_size);
}

EXPORT int cuDeviceGetAttribute(int *value, int name, int device IGNORED)
{
    int capability = fake_setting("FAKE_CUDA_CAPABILITY", 90);
    const int values[] = {
        [16] = FAKE_UNITS, [75] = capability / 10, [76] = capability % 10, [97] = FAKE_SHARED_BYTES};
    return name == 16 || name == 75 || name == 76 || name == 97 ? STORE(value, values[name])
                                                                : INVALID_VALUE;
}

int cuCtxPushCurrent_v2(void *context);
int cuCtxPopCurrent_v2(void **context);

EXPORT int cuCtxGetCurrent(void **context)
{
    return cuCtxPopCurrent_v2(context) ? STORE(context, NULL) : cuCtxPushCurrent_v2(*context);
}

EXPORT int cuCtxEnablePeerAccess(void *context, unsigned flags)
{
    cuCtxPushCurrent_v2(context);
    int peer = fake_current_device();
    cuCtxPopCurrent_v2(&context);
    return flags || peer == fake_current_device() ? INVALID_VALUE : fake_enable_peer(peer);
}

EXPORT int cuFuncSetAttribute(void *function IGNORED, int name, int value)
{
    return name == 8 && value <= FAKE_SHARED_BYTES ? 0 : INVALID_VALUE;
}

EXPORT int cuMemcpyBatchAsync(uintptr_t *to, uintptr_t *from, size_t *lengths, size_t count,
                              int *attributes, size_t *firsts, size_t attribute_count,
                              size_t *failed IGNORED, stream_t *stream)
{
    bool has_order = attribute_count == 1 && firsts[0] == 0 && attributes[0] == 1;
    return has_order ? fake_copy_batch(to, from, lengths, count, stream) : INVALID_VALUE;
}
