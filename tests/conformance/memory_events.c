/* What Open MPI's memory hooks need from libucm. */
#include "harness.h"

#include <ucm/api/ucm.h>

/* Counting allocations means standing in for the allocator, as a sanitizer also does. */
#if defined(__GLIBC__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

static _Thread_local volatile unsigned allocations;

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);

void *malloc(size_t size)
{
    allocations++;
    return __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
    allocations++;
    return __libc_calloc(count, size);
}

void *realloc(void *old, size_t size)
{
    allocations++;
    return __libc_realloc(old, size);
}

static uint8_t region[4096];

/* Reports an unmapping from inside the handler too, which a lock would turn into a deadlock. */
static void on_unmapped(ucm_event_type_t type, ucm_event_t *event, void *argument)
{
    if (type == UCM_EVENT_VM_UNMAPPED && event->vm_unmapped.address == region &&
        event->vm_unmapped.size == sizeof region && ++*(unsigned *)argument == 1)
        ucm_vm_munmap(region, sizeof region);
}

CASE(reporting_an_unmapping_neither_allocates_nor_locks, .bare = true)
{
    unsigned events = 0;
    ucm_set_external_event(UCM_EVENT_VM_UNMAPPED);
    OK(ucm_set_event_handler(UCM_EVENT_VM_UNMAPPED, 0, on_unmapped, &events));
    unsigned before = allocations;
    ucm_vm_munmap(region, sizeof region);
    EQUAL(allocations, before);
    EQUAL(events, 2);
    ucm_unset_event_handler(UCM_EVENT_VM_UNMAPPED, on_unmapped, &events);
}

#endif
