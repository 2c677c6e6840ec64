/* A later HIP, over the fake one. It knows hipMemcpyDeviceToDeviceNoCU, and reports each use. */
#include <dlfcn.h>
#include <stdio.h>

int hipMemcpyAsync(void *to, void *from, size_t length, int kind, void *stream)
{
    typeof(hipMemcpyAsync) *copy = dlsym(dlopen("libamdhip64.so.6", RTLD_NOW), "hipMemcpyAsync");
    if (kind == 1024)
        fprintf(stderr, "by DMA: %zu\n", length);
    return copy(to, from, length, kind == 1024 ? 3 : kind, stream);
}
