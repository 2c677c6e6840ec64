/* The calls of uct_v2.h. Upstream does not install that header, so a client declares them. */
#include "pair.h"

typedef struct {
    uint64_t field_mask;
    const void *device, *iface;
    char *reason;
    size_t reason_size;
    enum { SAME_DEVICE, ANYWHERE } scope;
    size_t device_size, iface_size;
} reach_t;

typedef struct {
    uint64_t field_mask;
    const void *device, *iface, *ep;
} connected_t;

typedef struct {
    uint64_t field_mask;
    enum { AM_SHORT, PUT_ZCOPY = 5 } operation;
    ucs_memory_type_t memory_types[2];
    ucs_sys_device_t devices[2];
    double before_send, after_send, on_receive;
    uct_ppn_bandwidth_t bandwidth, path_bandwidth;
    ucs_linear_func_t latency;
    size_t endpoints;
    uint64_t flags;
} estimate_t;

typedef struct {
    uint64_t field_mask, flags;
    int dmabuf;
    size_t dmabuf_offset;
    ucs_memory_type_t memory_type;
} registration_t;

typedef struct {
    uint64_t field_mask;
    unsigned flags;
    uct_mem_h memh;
    uct_completion_t *completion;
} deregistration_t;

/* Parameters of which no field is set. */
static const uint64_t none[2];

int uct_iface_is_reachable_v2(uct_iface_h, const reach_t *);
int uct_ep_is_connected(uct_ep_h, const connected_t *);
ucs_status_t uct_iface_estimate_perf(uct_iface_h, estimate_t *);
ucs_status_t uct_md_mem_reg_v2(uct_md_h, void *, size_t, const registration_t *, uct_mem_h *);
ucs_status_t uct_md_mem_dereg_v2(uct_md_h, const deregistration_t *);
ucs_status_t uct_rkey_unpack_v2(uct_component_h, const void *, const void *, uct_rkey_bundle_t *);
ucs_status_t uct_rkey_compare(uct_component_h, uct_rkey_t, uct_rkey_t, const void *, int *);

PAIR_CASE(a_peer_is_reachable_or_there_is_a_reason)
{
    char reason[200] = "?";
    reach_t params = {0x7f, b->device, b->address, reason, sizeof reason, SAME_DEVICE,
                      b->attr.device_addr_len, b->attr.iface_addr_len};
    CHECK(uct_iface_is_reachable_v2(a->iface, &params) && !reason[0]);
    if (options.upstream)
        return;
    params.iface_size--;
    CHECK(!uct_iface_is_reachable_v2(a->iface, &params) && strstr(reason, "not the address"));
    params.iface_size++;
    ((uint8_t *)b->device)[1] ^= 1;
    CHECK(!uct_iface_is_reachable_v2(a->iface, &params));
    CHECK(strstr(reason, HAS(INTER_NODE) ? "another device" : "another host"));
    params.scope = ANYWHERE;
    params.reason_size = 4;
    EQUAL(uct_iface_is_reachable_v2(a->iface, &params), HAS(INTER_NODE));
    EQUAL(strlen(reason), HAS(INTER_NODE) ? 0 : 3);
}

PAIR_CASE(an_endpoint_is_connected_to_its_peer_only)
{
    side_t *third = open_side((uct_iface_params_t){0});
    CHECK(uct_ep_is_connected(a->ep, &(connected_t){3, b->device, b->address, NULL}));
    /* Upstream's cma knows only the peer's process. */
    if (!options.upstream || !IS("cma"))
        CHECK(!uct_ep_is_connected(a->ep, &(connected_t){3, third->device, third->address, NULL}));
    if (HAS(CONNECT_TO_EP) && !options.upstream) {
        uint8_t *address = blank(b->attr.ep_addr_len);
        OK(uct_ep_get_address(b->ep, (void *)address));
        CHECK(uct_ep_is_connected(a->ep, &(connected_t){5, b->device, NULL, address}));
        CHECK(!uct_ep_is_connected(b->ep, &(connected_t){5, b->device, NULL, address}));
        discard(address);
    }
    close_side(third);
}

PAIR_CASE(an_estimate_has_what_was_asked_for)
{
    const uint64_t operation = 1, overheads = 7 << 5, bandwidths = 3 << 8, latency = 1 << 10;
    estimate_t copied = {.field_mask = operation | overheads | bandwidths, .latency.c = -1};
    estimate_t direct = {.field_mask = bandwidths | latency | operation, .operation = PUT_ZCOPY};
    OK(uct_iface_estimate_perf(a->iface, &copied));
    OK(uct_iface_estimate_perf(a->iface, &direct));
    CHECK(copied.latency.c == -1 && copied.before_send > 0 && copied.before_send < 1e-3);
    CHECK(copied.bandwidth.shared + copied.bandwidth.dedicated > 1e6);
    CHECK(direct.path_bandwidth.shared + direct.path_bandwidth.dedicated > 1e6);
    if (!options.upstream) {
        CHECK(direct.latency.c == a->attr.latency.c);
        CHECK(direct.bandwidth.shared == a->attr.bandwidth.shared);
        CHECK(copied.bandwidth.shared <= direct.bandwidth.shared);
    }
}

PAIR_CASE(keys_are_equal_if_they_are_of_one_handle, .beyond_upstream = "compares few kinds")
{
    region_t first = open_region(8, UCT_MD_MEM_ACCESS_ALL);
    region_t second = open_region(8, UCT_MD_MEM_ACCESS_ALL);
    uct_rkey_bundle_t again = key_of(first.memory.memh);
    int order, reverse;
    OK(uct_rkey_compare(component, first.key.rkey, again.rkey, none, &order));
    EQUAL(order, 0);
    OK(uct_rkey_compare(component, first.key.rkey, second.key.rkey, none, &order));
    OK(uct_rkey_compare(component, second.key.rkey, again.rkey, none, &reverse));
    CHECK(order && reverse == -order);
    STATUS(uct_rkey_compare(component, again.rkey, again.rkey, &(uint64_t){1}, &order),
           UCS_ERR_INVALID_PARAM);
    OK(uct_rkey_release(component, &again));
    close_region(&first);
    close_region(&second);
}

PAIR_CASE(memory_is_registered_and_its_key_unpacked)
{
    if (!(md_attr.cap.flags & UCT_MD_FLAG_REG) || !(HAS(PUT_ZCOPY) || HAS(PUT_SHORT)))
        return;
    uint8_t *bytes = blank(100), *packed = blank_on_host(md_attr.rkey_packed_size);
    uct_iov_t iov = {filled(100, 1), 100, .count = 1};
    registration_t params = {9, UCT_MD_MEM_ACCESS_ALL, .memory_type = buffer_type()};
    deregistration_t end = {.field_mask = 1};
    uct_rkey_bundle_t key;
    OK(uct_md_mem_reg_v2(md, bytes, 100, &params, &end.memh));
    OK(uct_md_mkey_pack(md, end.memh, packed));
    OK(uct_rkey_unpack_v2(component, packed, none, &key));
    OK(RUN(put_entry(a->ep, &iov, (uintptr_t)bytes, key.rkey, DONE)));
    flush_ep(a->ep);
    verify(bytes, 100, 1);
    OK(uct_rkey_release(component, &key));
    OK(uct_md_mem_dereg_v2(md, &end));
    discard(bytes);
    discard(packed);
    discard(iov.buffer);
}
