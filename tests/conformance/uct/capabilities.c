/* Whatever a domain or an interface announces works, in the way that a client would use it. */
#include "pair.h"

#define MD_HAS(flag) ((md_attr.cap.flags & UCT_MD_FLAG_##flag) != 0)

/* The caller's own buffer, as a client makes it a side of a put or a get. */
static uct_iov_t registered(uint8_t *buffer, size_t size)
{
    uct_iov_t iov = {buffer, size, .count = 1};
    if (MD_HAS(NEED_RKEY) || MD_HAS(NEED_MEMH))
        OK(uct_md_mem_reg(md, buffer, size, UCT_MD_MEM_ACCESS_ALL, &iov.memh));
    return iov;
}

static void release(uct_iov_t *iov)
{
    if (iov->memh)
        OK(uct_md_mem_dereg(md, iov->memh));
    discard(iov->buffer);
}

/* In as many entries as it may have. The key lasts only for the call, as in Open MPI. */
static void zero_copy(bool is_put, size_t size, size_t entries)
{
    uct_iov_t source = registered(filled(size, size), size), sink = registered(blank(size), size);
    uct_iov_t *near = is_put ? &source : &sink, *far = is_put ? &sink : &source, iov[entries];
    cut(iov, entries, near->buffer, size);
    for (size_t i = 0; i < entries; i++)
        iov[i].memh = near->memh;
    uct_rkey_bundle_t key = {.rkey = UCT_INVALID_RKEY};
    if (MD_HAS(NEED_RKEY))
        key = key_of(far->memh);
    ucs_status_t status = WITH_ROOM((is_put ? uct_ep_put_zcopy : uct_ep_get_zcopy)(
        a->ep, iov, entries, (uintptr_t)far->buffer, key.rkey, DONE));
    if (MD_HAS(NEED_RKEY))
        OK(uct_rkey_release(component, &key));
    OK(ended(status));
    flush_ep(a->ep);
    verify(sink.buffer, size, size);
    release(&source);
    release(&sink);
}

static size_t at_most(size_t size, size_t limit)
{
    return size < limit ? size : limit;
}

PAIR_CASE(zero_copy_works_between_the_callers_own_buffers)
{
    const typeof(a->attr.cap) *cap = &a->attr.cap;
    for (size_t size = 1000; size < 2 * MIB; size *= 35) {
        if (HAS(PUT_ZCOPY))
            zero_copy(true, at_most(size, cap->put.max_zcopy), cap->put.max_iov);
        if (HAS(GET_ZCOPY))
            zero_copy(false, at_most(size, cap->get.max_zcopy), cap->get.max_iov);
    }
}

/* The topics `access` and `messages` go up to these limits. */
PAIR_CASE(each_form_has_a_limit_and_no_other_does, .beyond_upstream = "has limits of absent forms")
{
    const typeof(a->attr.cap) *cap = &a->attr.cap;
    EQUAL(HAS(PUT_SHORT), cap->put.max_short > 0);
    EQUAL(HAS(PUT_BCOPY), cap->put.max_bcopy > 0);
    EQUAL(HAS(PUT_ZCOPY), cap->put.max_zcopy > 0);
    EQUAL(HAS(GET_SHORT), cap->get.max_short > 0);
    EQUAL(HAS(GET_BCOPY), cap->get.max_bcopy > 0);
    EQUAL(HAS(GET_ZCOPY), cap->get.max_zcopy > 0);
    EQUAL(HAS(AM_SHORT), cap->am.max_short > 0);
    EQUAL(HAS(AM_BCOPY), cap->am.max_bcopy > 0);
    EQUAL(HAS(AM_ZCOPY), cap->am.max_zcopy > 0);
    EQUAL(HAS(ATOMIC_CPU), cap->atomic64.fop_flags != 0);
    EQUAL(HAS(CONNECT_TO_EP), a->attr.ep_addr_len > 0);
    EQUAL(MD_HAS(REG), md_attr.cap.reg_mem_types != 0);
    EQUAL(MD_HAS(REG), md_attr.cap.max_reg > 0);
    EQUAL(MD_HAS(ALLOC), md_attr.cap.alloc_mem_types != 0);
    EQUAL(MD_HAS(ALLOC), md_attr.cap.max_alloc > 0);
}

/* Peers reach memory with a handle, however it has come by that. */
static void use_handle(uint8_t *bytes, size_t size, uct_mem_h memh)
{
    uct_rkey_bundle_t key = key_of(memh);
    uct_iov_t iov = {filled(size, 1), size, .count = 1};
    if (HAS(PUT_ZCOPY) || HAS(PUT_SHORT)) {
        OK(RUN(put_entry(a->ep, &iov, (uintptr_t)bytes, key.rkey, DONE)));
        flush_ep(a->ep);
        verify(bytes, size, 1);
    }
    if (MD_HAS(RKEY_PTR)) {
        void *pointer;
        OK(uct_rkey_ptr(component, &key, (uintptr_t)bytes + 1, &pointer));
        *(volatile uint8_t *)pointer = BLANK;
        EQUAL(bytes[1], BLANK);
    }
    if (MD_HAS(ADVISE))
        OK(uct_md_mem_advise(md, memh, bytes, size, UCT_MADV_WILLNEED));
    OK(uct_rkey_release(component, &key));
    discard(iov.buffer);
}

PAIR_CASE(the_domain_registers_and_allocates_as_it_says)
{
    const size_t size = 5000;
    const uint64_t type = UCS_BIT(buffer_type());
    uint8_t *own = blank(size);
    uct_mem_h memh;
    ucs_status_t status = uct_md_mem_reg(md, own, size, UCT_MD_MEM_ACCESS_ALL, &memh);
    EQUAL(status == UCS_OK, (md_attr.cap.reg_mem_types & type) != 0);
    if (status == UCS_OK) {
        use_handle(own, size, memh);
        OK(uct_md_mem_dereg(md, memh));
    }
    discard(own);

    const uct_alloc_method_t method = UCT_ALLOC_METHOD_MD;
    uct_mem_alloc_params_t params = {
        .field_mask = UCT_MEM_ALLOC_PARAM_FIELD_FLAGS | UCT_MEM_ALLOC_PARAM_FIELD_MDS |
                      UCT_MEM_ALLOC_PARAM_FIELD_MEM_TYPE | UCT_MEM_ALLOC_PARAM_FIELD_NAME,
        .flags = UCT_MD_MEM_ACCESS_ALL | UCT_MD_MEM_FLAG_HIDE_ERRORS,
        .mds = {&md, 1},
        .mem_type = buffer_type(),
        .name = "test",
    };
    uct_allocated_memory_t memory;
    status = uct_mem_alloc(size, &method, 1, &params, &memory);
    EQUAL(status == UCS_OK, (md_attr.cap.alloc_mem_types & type) != 0);
    if (status == UCS_OK) {
        EQUAL(memory.mem_type, buffer_type());
        use_handle(memory.address, size, memory.memh);
        OK(uct_mem_free(&memory));
    }
    if (MD_HAS(FIXED)) {
        params.field_mask |= UCT_MEM_ALLOC_PARAM_FIELD_ADDRESS;
        params.flags |= UCT_MD_MEM_FLAG_FIXED;
        params.address = memory.address;
        OK(uct_mem_alloc(size, &method, 1, &params, &memory));
        CHECK(memory.address == params.address);
        use_handle(memory.address, size, memory.memh);
        OK(uct_mem_free(&memory));
    }
}

UCT_CASE(only_a_domain_that_says_so_recognises_memory)
{
    open_domain();
    uint8_t *buffer = blank(100);
    ucs_memory_type_t type = UCS_MEMORY_TYPE_UNKNOWN;
    bool detects = md_attr.cap.detect_mem_types & UCS_BIT(buffer_type());
    STATUS(uct_md_detect_memory_type(md, buffer, 100, &type),
           detects ? UCS_OK : UCS_ERR_UNSUPPORTED);
    EQUAL(type, detects ? buffer_type() : UCS_MEMORY_TYPE_UNKNOWN);
    discard(buffer);
    close_all();
}
