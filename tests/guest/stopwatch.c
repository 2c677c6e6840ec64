/*
 * Preloaded, this stops NetPIPE's own stopwatch, and no other clock. Each of its ranks ends at the
 * first size that it has seen take a second, and on a slow machine the other may then wait for ever.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

int gettimeofday(struct timeval *restrict time, void *restrict zone)
{
    Dl_info caller;
    if (!dladdr(__builtin_return_address(0), &caller) || strncmp(basename(caller.dli_fname), "NP", 2))
        return syscall(SYS_gettimeofday, time, zone);
    *time = (struct timeval){0};
    return 0;
}
