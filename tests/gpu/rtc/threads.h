/* What the fake driver and the kernels that it runs agree on. */
#include <stdint.h>

/* Every kernel takes one argument of this size. */
typedef struct {
    uint64_t words[5];
} argument_t;

typedef struct {
    unsigned block, number;
    /* Where the CPU sees an address. */
    void *(*reach)(uintptr_t address);
} thread_t;
