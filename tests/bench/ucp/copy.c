/* The speed of one CPU's memcpy, which a transport with a single copy can approach. */
#include "test.h"

#include <string.h>

static double copy(uint64_t count)
{
    if (!leader)
        return 0;
    fill_untouched(outgoing);
    double start = now();
    for (uint64_t i = 0; i < count; i++) {
        memcpy(incoming + offset_of(i), fill_touched(outgoing, i), work.size);
        __asm__ volatile("" ::: "memory");
        verify_touched(incoming, i);
    }
    double seconds = now() - start;
    verify_untouched(incoming);
    return seconds;
}

const test_t copy_tests[] = {{"memcpy:stream", 0, copy, NULL, NULL, false}, {0}};
