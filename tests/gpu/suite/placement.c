/* The C library's memory functions, for memory of any kind. Parentheses reach the real ones. */
#include "../../conformance/harness.h"

#include <pthread.h>
#include <search.h>

const char *const kind_names[KINDS] = {"host", "pinned", "device", "managed", "pooled", "mapped"};

typedef struct {
    void *start;
    size_t size;
    kind_t kind;
    int device;
} block_t;

static void *blocks;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* By rank, since over the self transport two share the process. */
static struct {
    bool is_set;
    kind_t kind;
    int device;
} choices[MAX_RANKS];

kind_t kind_of_rank(int rank)
{
    const char *pair = getenv("CONFORMANCE_MEMORY") ?: "device,device";
    const char *name = rank && strchr(pair, ',') ? strchr(pair, ',') + 1 : pair;
    for (kind_t kind = 0; kind < KINDS; kind++)
        if (strcspn(name, ",") == strlen(kind_names[kind]) &&
            !strncmp(name, kind_names[kind], strlen(kind_names[kind])) && gpu_has(kind))
            return kind;
    fail("CONFORMANCE_MEMORY=%s names no kind of memory that this vendor has", pair);
}

void place_buffers(kind_t kind, int device)
{
    choices[me.rank].is_set = true;
    choices[me.rank].kind = kind;
    choices[me.rank].device = device;
}

static kind_t chosen_kind(void)
{
    return choices[me.rank].is_set ? choices[me.rank].kind : kind_of_rank(me.rank);
}

ucs_memory_type_t placed_type(void)
{
    kind_t kind = chosen_kind();
    if (kind <= PINNED)
        return UCS_MEMORY_TYPE_HOST;
    /* Wakes the driver, so that gpu_knows() what the library allocates. */
    gpu_count();
    return (gpu_is_cuda() ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_ROCM) + (kind == MANAGED);
}

static int by_start(const void *first, const void *second)
{
    const block_t *a = first, *b = second;
    return (a->start > b->start) - (a->start < b->start);
}

void *placed_malloc(size_t size)
{
    kind_t kind = chosen_kind();
    if (kind == HOST)
        return malloc(size);
    int device = (choices[me.rank].is_set ? choices[me.rank].device : me.rank) % gpu_count();
    block_t *block = malloc(sizeof *block);
    *block = (block_t){gpu_allocate(kind, device, size), size, kind, device};
    pthread_mutex_lock(&lock);
    tsearch(block, &blocks, by_start);
    pthread_mutex_unlock(&lock);
    return block->start;
}

void placed_free(void *start)
{
    pthread_mutex_lock(&lock);
    block_t **found = tfind(&(block_t){.start = start}, &blocks, by_start);
    block_t *block = found ? *found : NULL;
    if (block)
        tdelete(block, &blocks, by_start);
    pthread_mutex_unlock(&lock);
    if (block)
        gpu_free(block->kind, block->device, start, block->size);
    (free)(block ?: start);
}

void *placed_memcpy(void *to, const void *from, size_t size)
{
    if (!size || !(gpu_knows(to) || gpu_knows(from)))
        return (memcpy)(to, from, size);
    gpu_copy(to, from, size);
    return to;
}

void *placed_memset(void *to, int byte, size_t size)
{
    if (!size || !gpu_knows(to))
        return (memset)(to, byte, size);
    void *bytes = (memset)(malloc(size), byte, size);
    gpu_copy(to, bytes, size);
    (free)(bytes);
    return to;
}

int placed_memcmp(const void *first, const void *second, size_t size)
{
    if (size && gpu_knows(second) && !gpu_knows(first))
        return -placed_memcmp(second, first, size);
    if (!size || !gpu_knows(first))
        return (memcmp)(first, second, size);
    void *copy = placed_memcpy(malloc(size), first, size);
    int order = placed_memcmp(copy, second, size);
    (free)(copy);
    return order;
}
