/* Domains, memory, settings, workers, and what interfaces say of themselves. */
#include "pair.h"

PAIR_CASE(what_is_not_announced_is_unsupported, .beyond_upstream = "aborts or crashes")
{
    region_t region = open_region(8, UCT_MD_MEM_ACCESS_ALL);
    const uint64_t at = region.address;
    const uct_rkey_t key = region.key.rkey;
    uint64_t word = 0;
    uct_iov_t iov = {&word, 8, .count = 1};
    uint8_t *address = blank(a->attr.ep_addr_len);
    int descriptor;
    void *pointer;
#define WORKS_IF(announced, call) EQUAL(WITH_ROOM(call) != UCS_ERR_UNSUPPORTED, !!(announced))
    WORKS_IF(HAS(PUT_SHORT), uct_ep_put_short(a->ep, &word, 8, at, key));
    WORKS_IF(HAS(PUT_BCOPY), uct_ep_put_bcopy(a->ep, pack_entry, &iov, at, key));
    WORKS_IF(HAS(PUT_ZCOPY), uct_ep_put_zcopy(a->ep, &iov, 1, at, key, NULL));
    WORKS_IF(HAS(GET_ZCOPY), uct_ep_get_zcopy(a->ep, &iov, 1, at, key, NULL));
    WORKS_IF(HAS(GET_SHORT), uct_ep_get_short(a->ep, &word, 8, at, key));
    WORKS_IF(HAS(GET_BCOPY), uct_ep_get_bcopy(a->ep, unpack_entry, &iov, 8, at, key, NULL));
    /* The id is bad, so that nothing is sent. */
    WORKS_IF(HAS(AM_SHORT), uct_ep_am_short(a->ep, 99, 0, NULL, 0));
    WORKS_IF(HAS(AM_BCOPY), uct_ep_am_bcopy(a->ep, 99, pack_entry, &iov, 0));
    WORKS_IF(HAS(AM_ZCOPY), uct_ep_am_zcopy(a->ep, 99, NULL, 0, &iov, 1, 0, NULL));
    for (uct_atomic_op_t op = 0; op <= UCT_ATOMIC_OP_LAST; op++)
        WORKS_IF(a->attr.cap.atomic64.op_flags & UCS_BIT(op),
                 uct_ep_atomic64_post(a->ep, op, 1, at, key));
    WORKS_IF(HAS(TAG_EAGER_SHORT), uct_ep_tag_eager_short(a->ep, 1, &word, 8));
    WORKS_IF(HAS(TAG_EAGER_BCOPY), uct_ep_tag_eager_bcopy(a->ep, 1, 0, pack_entry, &iov, 0));
    WORKS_IF(HAS(TAG_RNDV_ZCOPY),
             UCS_PTR_STATUS(uct_ep_tag_rndv_zcopy(a->ep, 1, NULL, 0, &iov, 1, 0, NULL)));
    WORKS_IF(HAS(CONNECT_TO_EP), uct_ep_get_address(a->ep, (void *)address));
    WORKS_IF(HAS(CONNECT_TO_SOCKADDR), uct_ep_disconnect(a->ep, 0));
    WORKS_IF(a->attr.cap.event_flags, uct_iface_event_fd_get(a->iface, &descriptor));
    WORKS_IF(md_attr.cap.flags & UCT_MD_FLAG_RKEY_PTR,
             uct_rkey_ptr(component, &region.key, at, &pointer));
    CHECK(a->attr.latency.c > 0 && a->attr.bandwidth.shared > 0);
    flush_ep(a->ep);
    discard(address);
    close_region(&region);
}

UCT_CASE(the_domain_lists_its_devices)
{
    open_domain();
    CHECK(!strcmp(uct_device_type_names[resource.dev_type],
                  IS("tcp") || IS_RDMA ? "network" : loopback() ? "loopback" : "intra-node"));
    if (IS_RDMA)
        CHECK(!strcmp(md_attr.component_name, "ib") && strstr(resource.dev_name, ":1"));
    else
        CHECK(!strcmp(resource.dev_name, IS("tcp") ? "lo" : "memory"));

    uct_iface_config_t *config;
    char value[8];
    STATUS(uct_md_iface_config_read(md, "none", NULL, NULL, &config), UCS_ERR_NO_DEVICE);
    OK(uct_md_iface_config_read(md, options.transport, NULL, NULL, &config));
    STATUS(uct_config_get(config, "NONSENSE", value, sizeof value), UCS_ERR_NO_ELEM);
    STATUS(uct_config_modify(config, "NONSENSE", "1"), UCS_ERR_NO_ELEM);
    if (IS("tcp") && !options.upstream) {
        OK(uct_config_modify(config, "NODELAY", "n"));
        STATUS(uct_config_modify(config, "NODELAY", "perhaps"), UCS_ERR_INVALID_PARAM);
        OK(uct_config_get(config, "NODELAY", value, sizeof value));
        CHECK(!strcmp(value, "n"));
    }
    uct_config_release(config);
    close_all();
}

UCT_CASE(memory_is_allocated_by_the_first_method_that_works)
{
    const size_t size = 3 * MIB + 1;
    open_domain();
    uct_mem_alloc_params_t params = {
        .field_mask = UCT_MEM_ALLOC_PARAM_FIELD_FLAGS | UCT_MEM_ALLOC_PARAM_FIELD_MDS |
                      UCT_MEM_ALLOC_PARAM_FIELD_MEM_TYPE | UCT_MEM_ALLOC_PARAM_FIELD_NAME,
        .flags = UCT_MD_MEM_ACCESS_ALL,
        .mds = {&md, 1},
        .mem_type = UCS_MEMORY_TYPE_HOST,
        .name = "test",
    };
    uct_allocated_memory_t memory, again;
    for (uct_alloc_method_t method = 0; method < UCT_ALLOC_METHOD_LAST; method++) {
        note("%s", uct_alloc_method_names[method]);
        OK(uct_mem_alloc(size, (uct_alloc_method_t[]){method, UCT_ALLOC_METHOD_HEAP}, 2, &params,
                         &memory));
        CHECK(memory.length >= size &&
              (memory.method == method || memory.method == UCT_ALLOC_METHOD_HEAP));
        if (method == UCT_ALLOC_METHOD_MD)
            EQUAL(memory.method == method, (md_attr.cap.flags & UCT_MD_FLAG_ALLOC) != 0);
        ((volatile uint8_t *)memory.address)[memory.length - 1] = 1;
        OK(uct_mem_free(&memory));
    }
    const uct_alloc_method_t pages = UCT_ALLOC_METHOD_MMAP;
    STATUS(uct_mem_alloc(0, &pages, 1, &params, &memory), UCS_ERR_INVALID_PARAM);
    OK(uct_mem_alloc(size, &pages, 1, &params, &memory));
    params.field_mask |= UCT_MEM_ALLOC_PARAM_FIELD_ADDRESS;
    params.flags |= UCT_MD_MEM_FLAG_FIXED;
    params.address = memory.address;
    if (!options.upstream)
        STATUS(uct_mem_alloc(size, &pages, 1, &params, &again), UCS_ERR_NO_MEMORY);
    OK(uct_mem_free(&memory));
    OK(uct_mem_alloc(size, &pages, 1, &params, &again));
    CHECK(again.address == params.address);
    OK(uct_mem_free(&again));
    close_all();
}

PAIR_CASE(damaged_addresses_and_keys_are_refused, .beyond_upstream = "trusts them")
{
    uct_ep_params_t params = {
        .field_mask = UCT_EP_PARAM_FIELD_IFACE | UCT_EP_PARAM_FIELD_DEV_ADDR |
                      UCT_EP_PARAM_FIELD_IFACE_ADDR,
        .iface = a->iface,
        .dev_addr = b->device,
        .iface_addr = b->address,
    };
    uct_ep_h ep;
    for (size_t i = 0; i < b->attr.iface_addr_len; i += 7) {
        ((uint8_t *)b->address)[i] ^= 4;
        CHECK(!uct_iface_is_reachable(a->iface, b->device, b->address));
        STATUS(uct_ep_create(&params, &ep), UCS_ERR_INVALID_ADDR);
        ((uint8_t *)b->address)[i] ^= 4;
    }
    CHECK(uct_iface_is_reachable(a->iface, b->device, NULL));
    ((uint8_t *)b->device)[1] ^= 1;
    EQUAL(uct_iface_is_reachable(a->iface, b->device, NULL), HAS(INTER_NODE));

    region_t region = open_region(8, UCT_MD_MEM_ACCESS_ALL);
    uint8_t *packed = blank(md_attr.rkey_packed_size);
    uct_rkey_bundle_t key;
    STATUS(uct_rkey_unpack(component, packed, &key), UCS_ERR_INVALID_PARAM);
    OK(uct_md_mem_advise(md, region.memory.memh, region.bytes, 8, UCT_MADV_WILLNEED));
    STATUS(uct_md_mem_advise(md, region.memory.memh, region.bytes - 1, 8, UCT_MADV_WILLNEED),
           UCS_ERR_INVALID_PARAM);
    discard(packed);
    close_region(&region);
}

static unsigned count_run(void *runs)
{
    return ++*(unsigned *)runs;
}

PAIR_CASE(a_worker_runs_the_functions_that_it_is_given)
{
    unsigned always = 0, once = 0;
    uct_worker_cb_id_t id = UCS_CALLBACKQ_ID_NULL, single = UCS_CALLBACKQ_ID_NULL;
    uct_worker_progress_register_safe(a->worker, count_run, &always, 0, &id);
    uct_worker_progress_register_safe(a->worker, count_run, &always, 0, &id);
    uct_worker_progress_register_safe(a->worker, count_run, &once, UCS_CALLBACKQ_FLAG_ONESHOT,
                                      &single);
    UNTIL(always && once);
    always = 0;
    CHECK(uct_worker_progress(a->worker) > 0);
    uct_worker_progress_unregister_safe(a->worker, &id);
    turn();
    CHECK(id == UCS_CALLBACKQ_ID_NULL && always == 1 && once == 1);
}
