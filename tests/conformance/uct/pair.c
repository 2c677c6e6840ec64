/* Opening a pair of interfaces, and waiting for them. */
#include "../harness/internal.h"
#include "pair.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define NUMBERED_SIZE 1000

uct_component_h component;
uct_md_h md;
uct_md_attr_t md_attr;
uct_tl_resource_desc_t resource;
side_t *a, *b;
uct_completion_t completion;
unsigned completion_calls;

static ucs_async_context_t *async;
static size_t descriptors;

void *blank_on_host(size_t size)
{
#ifdef PLACEMENT_H
    place_buffers(HOST, 0);
    void *buffer = blank(size);
    place_buffers(kind_of_rank(0), 0);
    return buffer;
#else
    return blank(size);
#endif
}

/* Leaves the domain open if it has the transport. */
static bool try_domain(const char *name)
{
    uct_md_config_t *config;
    uct_tl_resource_desc_t *resources;
    unsigned count;
    descriptors = open_descriptors();
    OK(uct_md_config_read(component, NULL, NULL, &config));
    OK(uct_md_open(component, name, config, &md));
    uct_config_release(config);
    OK(uct_md_query_tl_resources(md, &resources, &count));
    bool found = false;
    for (unsigned i = 0; i < count && !found; i++) {
        resource = resources[i];
        found = IS(resource.tl_name) && (!IS("tcp") || !strcmp(resource.dev_name, "lo"));
    }
    uct_release_tl_resource_list(resources);
    if (!found)
        uct_md_close(md);
    return found;
}

static bool try_component(void)
{
    uct_component_attr_t attr = {.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME |
                                               UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT};
    OK(uct_component_query(component, &attr));
    /* The names of a transport and its component start alike, and this opens nothing else. */
    if (strncmp(attr.name, IS_RDMA ? "ib" : options.transport, 6))
        return false;
    attr.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES;
    attr.md_resources = blank_on_host(attr.md_resource_count * sizeof *attr.md_resources);
    OK(uct_component_query(component, &attr));
    bool found = false;
    for (unsigned i = 0; i < attr.md_resource_count && !found; i++)
        found = try_domain(attr.md_resources[i].md_name);
    discard((void *)attr.md_resources);
    return found;
}

void open_domain(void)
{
    uct_component_h *components;
    unsigned count;
    OK(uct_query_components(&components, &count));
    bool found = false;
    for (unsigned i = 0; i < count && !found; i++) {
        component = components[i];
        found = try_component();
    }
    uct_release_component_list(components);
    CHECK(found);
    OK(uct_md_query(md, &md_attr));
    OK(ucs_async_context_create(UCS_ASYNC_MODE_THREAD_SPINLOCK, &async));
}

static ucs_status_t record_failure(void *argument, uct_ep_h ep UNUSED, ucs_status_t status)
{
    side_t *side = argument;
    side->errors++;
    side->error = status;
    return UCS_OK;
}

side_t *open_side(uct_iface_params_t params)
{
    side_t *side = calloc(1, sizeof *side);
    params.field_mask |= UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE |
                         UCT_IFACE_PARAM_FIELD_ERR_HANDLER | UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG;
    params.open_mode = UCT_IFACE_OPEN_MODE_DEVICE;
    params.mode.device.tl_name = options.transport;
    params.mode.device.dev_name = resource.dev_name;
    params.err_handler = record_failure;
    params.err_handler_arg = side;

    uct_iface_config_t *config;
    bool is_shared = options.locked || current_case->threads;
    OK(uct_worker_create(async, is_shared ? UCS_THREAD_MODE_MULTI : UCS_THREAD_MODE_SINGLE,
                         &side->worker));
    OK(uct_md_iface_config_read(md, options.transport, NULL, NULL, &config));
    OK(uct_iface_open(md, side->worker, &params, config, &side->iface));
    uct_config_release(config);
    OK(uct_iface_query(side->iface, &side->attr));
    side->device = blank_on_host(side->attr.device_addr_len);
    side->address = blank_on_host(side->attr.iface_addr_len);
    OK(uct_iface_get_device_address(side->iface, side->device));
    OK(uct_iface_get_address(side->iface, side->address));
    uct_iface_progress_enable(side->iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
    return side;
}

uct_ep_h connect_side(side_t *from, const void *device, const void *address)
{
    uct_ep_params_t params = {
        .field_mask = UCT_EP_PARAM_FIELD_IFACE | UCT_EP_PARAM_FIELD_DEV_ADDR |
                      UCT_EP_PARAM_FIELD_IFACE_ADDR,
        .iface = from->iface,
        .dev_addr = device,
        .iface_addr = address,
    };
    uct_ep_h ep;
    CHECK(uct_iface_is_reachable(from->iface, device, address));
    OK(uct_ep_create(&params, &ep));
    return ep;
}

void open_pair_with(uct_iface_params_t params)
{
    open_domain();
    a = open_side(params);
    b = REACHES_ONLY_ITSELF ? a : open_side(params);
    a->ep = connect_side(a, b->device, b->address);
    if (b != a)
        b->ep = connect_side(b, a->device, a->address);
}

void open_pair(void)
{
    open_pair_with((uct_iface_params_t){0});
}

void close_side(side_t *side)
{
    if (side->ep)
        uct_ep_destroy(side->ep);
    if (side->iface)
        uct_iface_close(side->iface);
    uct_worker_destroy(side->worker);
    discard(side->device);
    discard(side->address);
    free(side);
}

void close_all(void)
{
    /* A close waits for the acknowledgements of datagrams, which only the other side can send. */
    for (double end = now() + 0.05; a && (IS("ud_verbs") || IS("srd")) && now() < end;)
        turn();
    if (b && b != a)
        close_side(b);
    if (a)
        close_side(a);
    uct_md_close(md);
    ucs_async_context_destroy(async);
    /* A GPU's driver keeps its own. */
    if (!options.upstream && md_attr.cap.access_mem_types == UCS_BIT(UCS_MEMORY_TYPE_HOST))
        EQUAL(open_descriptors(), descriptors);
    printf("verified %" PRIu64 " bytes\n", verified_bytes());
}

void with_pair(void (*body)(void))
{
    open_pair();
    body();
    close_all();
}

void turn(void)
{
    pace(uct_worker_progress(a->worker) + (b ? uct_worker_progress(b->worker) : 0));
}

static void count_call(uct_completion_t *self)
{
    CHECK(self == &completion && self->count == 0);
    completion_calls++;
}

uct_completion_t *fresh_completion(void)
{
    completion = (uct_completion_t){count_call, 1, UCS_OK};
    completion_calls = 0;
    return &completion;
}

ucs_status_t ended(ucs_status_t status)
{
    while (status == UCS_INPROGRESS && !completion_calls)
        turn();
    check_equal(completion_calls, status == UCS_INPROGRESS, "the number of completion calls");
    return status == UCS_INPROGRESS ? completion.status : status;
}

void flush_ep(uct_ep_h ep)
{
    OK(RUN(uct_ep_flush(ep, UCT_FLUSH_FLAG_LOCAL, DONE)));
}

ucs_status_t put_entry(uct_ep_h ep, const uct_iov_t *iov, uint64_t to, uct_rkey_t key,
                       uct_completion_t *done)
{
    return HAS(PUT_ZCOPY) ? uct_ep_put_zcopy(ep, iov, 1, to, key, done)
                          : uct_ep_put_short(ep, iov->buffer, iov->length, to, key);
}

ucs_status_t get_entry(uct_ep_h ep, const uct_iov_t *iov, uint64_t from, uct_rkey_t key,
                       uct_completion_t *done)
{
    return HAS(GET_ZCOPY) ? uct_ep_get_zcopy(ep, iov, 1, from, key, done)
                          : uct_ep_get_short(ep, iov->buffer, iov->length, from, key);
}

uct_rkey_bundle_t key_of(uct_mem_h memh)
{
    uct_rkey_bundle_t key;
    uint8_t *packed = blank_on_host(md_attr.rkey_packed_size);
    OK(uct_md_mkey_pack(md, memh, packed));
    OK(uct_rkey_unpack(component, packed, &key));
    discard(packed);
    return key;
}

region_t open_region(size_t size, unsigned access)
{
    region_t region = {.key.rkey = UCT_INVALID_RKEY};
    uct_allocated_memory_t *memory = &region.memory;
    if (buffer_type() == UCS_MEMORY_TYPE_HOST) {
        OK(uct_iface_mem_alloc(b->iface, size, access, "region", memory));
    } else {
        *memory = (uct_allocated_memory_t){.address = allocate_buffer(size), .length = size};
        OK(uct_md_mem_reg(md, memory->address, size, access, &memory->memh));
    }
    CHECK(memory->length >= size);
    region.bytes = memset(memory->address, BLANK, memory->length);
    region.address = (uintptr_t)region.bytes;
    if (md_attr.cap.flags & (UCT_MD_FLAG_ALLOC | UCT_MD_FLAG_REG))
        region.key = key_of(memory->memh);
    return region;
}

void close_region(region_t *region)
{
    if (region->key.rkey != UCT_INVALID_RKEY)
        OK(uct_rkey_release(component, &region->key));
    if (buffer_type() != UCS_MEMORY_TYPE_HOST) {
        OK(uct_md_mem_dereg(md, region->memory.memh));
        free(region->bytes);
    } else if (region->bytes) {
        uct_iface_mem_free(&region->memory);
    }
}

peer_t fork_peer(size_t size, void (*body)(void))
{
    int ends[2];
    CHECK(!pipe(ends));
    peer_t peer = {.pid = fork()};
    if (peer.pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (!md || IS_RDMA)
            open_domain();
        a = b = open_side((uct_iface_params_t){0});
        region_t region = open_region(size, UCT_MD_MEM_ACCESS_ALL);
        fill(region.bytes, size, 1);
        peer = (peer_t){getpid(), .address = region.address};
        OK(uct_iface_get_device_address(a->iface, (void *)peer.device));
        OK(uct_iface_get_address(a->iface, (void *)peer.iface));
        OK(uct_md_mkey_pack(md, region.memory.memh, peer.key));
        EQUAL(write(ends[1], &peer, sizeof peer), sizeof peer);
        body();
        _exit(0);
    }
    close(ends[1]);
    EQUAL(read(ends[0], &peer, sizeof peer), sizeof peer);
    close(ends[0]);
    return peer;
}

void serve_forever(void)
{
    for (;;)
        turn();
}

void kill_peer(const peer_t *peer)
{
    CHECK(!kill(peer->pid, SIGKILL) && waitpid(peer->pid, NULL, 0) == peer->pid);
    /* The library looks for dead peers at most every 100 microseconds. */
    usleep(20000);
}

void cut(uct_iov_t *iov, size_t count, uint8_t *buffer, size_t size)
{
    for (size_t i = 0; i < count; i++) {
        size_t length = i + 1 < count ? size / (2 + i) : size;
        iov[i] = (uct_iov_t){.buffer = buffer, .length = length, .count = 1};
        buffer += length;
        size -= length;
    }
}

size_t pack_entry(void *destination, void *entry)
{
    const uct_iov_t *source = entry;
    memcpy(destination, source->buffer, source->length);
    return source->length;
}

void unpack_entry(void *entry, const void *data, size_t size)
{
    const uct_iov_t *destination = entry;
    EQUAL(size, destination->length);
    memcpy(destination->buffer, data, size);
}

static ucs_status_t take_number(void *arrived, void *data, size_t size, unsigned flags UNUSED)
{
    EQUAL(size, NUMBERED_SIZE);
    verify(data, size, (*(uint64_t *)arrived)++);
    return UCS_OK;
}

void expect_numbers(uint64_t *arrived)
{
    OK(uct_iface_set_am_handler(b->iface, ID, take_number, arrived, 0));
}

static size_t pack_number(void *destination, void *number)
{
    fill(destination, NUMBERED_SIZE, *(uint64_t *)number);
    return NUMBERED_SIZE;
}

ucs_status_t send_number(uct_ep_h ep, uint64_t number)
{
    ssize_t sent = uct_ep_am_bcopy(ep, ID, pack_number, &number, 0);
    return sent == NUMBERED_SIZE ? UCS_OK : (ucs_status_t)sent;
}

void pass_first_number(uint64_t *arrived)
{
    expect_numbers(arrived);
    OK(WITH_ROOM(send_number(a->ep, 0)));
    UNTIL(*arrived == 1);
}

uct_rkey_bundle_t access_peer(const peer_t *peer, size_t size, uct_iov_t *in, uct_iov_t *out)
{
    a = open_side((uct_iface_params_t){0});
    a->ep = connect_side(a, peer->device, peer->iface);
    uct_rkey_bundle_t key;
    OK(uct_rkey_unpack(component, peer->key, &key));
    *in = (uct_iov_t){blank(size), size, .count = 1};
    *out = (uct_iov_t){filled(size, 2), size, .count = 1};
    OK(RUN(get_entry(a->ep, in, peer->address, key.rkey, DONE)));
    verify(in->buffer, size, 1);
    OK(RUN(put_entry(a->ep, out, peer->address, key.rkey, DONE)));
    OK(RUN(get_entry(a->ep, in, peer->address, key.rkey, DONE)));
    verify(in->buffer, size, 2);
    return key;
}
