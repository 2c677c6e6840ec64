/* The calls of HIP that only ucx_transferbench makes. */
#include "kernels.h"

COMMON_CALLS(hipDeviceCanAccessPeer, hipHostGetDevicePointer, hipModuleLoadData,
             hipModuleGetFunction, hipModuleLaunchKernel)

EXPORT int hipDeviceGetAttribute(int *value, int name, int device IGNORED)
{
    return name == 63 ? STORE(value, FAKE_UNITS) : INVALID_VALUE;
}

EXPORT int hipDeviceEnablePeerAccess(int peer, unsigned flags)
{
    return flags || peer == fake_current_device() ? INVALID_VALUE : fake_enable_peer(peer);
}

EXPORT int hipExtMallocWithFlags(uintptr_t *start, size_t length, unsigned flags)
{
    return flags == 1 || flags == 3 ? fake_allocate(DEVICE, fake_current_device(), length, start)
                                    : INVALID_VALUE;
}

EXPORT int hipMemcpyBatchAsync(uintptr_t *to, uintptr_t *from, size_t *lengths, size_t count,
                               int *attributes, size_t *firsts, size_t attribute_count,
                               size_t *failed IGNORED, stream_t *stream)
{
    bool has_attributes = attributes || firsts || attribute_count;
    return has_attributes ? INVALID_VALUE : fake_copy_batch(to, from, lengths, count, stream);
}
