/* What only the GPU transports of UCT have. */
#include "../../conformance/uct/pair.h"

#define SIZE 100000
#define EVERY_FIELD 0x3f

UCT_CASE(a_query_finds_the_allocation)
{
    open_domain();
    ucs_memory_type_t device_type = gpu_is_cuda() ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_ROCM;
    uct_md_mem_attr_t attr = {.field_mask = EVERY_FIELD};
    for (kind_t kind = DEVICE; kind <= MANAGED; kind++) {
        uint8_t *start = gpu_allocate(kind, 1, SIZE);
        OK(uct_md_mem_query(md, start + 5, 10, &attr));
        EQUAL(attr.mem_type, device_type + (kind == MANAGED));
        CHECK(attr.base_address == start && attr.alloc_length >= SIZE);
        CHECK(attr.dmabuf_fd == UCT_DMABUF_FD_INVALID);
        gpu_free(kind, 1, start, SIZE);
    }
    STATUS(uct_md_mem_query(md, &attr, 8, &attr), gpu_is_cuda() ? UCS_ERR_INVALID_ADDR : UCS_OK);
    OK(uct_md_mem_query(md, NULL, 0, &attr));
    EQUAL(attr.mem_type, UCS_MEMORY_TYPE_HOST);
    close_all();
}

PAIR_CASE(a_copy_needs_no_key_and_takes_any_two_kinds)
{
    for (int pair = 0; pair < 16; pair++) {
        note("%s to %s", kind_names[pair / 4], kind_names[pair % 4]);
        place_buffers(pair / 4, 0);
        uint8_t *source = filled(SIZE, pair), *back = blank(SIZE);
        place_buffers(pair % 4, 1);
        uint8_t *sink = blank(SIZE);
        OK(uct_ep_put_short(a->ep, source, SIZE, (uintptr_t)sink, UCT_INVALID_RKEY));
        OK(uct_ep_get_short(a->ep, back, SIZE, (uintptr_t)sink, UCT_INVALID_RKEY));
        verify(back, SIZE, pair);
        discard(source);
        discard(back);
        discard(sink);
    }
}

UCT_CASE(another_process_is_mapped_until_it_dies)
{
    peer_t target = fork_peer(SIZE, serve_forever);
    open_domain();
    uct_iov_t in, out;
    uct_rkey_bundle_t key = access_peer(&target, SIZE, &in, &out);

    uint64_t word;
    uct_iov_t on_host = {&word, 8, .count = 1};
    uct_mem_h memh;
    STATUS(RUN(get_entry(a->ep, &in, target.address + 1, key.rkey, DONE)), UCS_ERR_INVALID_ADDR);
    STATUS(RUN(get_entry(a->ep, &on_host, target.address, key.rkey, DONE)), UCS_ERR_INVALID_PARAM);
    STATUS(uct_md_mem_reg(md, &word, 8, UCT_MD_MEM_ACCESS_ALL, &memh), UCS_ERR_INVALID_ADDR);
    kill_peer(&target);
    STATUS(RUN(get_entry(a->ep, &in, target.address, key.rkey, DONE)), UCS_ERR_CONNECTION_RESET);
    UNTIL(a->errors);
    OK(uct_rkey_release(component, &key));
    discard(in.buffer);
    discard(out.buffer);
    close_all();
}
