/* Workers with UCS_THREAD_MODE_MULTI, which every thread uses at once. */
#include "pair.h"

#include <pthread.h>

#define THREADS 4
#define SIZE 20000

static region_t counter;
/* Callbacks run one at a time, so these need no lock. */
static uint64_t arrived[THREADS], handled;

static ucs_status_t take(void *argument UNUSED, void *data, size_t size UNUSED,
                         unsigned flags UNUSED)
{
    uint64_t words[2];
    memcpy(words, data, sizeof words);
    EQUAL(words[1], arrived[words[0]]++);
    handled++;
    return UCS_OK;
}

typedef struct {
    uct_completion_t completion;
    _Atomic bool is_done;
} waiter_t;

static void wake(uct_completion_t *completion)
{
    ((waiter_t *)completion)->is_done = true;
}

/* Any thread's progress may complete it. */
#define FINISH(function, ...)                                                                  \
    do {                                                                                       \
        waiter_t waiter = {{wake, 1, UCS_OK}, false};                                          \
        ucs_status_t status = WITH_ROOM(function(__VA_ARGS__, &waiter.completion));            \
        UNTIL(status != UCS_INPROGRESS || waiter.is_done);                                     \
        OK(status == UCS_INPROGRESS ? waiter.completion.status : status);                      \
    } while (0)

static uint64_t rounds(void)
{
    return scaled(200, 40);
}

static void *work(void *argument)
{
    const uint64_t thread = (uintptr_t)argument;
    uint64_t sent = 0;
    for (uint64_t round = 0; round < rounds(); round++) {
        uct_ep_h ep = connect_side(a, b->device, b->address);
        region_t region = open_region(SIZE, UCT_MD_MEM_ACCESS_ALL);
        uct_iov_t iov = {filled(SIZE, round + thread), SIZE, .count = 1};
        FINISH(put_entry, ep, &iov, region.address, region.key.rkey);
        for (int i = 0; HAS(AM_SHORT) && i < 50; i++, sent++) {
            OK(WITH_ROOM(uct_ep_am_short(a->ep, ID, thread, &sent, sizeof sent)));
            OK(WITH_ROOM(
                uct_ep_atomic64_post(ep, UCT_ATOMIC_OP_ADD, 1, counter.address, counter.key.rkey)));
        }
        FINISH(uct_ep_flush, ep, 0);
        verify(region.bytes, SIZE, round + thread);
        uct_ep_destroy(ep);
        discard(iov.buffer);
        close_region(&region);
    }
    return NULL;
}

PAIR_CASE(threads_share_workers_and_endpoints, .threads = true,
          .beyond_upstream = "has no lock in UCT")
{
    pthread_t threads[THREADS];
    counter = open_region(8, UCT_MD_MEM_ACCESS_ALL);
    memset(counter.bytes, 0, 8);
    OK(uct_iface_set_am_handler(b->iface, ID, take, NULL, 0));
    for (uintptr_t i = 1; i < THREADS; i++)
        CHECK(!pthread_create(&threads[i], NULL, work, (void *)i));
    work(NULL);
    for (int i = 1; i < THREADS; i++)
        CHECK(!pthread_join(threads[i], NULL));
    const uint64_t total = HAS(AM_SHORT) ? THREADS * rounds() * 50 : 0;
    UNTIL(handled == total);
    EQUAL(*(uint64_t *)counter.bytes, total);
    close_region(&counter);
}
