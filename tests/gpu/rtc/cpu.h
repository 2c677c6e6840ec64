/* The vendor's part of the kernels, for a CPU that runs one thread after another. */
#include <assert.h>
#include <string.h>
#include <time.h>

#include "threads.h"

thread_t *running;

#define KERNEL
#define INLINE static inline
#define AT(type, address) ((type *)running->reach(address))
#define HAS_MOVER

#define thread_number() running->number
#define block_number() running->block
#define now() ((u64)clock())
#define settle()
#define lower(least, value) (*(least) = least_of(*(least), value))
#define load_past_cache(from) (*(from))
#define store_past_cache(to, word) (*(to) = (word))

#define shared_memory() 0
#define open_barrier(barrier)
#define finish_relays()
#define relay(to, from, bytes, stage, barrier, turn)                                               \
    (assert(((to) | (from) | (bytes) | (stage)) % 16 == 0),                                        \
     assert((stage) + (bytes) <= launch.staging_bytes),                                            \
     memcpy(AT(char, to), AT(char, from), bytes))
