/* Atomic operations. */
#include "pair.h"

static uint64_t result_of(uct_atomic_op_t op, uint64_t old, uint64_t operand)
{
    const uint64_t results[] = {old + operand, old & operand, old | operand, old ^ operand,
                                operand};
    return results[op];
}

/* The neighbours of the word stay blank. */
#define EVERY_OPERATION(bits)                                                                  \
    static void every_operation_##bits(region_t *region)                                       \
    {                                                                                          \
        volatile uint##bits##_t *word = (uint##bits##_t *)region->bytes + 1;                   \
        const uint64_t at = (uintptr_t)word;                                                   \
        const uct_rkey_t key = region->key.rkey;                                               \
        const uint##bits##_t old = (uint##bits##_t)0xf1e2d3c4b5a69788,                         \
                             operand = (uint##bits##_t)0x8badf00d7e57ab1e;                     \
        uint##bits##_t fetched;                                                                \
        for (uct_atomic_op_t op = 0; op < UCT_ATOMIC_OP_CSWAP; op++) {                         \
            note("%d bits, operation %d", bits, op);                                           \
            if (a->attr.cap.atomic##bits.op_flags & UCS_BIT(op)) {                             \
                *word = old;                                                                   \
                OK(WITH_ROOM(uct_ep_atomic##bits##_post(a->ep, op, operand, at, key)));        \
                flush_ep(a->ep);                                                                  \
                EQUAL(*word, (uint##bits##_t)result_of(op, old, operand));                     \
            }                                                                                  \
            CHECK(a->attr.cap.atomic##bits.fop_flags & UCS_BIT(op));                           \
            *word = old;                                                                       \
            fetched = 0;                                                                       \
            OK(RUN(uct_ep_atomic##bits##_fetch(a->ep, op, operand, &fetched, at, key, DONE))); \
            EQUAL(fetched, old);                                                               \
            EQUAL(*word, (uint##bits##_t)result_of(op, old, operand));                         \
            count_verified(sizeof old);                                                        \
        }                                                                                      \
        *word = old;                                                                           \
        OK(RUN(uct_ep_atomic_cswap##bits(a->ep, old + 1, operand, at, key, &fetched, DONE)));  \
        CHECK(fetched == old && *word == old);                                                 \
        OK(RUN(uct_ep_atomic_cswap##bits(a->ep, old, operand, at, key, &fetched, DONE)));      \
        CHECK(fetched == old && *word == operand);                                             \
        CHECK(is_blank(region->bytes, sizeof old));                                            \
        CHECK(is_blank(region->bytes + 2 * sizeof old, sizeof old));                           \
        memset(region->bytes, BLANK, 3 * sizeof old);                                          \
        if (!options.upstream)                                                                 \
            STATUS(uct_ep_atomic##bits##_post(a->ep, UCT_ATOMIC_OP_ADD, 1, at + 2, key),       \
                   UCS_ERR_INVALID_PARAM);                                                     \
    }

EVERY_OPERATION(32)
EVERY_OPERATION(64)

PAIR_CASE(every_operation_on_both_widths, .beyond_upstream = "has none over TCP")
{
    region_t region = open_region(64, UCT_MD_MEM_ACCESS_ALL);
    every_operation_32(&region);
    every_operation_64(&region);
    close_region(&region);
}

PAIR_CASE(many_fetches_share_one_completion, .beyond_upstream = "has none over TCP")
{
    static uint64_t fetched[1000];
    region_t region = open_region(8, UCT_MD_MEM_ACCESS_ALL);
    memset(region.bytes, 0, 8);
    uct_completion_t shared = {.count = 1};
    for (size_t i = 0; i < LENGTH(fetched); i++) {
        ucs_status_t status = WITH_ROOM(uct_ep_atomic64_fetch(
            a->ep, UCT_ATOMIC_OP_ADD, 1, &fetched[i], region.address, region.key.rkey, &shared));
        CHECK(status >= 0);
        shared.count += status == UCS_INPROGRESS;
    }
    flush_ep(a->ep);
    CHECK(shared.count == 1 && shared.status == UCS_OK);
    for (size_t i = 0; i < LENGTH(fetched); i++)
        EQUAL(fetched[i], i);
    count_verified(sizeof fetched);
    close_region(&region);
}
