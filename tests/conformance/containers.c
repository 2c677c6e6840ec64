/* The pools, page tables, classes and locks of libucs. */
#include "harness/capture.h"

#include <ucs/datastruct/mpool.h>
#include <ucs/datastruct/pgtable.h>
#include <ucs/type/class.h>
#include <ucs/type/spinlock.h>

static struct {
    unsigned chunks, objects;
} live;

static ucs_status_t take_chunk(ucs_mpool_t *pool, size_t *size, void **chunk)
{
    live.chunks++;
    return ucs_mpool_hugetlb_malloc(pool, size, chunk);
}

static void release_chunk(ucs_mpool_t *pool, void *chunk)
{
    live.chunks--;
    ucs_mpool_hugetlb_free(pool, chunk);
}

static void construct(ucs_mpool_t *pool, void *object, UNUSED void *chunk)
{
    memset(object, 0x5a, *(size_t *)ucs_mpool_priv(pool));
    live.objects++;
}

static void destroy(UNUSED ucs_mpool_t *pool, UNUSED void *object)
{
    live.objects--;
}

static const ucs_mpool_ops_t counting = {take_chunk, release_chunk, construct, destroy, NULL};

static ucs_mpool_params_t pool_params(size_t size)
{
    ucs_mpool_params_t params;
    ucs_mpool_params_reset(&params);
    params.priv_size = sizeof size;
    params.elem_size = size;
    params.ops = &counting;
    params.name = "counted";
    return params;
}

static void exhaust_pool(size_t size, size_t offset, size_t alignment)
{
    ucs_mpool_t pool;
    uint8_t *objects[50];
    ucs_mpool_params_t params = pool_params(size);
    params.align_offset = offset;
    params.alignment = alignment;
    params.elems_per_chunk = 3;
    params.grow_factor = 2;
    params.max_elems = LENGTH(objects);
    note("%zu bytes, byte %zu aligned to %zu", size, offset, alignment);
    OK(ucs_mpool_init(&params, &pool));
    *(size_t *)ucs_mpool_priv(&pool) = size;
    CHECK(pool.data->ops == &counting);

    for (size_t i = 0; i < LENGTH(objects); i++) {
        objects[i] = ucs_mpool_get(&pool);
        CHECK(objects[i] && objects[i][0] == 0x5a && objects[i][size - 1] == 0x5a);
        EQUAL((uintptr_t)(objects[i] + offset) % alignment, 0);
        fill(objects[i], size, i);
    }
    CHECK(!ucs_mpool_get(&pool));
    CHECK(live.chunks <= 5);
    ucs_mpool_put(objects[7]);
    CHECK(ucs_mpool_get(&pool) == objects[7]);
    for (size_t i = 0; i < LENGTH(objects); i++) {
        verify(objects[i], size, i);
        ucs_mpool_put(objects[i]);
    }
    EQUAL(live.objects, LENGTH(objects));
    ucs_mpool_cleanup(&pool, true);
    EQUAL(live.objects + live.chunks, 0);
}

CASE(a_pool_gives_distinct_aligned_objects_up_to_its_limit, .bare = true)
{
    exhaust_pool(options.upstream ? 8 : 1, 0, options.upstream ? 8 : 1);
    exhaust_pool(100, 0, 64);
    exhaust_pool(100, 13, 4096);
    exhaust_pool(100 * KIB, 8, 16);
}

CASE(a_pool_refuses_bad_parameters_and_reports_a_leak, .bare = true)
{
    ucs_mpool_t pool;
    capture_t log;
    ucs_mpool_params_t good = pool_params(16), bad[] = {good, good, good, good};
    bad[0].elem_size = 0;
    bad[1].alignment = 24;
    bad[2].max_elems = 1;
    bad[3].align_offset = 17;
    start_capture(&log, log_descriptor());
    for (size_t i = 0; i < LENGTH(bad); i++)
        STATUS(ucs_mpool_init(&bad[i], &pool), UCS_ERR_INVALID_PARAM);
    end_capture(&log);

    OK(ucs_mpool_init(&good, &pool));
    *(size_t *)ucs_mpool_priv(&pool) = 16;
    CHECK(ucs_mpool_get(&pool));
    start_capture(&log, log_descriptor());
    ucs_mpool_cleanup(&pool, true);
    end_capture(&log);
    CHECK(strstr(log.text, "WARN") && strstr(log.text, "counted"));
    EQUAL(live.chunks, 0);
}

static ucs_pgt_dir_t *new_directory(UNUSED const ucs_pgtable_t *table)
{
    return malloc(sizeof(ucs_pgt_dir_t));
}

static void free_directory(UNUSED const ucs_pgtable_t *table, ucs_pgt_dir_t *directory)
{
    free(directory);
}

static ucs_pgt_region_t regions[64];

static void note_region(UNUSED const ucs_pgtable_t *table, ucs_pgt_region_t *region, void *seen)
{
    CHECK(!(*(uint64_t *)seen >> (region - regions) & 1));
    *(uint64_t *)seen |= 1ull << (region - regions);
}

static uint64_t overlapping(uint64_t present, ucs_pgt_addr_t first, ucs_pgt_addr_t last)
{
    for (size_t i = 0; i < LENGTH(regions); i++)
        if (regions[i].end <= first || regions[i].start > last)
            present &= ~(1ull << i);
    return present;
}

CASE(a_page_table_agrees_with_a_list, .bare = true)
{
    ucs_pgtable_t table;
    capture_t log;
    uint64_t seed = 1, present = 0, seen;
    OK(ucs_pgtable_init(&table, new_directory, free_directory));
    for (int step = 0; step < 2000; step++) {
        size_t index = next_random(&seed) % LENGTH(regions);
        ucs_pgt_region_t *region = &regions[index];
        if (present >> index & 1) {
            OK(ucs_pgtable_remove(&table, region));
            present ^= 1ull << index;
        } else {
            region->start = next_random(&seed) % 1024 * UCS_PGT_ADDR_ALIGN;
            region->end = region->start + (1 + next_random(&seed) % 16) * UCS_PGT_ADDR_ALIGN;
            bool is_taken = overlapping(present, region->start, region->end - 1);
            STATUS(ucs_pgtable_insert(&table, region), is_taken ? UCS_ERR_ALREADY_EXISTS : UCS_OK);
            present |= (uint64_t)!is_taken << index;
        }
        EQUAL(ucs_pgtable_num_regions(&table), __builtin_popcountll(present));

        ucs_pgt_addr_t first = next_random(&seed) % (17 * KIB), last = first | (KIB - 1);
        uint64_t holder = overlapping(present, first, first);
        CHECK(ucs_pgtable_lookup(&table, first) ==
              (holder ? &regions[__builtin_ctzll(holder)] : NULL));
        seen = 0;
        ucs_pgtable_search_range(&table, last + 1 - KIB, last, note_region, &seen);
        EQUAL(seen, overlapping(present, last + 1 - KIB, last));
    }

    ucs_pgt_region_t crooked = {MIB + 1, MIB + 16}, absent = {MIB, MIB + 16};
    start_capture(&log, log_descriptor());
    STATUS(ucs_pgtable_insert(&table, &crooked), UCS_ERR_INVALID_PARAM);
    STATUS(ucs_pgtable_remove(&table, &absent), UCS_ERR_NO_ELEM);
    end_capture(&log);
    seen = 0;
    ucs_pgtable_purge(&table, note_region, &seen);
    CHECK(present && seen == present && !ucs_pgtable_num_regions(&table));
    ucs_pgtable_cleanup(&table);
}

/* Each constructor adds a capital, and each destructor a small letter. */
static char history[16];

typedef struct {
    int depth;
} base_t;

typedef struct {
    base_t super;
} derived_t;

static UCS_CLASS_INIT_FUNC(base_t, int failing)
{
    (void)_myclass, (void)_init_count;
    self->depth = 1;
    strcat(history, "B");
    return failing == 1 ? UCS_ERR_BUSY : UCS_OK;
}

static UCS_CLASS_CLEANUP_FUNC(base_t)
{
    EQUAL(self->depth, 1);
    strcat(history, "b");
}

UCS_CLASS_DEFINE(base_t, void)

static UCS_CLASS_INIT_FUNC(derived_t, int failing)
{
    UCS_CLASS_CALL_SUPER_INIT(base_t, failing);
    strcat(history, "D");
    return failing == 2 ? UCS_ERR_BUSY : UCS_OK;
}

static UCS_CLASS_CLEANUP_FUNC(derived_t)
{
    EQUAL(self->super.depth, 1);
    strcat(history, "d");
}

UCS_CLASS_DEFINE(derived_t, base_t)

CASE(only_what_was_constructed_is_destroyed, .bare = true)
{
    const char *expected[] = {"BDdb", "B", "BDb"};
    for (int failing = 0; failing < 3; failing++) {
        derived_t *object;
        history[0] = '\0';
        ucs_status_t status = UCS_CLASS_NEW(derived_t, &object, failing);
        STATUS(status, failing ? UCS_ERR_BUSY : UCS_OK);
        ucs_class_check_new_func_result(status, object);
        EQUAL(object == NULL, failing != 0);
        if (object)
            UCS_CLASS_DELETE(derived_t, object);
        SAME_TEXT(history, expected[failing]);
    }
}

CASE(a_recursive_lock_is_free_after_as_many_unlocks, .bare = true)
{
    ucs_recursive_spinlock_t lock;
    OK(ucs_recursive_spinlock_init(&lock, 0));
    ucs_recursive_spin_lock(&lock);
    ucs_recursive_spin_lock(&lock);
    ucs_recursive_spin_unlock(&lock);
    CHECK(!ucs_spin_try_lock(&lock.super));
    ucs_recursive_spin_unlock(&lock);
    CHECK(ucs_spin_try_lock(&lock.super));
    ucs_spin_unlock(&lock.super);
    ucs_recursive_spinlock_destroy(&lock);
}
