/*
 * A device address lies in a range that can never be touched. Its bytes are in a file, which other
 * processes open through /proc.
 */
#include "core.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define SPACE ((size_t)256 << 30)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

typedef struct spare {
    struct spare *next;
    uintptr_t start;
    uint8_t *bytes;
} spare_t;

typedef struct {
    pid_t owner;
    int file;
    size_t offset, length;
} ticket_t;

static allocation_t *table; /* by address */
static size_t count, addresses_used, bytes_used;
static uint8_t *addresses, *bytes;
static spare_t *spares[64]; /* by size */
static uint64_t last_id, epochs[MOST_DEVICES];
static int file, imports;

/* How many allocations start at or before an address. */
static size_t rank_of(uintptr_t address)
{
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (table[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static allocation_t *holder(uintptr_t address)
{
    size_t rank = rank_of(address);
    return rank && address - table[rank - 1].start < table[rank - 1].length ? &table[rank - 1]
                                                                            : NULL;
}

static void insert(allocation_t new)
{
    size_t rank = rank_of(new.start);
    if (count % 1024 == 0)
        table = realloc(table, (count + 1024) * sizeof *table);
    memmove(table + rank + 1, table + rank, (count++ - rank) * sizeof *table);
    new.id = ++last_id;
    table[rank] = new;
}

allocation_t fake_find(uintptr_t address)
{
    LOCKED;
    allocation_t *found = holder(address);
    return found ? *found : (allocation_t){0};
}

void *fake_reach(uintptr_t address, size_t length)
{
    allocation_t found = fake_find(address);
    if (found.kind == UNKNOWN)
        return (void *)address;
    if (length > found.start + found.length - address)
        fake_misuse("a copy runs over the end of an allocation");
    return found.bytes + (address - found.start);
}

static int size_class(size_t length)
{
    return length <= 512 ? 9 : 64 - __builtin_clzll(length - 1);
}

static size_t whole_pages(size_t length)
{
    return (length + getpagesize() - 1) & -(size_t)getpagesize();
}

int fake_allocate(kind_t kind, int device, size_t length, uintptr_t *start)
{
    LOCKED;
    fake_forbid_during_capture();
    if (!length || length > DEVICE_BYTES)
        return length ? OUT_OF_MEMORY : INVALID_VALUE;
    if (!bytes) {
        if (getenv("FAKE_GPU_TELLS"))
            fprintf(stderr, "fake GPU: first allocation on %d\n", device);
        file = memfd_create("fake-gpu", MFD_CLOEXEC);
        addresses = mmap(NULL, SPACE, PROT_NONE, ANONYMOUS, -1, 0);
        bytes = mmap(NULL, SPACE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, file, 0);
        if (ftruncate(file, SPACE) || addresses == MAP_FAILED || bytes == MAP_FAILED)
            fake_misuse("there is no room for its address space");
        madvise(bytes, SPACE, MADV_DONTDUMP);
    }
    int class = size_class(length);
    size_t room = whole_pages((size_t)1 << class);
    if (bytes_used + room > SPACE)
        return OUT_OF_MEMORY;
    spare_t slot = {.start = (uintptr_t)addresses + addresses_used};
    if (spares[class]) {
        slot = *spares[class];
        free(spares[class]);
        spares[class] = slot.next;
    } else {
        addresses_used += room;
    }
    if (!slot.bytes) {
        slot.bytes = bytes + bytes_used;
        bytes_used += room;
    }
    *start = slot.start;
    if (kind == MANAGED) {
        /* The one kind that the CPU may touch. */
        if (mmap((void *)slot.start, room, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file,
                 slot.bytes - bytes) == MAP_FAILED)
            return OUT_OF_MEMORY;
    }
    insert((allocation_t){slot.start, length, kind, device, .bytes = slot.bytes});
    return 0;
}

static void release(allocation_t *entry)
{
    allocation_t old = *entry;
    memmove(entry, entry + 1, (table + --count - entry) * sizeof *table);
    if (old.kind == IMPORTED) {
        munmap((void *)old.start, old.length);
        munmap(old.bytes, old.length);
        imports--;
    }
    if (old.kind == PINNED || old.kind == IMPORTED)
        return;
    int class = size_class(old.length);
    size_t room = whole_pages((size_t)1 << class);
    if (old.kind == MANAGED)
        mmap((void *)old.start, room, PROT_NONE, ANONYMOUS | MAP_FIXED, -1, 0);
    /* A peer that keeps its mapping must not see the next allocation at this address. */
    if (old.is_exported)
        madvise(old.bytes, room, MADV_REMOVE);
    spare_t *slot = malloc(sizeof *slot);
    *slot = (spare_t){spares[class], old.start, old.is_exported ? NULL : old.bytes};
    spares[class] = slot;
}

int fake_forget(kind_t kind, uintptr_t start)
{
    LOCKED;
    allocation_t *found = holder(start);
    if (!found || found->start != start || found->kind != kind)
        fake_misuse("it was told to release what it has not made");
    release(found);
    return 0;
}

int fake_free(uintptr_t start)
{
    kind_t kind = fake_find(start).kind;
    return fake_forget(kind == MANAGED || kind == POOLED ? kind : DEVICE, start);
}

int fake_pin(int device, uintptr_t start, size_t length)
{
    LOCKED;
    fake_forbid_during_capture();
    if (!length || holder(start))
        return INVALID_VALUE;
    insert((allocation_t){start, length, PINNED, device, .bytes = (uint8_t *)start});
    return 0;
}

int fake_export(uintptr_t address, handle_t *handle)
{
    LOCKED;
    allocation_t *found = holder(address);
    if (!found || found->kind != DEVICE)
        return INVALID_VALUE;
    found->is_exported = true;
    ticket_t ticket = {getpid(), file, found->bytes - bytes, found->length};
    memset(handle, 0, sizeof *handle);
    memcpy(handle, &ticket, sizeof ticket);
    return 0;
}

int fake_import(int device, handle_t handle, uintptr_t *start)
{
    LOCKED;
    ticket_t ticket;
    memcpy(&ticket, &handle, sizeof ticket);
    if (ticket.owner == getpid())
        return INVALID_CONTEXT;
    if (imports && getenv("FAKE_GPU_CLASHES"))
        return ALREADY_MAPPED;
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", ticket.owner, ticket.file);
    int theirs = getenv("FAKE_GPU_NO_IMPORTS") ? -1 : open(path, O_RDWR);
    if (theirs < 0)
        return NOT_SUPPORTED;
    if (++imports > fake_setting("FAKE_GPU_MOST_IMPORTS", INT32_MAX))
        fake_misuse("too many allocations of other processes are mapped");
    uint8_t *seen = mmap(NULL, ticket.length, PROT_READ | PROT_WRITE, MAP_SHARED, theirs,
                         ticket.offset);
    close(theirs);
    *start = (uintptr_t)mmap(NULL, ticket.length, PROT_NONE, ANONYMOUS, -1, 0);
    if (seen == MAP_FAILED || *start == (uintptr_t)MAP_FAILED)
        fake_misuse("a handle is damaged");
    insert((allocation_t){*start, ticket.length, IMPORTED, device, .bytes = seen});
    return 0;
}

void fake_reset(int device, bool unpins)
{
    LOCKED;
    for (size_t i = count; i--;)
        if (table[i].device == device && (unpins || table[i].kind != PINNED))
            release(&table[i]);
    epochs[device]++;
}

uint64_t fake_epoch(int device)
{
    LOCKED;
    return epochs[device];
}

/* A driver would go on taking whatever is mapped there next for these pages. */
__attribute__((destructor)) static void check_pinned_pages(void)
{
    LOCKED;
    for (size_t i = 0; i < count; i++)
        if (table[i].kind == PINNED &&
            msync((void *)(table[i].start & -(uintptr_t)getpagesize()), 1, MS_ASYNC))
            fake_misuse("pages were unmapped while they were pinned");
}

void fake_make_synchronous(uintptr_t address)
{
    LOCKED;
    holder(address)->is_synchronous = true;
}

int fake_export_pages(uintptr_t start, size_t length, int *descriptor, uint64_t *offset)
{
    LOCKED;
    allocation_t *found = holder(start);
    if (!found || (start | length) % getpagesize() ||
        start + length > found->start + whole_pages(found->length))
        fake_misuse("a dma-buf is not of whole pages of one allocation");
    if (found->kind != DEVICE || getenv("FAKE_GPU_NO_DMABUF"))
        return NOT_SUPPORTED;
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    *descriptor = open(path, O_RDWR);
    if (offset)
        *offset = start - found->start;
    lseek(*descriptor, found->bytes - bytes + (offset ? 0 : start - found->start), SEEK_SET);
    found->is_exported = true;
    return 0;
}

/* For the simulated fabric, as nvidia-peermem: where an HCA finds device memory, or null. */
EXPORT void *fake_gpu_peer_address(void *address)
{
    return fake_find((uintptr_t)address).kind == DEVICE ? fake_reach((uintptr_t)address, 1) : NULL;
}

/* For the stand-in of tests/gpu/dmabuf, which sees the HCA's requests. */
EXPORT void fake_gpu_hca_writes(uintptr_t address, size_t length)
{
    LOCKED;
    allocation_t *found = holder(address);
    if (!found)
        fake_misuse("an HCA writes to memory that has been freed");
    found->unflushed[0] = address;
    found->unflushed[1] = address + length;
}

void fake_flush(uintptr_t address)
{
    LOCKED;
    allocation_t *found = holder(address);
    if (found)
        found->unflushed[1] = 0;
    for (size_t i = 0; !address && i < count; i++)
        table[i].unflushed[1] = 0;
}
