/* A client's own registration caches and pools, and the machine's topology, through libucs. */
#include "harness/capture.h"

#include <sched.h>
#include <ucm/api/ucm.h>
#include <ucs/datastruct/mpool_set.h>
#include <ucs/memory/rcache.h>
#include <ucs/sys/topo/base/topo.h>

typedef struct {
    ucs_rcache_region_t super;
    int number;
} region_t;

static int made, live, merged;

static ucs_status_t register_region(void *context, ucs_rcache_t *cache, void *refuse,
                                    ucs_rcache_region_t *region, uint16_t flags)
{
    (void)cache, (void)flags;
    CHECK(context == &made);
    if (refuse)
        return UCS_ERR_EXCEEDS_LIMIT;
    ((region_t *)region)->number = ++made;
    return live++, UCS_OK;
}

static void deregister_region(UNUSED void *context, UNUSED ucs_rcache_t *cache,
                              UNUSED ucs_rcache_region_t *region) { live--; }
static void merge_region(UNUSED void *context, UNUSED ucs_rcache_t *cache, UNUSED void *argument,
                         UNUSED ucs_rcache_region_t *region) { merged++; }
static void describe_region(UNUSED void *context, UNUSED ucs_rcache_t *cache,
                            UNUSED ucs_rcache_region_t *region, char *text, UNUSED size_t size) { *text = 0; }
static void note_live(void *place) { *(int *)place = live; }

static ucs_rcache_t *new_cache(int events, unsigned long max_regions)
{
    static const ucs_rcache_ops_t ops = {register_region, deregister_region, merge_region, describe_region};
    ucs_rcache_params_t params;
    ucs_rcache_t *cache;
    ucs_rcache_set_default_params(&params);
    params.region_struct_size = sizeof(region_t);
    params.ops = &ops, params.context = &made;
    params.ucm_events = events, params.max_regions = max_regions;
    OK(ucs_rcache_create(&params, "test", NULL, &cache));
    return cache;
}

static char *map(void *where)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (where ? MAP_FIXED : 0);
    char *pages = mmap(where, MIB, PROT_READ | PROT_WRITE, flags, -1, 0);
    CHECK(pages != MAP_FAILED);
    return pages;
}

/* Gets and puts a region, and returns the number of its registration. */
static int use(ucs_rcache_t *cache, char *start, size_t size, int prot)
{
    ucs_rcache_region_t *region;
    OK(ucs_rcache_get(cache, start, size, 64, prot, NULL, &region));
    CHECK(region->super.start <= (uintptr_t)start && region->super.end >= (uintptr_t)start + size);
    CHECK((region->super.start | region->super.end) % 64 == 0 && (region->prot & prot) == prot);
    int number = ((region_t *)region)->number;
    ucs_rcache_region_put(cache, region);
    return number;
}

CASE(a_registration_is_reused_merged_and_widened, .bare = true)
{
    ucs_rcache_t *cache = new_cache(0, ULONG_MAX);
    ucs_rcache_region_t *region;
    char *pages = map(NULL);
    capture_t log;
    EQUAL(use(cache, pages + 70, 100, PROT_READ), 1);
    EQUAL(use(cache, pages + 64, 128, PROT_READ), 1);
    EQUAL(use(cache, pages + 150, 200, PROT_READ), 2);
    CHECK(merged == 1 && live == 1);
    EQUAL(use(cache, pages + 70, 250, PROT_READ), 2);
    EQUAL(use(cache, pages + 70, 250, PROT_WRITE), 3);
    EQUAL(use(cache, pages + 70, 250, PROT_READ), 3);
    start_capture(&log, log_descriptor());
    STATUS(ucs_rcache_get(cache, pages + 8 * KIB, 1, 64, PROT_READ, pages, &region), UCS_ERR_EXCEEDS_LIMIT);
    end_capture(&log);
    ucs_rcache_destroy(cache);
    EQUAL(live, 0);
}

CASE(a_registration_ends_with_its_mapping, .bare = true)
{
    ucs_rcache_t *cache = new_cache(UCM_EVENT_VM_UNMAPPED, ULONG_MAX);
    char *pages = map(NULL);
    EQUAL(use(cache, pages, KIB, PROT_READ), 1);
    CHECK(!munmap(pages, MIB));
    EQUAL(use(cache, map(pages), KIB, PROT_READ), 2);
    ucs_rcache_destroy(cache);
    EQUAL(live, 0);
}

CASE(an_invalidated_region_lasts_until_its_last_put, .bare = true)
{
    ucs_rcache_t *cache = new_cache(0, ULONG_MAX);
    ucs_rcache_region_t *region;
    char *pages = map(NULL);
    int live_then = -1;
    OK(ucs_rcache_get(cache, pages, KIB, 64, PROT_READ, NULL, &region));
    ucs_rcache_region_hold(cache, region);
    EQUAL(region->refcount, 3);
    ucs_rcache_region_invalidate(cache, region, note_live, &live_then);
    EQUAL(use(cache, pages, KIB, PROT_READ), 2);
    ucs_rcache_region_put(cache, region);
    CHECK(live == 2 && live_then == -1);
    ucs_rcache_region_put(cache, region);
    CHECK(live == 1 && live_then == 1);
    ucs_rcache_destroy(cache);
}

CASE(the_oldest_region_makes_room, .bare = true)
{
    ucs_rcache_t *cache = new_cache(0, 2);
    char *pages = map(NULL);
    for (int i = 0; i < 3; i++)
        use(cache, pages + i * 8 * KIB, 1, PROT_READ);
    CHECK(live == 2 && use(cache, pages + 8 * KIB, 1, PROT_READ) == 2);
    EQUAL(use(cache, pages, 1, PROT_READ), 4);
    ucs_rcache_destroy(cache);
}

CASE(a_caches_settings_become_its_parameters, .bare = true)
{
    ucs_config_global_list_entry_t entry = {.prefix = "", .table = ucs_config_rcache_table};
    ucs_rcache_config_t config;
    ucs_rcache_params_t params;
    setenv("MINE_RCACHE_MAX_SIZE", "2M", 1);
    OK(ucs_config_parser_fill_opts(&config, &entry, "MINE_", 0));
    ucs_rcache_set_params(&params, &config);
    CHECK(params.max_size == 2 * MIB && params.max_regions == ULONG_MAX);
    CHECK(params.ucm_event_priority == 1000 && params.flags == UCS_RCACHE_FLAG_PURGE_ON_FORK);
}

CASE(a_set_has_a_pool_for_each_size, .bare = true)
{
    ucs_mpool_ops_t ops = {.chunk_alloc = ucs_mpool_chunk_mmap, .chunk_release = ucs_mpool_chunk_munmap};
    ucs_mpool_set_t set;
    void *objects[2];
    OK(ucs_mpool_set_init(&set, (size_t[]){1024, 64, 8192}, 3, 5000, 8, 100, 0, 8, 2, 2, &ops, "sizes"));
    EQUAL(set.bitmap, UCS_BIT(31) | 1024 | 64);
    CHECK(set.map[0] == set.map[20] && set.map[21] == set.map[24] && set.map[25] == set.map[31]);
    EQUAL(set.map[20]->data->elem_size - set.map[21]->data->elem_size, 5000 - 1024);
    EQUAL(set.map[24]->data->elem_size - set.map[25]->data->elem_size, 1024 - 64);
    SAME_TEXT(ucs_mpool_set_name(&set), "sizes");
    memset(ucs_mpool_set_priv(&set), 0xff, 8);
    ucs_mpool_grow(set.map[0], 2);
    for (int i = 0; i < 2; i++) {
        CHECK(set.map[0]->freelist && !ucs_mpool_is_empty(set.map[0]));
        objects[i] = memset(ucs_mpool_get(set.map[0]), i, 5100);
    }
    CHECK(ucs_mpool_is_empty(set.map[0]) && !ucs_mpool_get(set.map[0]));
    ucs_mpool_put(objects[0]), ucs_mpool_put(objects[1]);
    ucs_mpool_set_cleanup(&set, 1);
}

CASE(a_device_is_numbered_by_its_bus_id_and_named, .bare = true)
{
    ucs_sys_bus_id_t id = {0xabcd, 0xef, 1, 2}, found;
    ucs_sys_dev_distance_t near = {3e-7, 5e9}, wide = {3e-7, 6e9};
    ucs_sys_device_t device, same;
    char text[32];
    OK(ucs_topo_find_device_by_bus_id(&id, &device));
    OK(ucs_topo_find_device_by_bdf_name("abcd:ef:01.2", &same));
    OK(ucs_topo_get_device_bus_id(same, &found));
    CHECK(same == device && ucs_topo_get_bus_id_bit_repr(&found) == 0xabcdef0102);
    SAME_TEXT(ucs_topo_sys_device_get_name(device), ucs_topo_sys_device_bdf_name(device, text, sizeof text));
    OK(ucs_topo_sys_device_set_name(device, "strong", 20));
    OK(ucs_topo_sys_device_set_name(device, "weak", 10));
    SAME_TEXT(ucs_topo_sys_device_get_name(device), "strong");
    EQUAL(ucs_topo_sys_device_get_numa_node(device), UCS_NUMA_NODE_UNDEFINED);
    OK(ucs_topo_sys_device_set_numa_node(device, 0));
    EQUAL(ucs_topo_sys_device_get_numa_node(device), 0);
    SAME_TEXT(ucs_topo_distance_str(&near, text, sizeof text), "300ns 4768.37MB/s");
    CHECK(ucs_topo_distance_cmp(&ucs_topo_default_distance, &wide) < 0);
    CHECK(ucs_topo_distance_cmp(&wide, &near) < 0 && ucs_topo_distance_cmp(&ucs_topo_max_distance, &near) > 0);
}

CASE(this_cpu_is_on_a_node, .bare = true)
{
    ucs_numa_node_t node = ucs_numa_node_of_cpu(sched_getcpu());
    CHECK(node >= 0 && (unsigned)node < ucs_numa_num_configured_nodes());
    CHECK(ucs_numa_distance(node, node) == 10 && ucs_numa_num_configured_cpus() > 0);
    EQUAL(ucs_numa_node_of_device("/no/such/device"), UCS_NUMA_NODE_UNDEFINED);
}
