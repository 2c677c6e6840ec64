/* Mapping memory, its handles and keys, and reaching it without the owner's help. */
#include "harness/window.h"

#include <errno.h>
#include <sys/mman.h>

static ucs_status_t try_to_map(void *address, size_t length, unsigned flags, uint64_t fields)
{
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_FLAGS | fields,
        .address = address,
        .length = length,
        .flags = flags,
    };
    ucp_mem_h handle;
    ucs_status_t status = ucp_mem_map(me.context, &params, &handle);
    if (status == UCS_OK)
        OK(ucp_mem_unmap(me.context, handle));
    return status;
}

/* An address that nothing uses, far enough from its neighbours to stay so for a moment. */
static uint8_t *vacant_address(void)
{
    uint8_t *range = mmap(NULL, 64 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(range != MAP_FAILED && !munmap(range, 64 * MIB));
    return (uint8_t *)((uintptr_t)(range + 32 * MIB) & -(2 * MIB));
}

RMA_CASE(senseless_mappings_are_refused)
{
    enum { ALLOCATE = UCP_MEM_MAP_ALLOCATE, FIXED = UCP_MEM_MAP_FIXED };
    const uint64_t length = UCP_MEM_MAP_PARAM_FIELD_LENGTH;
    const unsigned contrary = UCP_MEM_MAP_LOCK | UCP_MEM_MAP_NONBLOCK;
    uint8_t *vacant = vacant_address();
    STATUS(try_to_map(NULL, 4096, 0, length), UCS_ERR_INVALID_PARAM);
    STATUS(try_to_map(NULL, 4096, FIXED, length), UCS_ERR_INVALID_PARAM);
    CHECK(UCS_STATUS_IS_ERR(try_to_map(NULL, 4096, ALLOCATE | FIXED, length)));
    STATUS(try_to_map(vacant, 4096, FIXED, length), UCS_ERR_INVALID_PARAM);
    STATUS(try_to_map(vacant + 8, 4096, ALLOCATE | FIXED, length), UCS_ERR_INVALID_PARAM);
    STATUS(try_to_map(NULL, 4096, ALLOCATE, 0), UCS_ERR_INVALID_PARAM);
    STATUS(try_to_map(NULL, 4096, ALLOCATE | contrary, length), UCS_ERR_INVALID_PARAM);
    /* Upstream would fill /dev/shm before it gave up. */
    if (!options.upstream)
        STATUS(try_to_map(NULL, SIZE_MAX - 64 * MIB, ALLOCATE, length), UCS_ERR_NO_MEMORY);
    OK(try_to_map(NULL, 4096, ALLOCATE, length));
}

/* Open MPI 5's OpenSHMEM reserves its heap like this. */
RMA_CASE(a_fixed_allocation_replaces_a_reservation)
{
    enum { SIZE = 2 << 20 };
    uint8_t *reserved = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(reserved != MAP_FAILED);
    reserved[0] = 1;
    ucp_mem_h handle = map_memory(reserved, SIZE, UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_FIXED);
    CHECK(query_memory(handle).address == reserved && reserved[0] == 0);
    OK(ucp_mem_unmap(me.context, handle));
}

RMA_CASE(a_query_describes_the_mapping)
{
    FOR_EACH_SAMPLE(sample) {
        size_t size = sample + 1;
        uint8_t *memory = blank(size);
        ucp_mem_h handle = map_memory(memory, size, 0);
        ucp_mem_attr_t mapped = query_memory(handle);
        CHECK(mapped.address == memory && mapped.length == size);
        EQUAL(mapped.mem_type, UCS_MEMORY_TYPE_HOST);
        OK(ucp_mem_unmap(me.context, handle));
        CHECK(is_blank(memory, size));
        discard(memory);

        handle = map_memory(NULL, size, UCP_MEM_MAP_ALLOCATE);
        mapped = query_memory(handle);
        CHECK(mapped.length >= size && mapped.mem_type == UCS_MEMORY_TYPE_HOST);
        fill(mapped.address, mapped.length, 1);
        OK(ucp_mem_unmap(me.context, handle));
    }
}

/* MPI makes such a window for every rank that exposes nothing. */
RMA_CASE(an_empty_mapping_has_a_key)
{
    uint8_t byte;
    for (int way = 0; way < 3; way++) {
        unsigned flags = way == 2 ? UCP_MEM_MAP_ALLOCATE : 0;
        void *address = way == 1 ? &byte : NULL;
        window_t window = share_window(OWNER ? map_memory(address, 0, flags) : NULL);
        if (OWNER) {
            EQUAL(query_memory(window.handle).length, 0);
        } else {
            OK(put(&window, 0, &byte, 0));
            OK(get(&window, 0, &byte, 0));
            OK(flush(&window));
        }
        close_window(&window);
    }
}

static void fill_and_check(window_t *window, size_t size)
{
    if (!OWNER) {
        uint8_t *source = filled(size, size);
        OK(put(window, 0, source, size));
        OK(flush(window));
        discard(source);
    }
    BARRIER();
    if (OWNER)
        verify(window->bytes, size, size);
    close_window(window);
}

RMA_CASE(allocation_with_each_flag_and_advice)
{
    static const unsigned flags[] = {UCP_MEM_MAP_NONBLOCK, UCP_MEM_MAP_LOCK,
                                     UCP_MEM_MAP_SYMMETRIC_RKEY, UCP_MEM_MAP_FIXED, 0};
    enum { SIZE = 50000 };
    for (size_t i = 0; i < LENGTH(flags); i++) {
        note("flags %#x", flags[i]);
        ucp_mem_h handle = NULL;
        if (OWNER) {
            /* Without the flag, an address is a hint. */
            uint8_t *wish = flags[i] & ~UCP_MEM_MAP_FIXED ? NULL : vacant_address();
            handle = map_memory(wish, SIZE, UCP_MEM_MAP_ALLOCATE | flags[i]);
            ucp_mem_advise_params_t advice = {
                .field_mask = UCP_MEM_ADVISE_PARAM_FIELD_ADDRESS |
                              UCP_MEM_ADVISE_PARAM_FIELD_LENGTH | UCP_MEM_ADVISE_PARAM_FIELD_ADVICE,
                .address = query_memory(handle).address,
                .length = SIZE,
                .advice = i % 2 ? UCP_MADV_NORMAL : UCP_MADV_WILLNEED,
            };
            CHECK(flags[i] != UCP_MEM_MAP_FIXED || advice.address == wish);
            OK(ucp_mem_advise(me.context, handle, &advice));
            advice.length = query_memory(handle).length + 1;
            STATUS(ucp_mem_advise(me.context, handle, &advice), UCS_ERR_INVALID_PARAM);
            advice.length = SIZE;
            advice.field_mask &= ~UCP_MEM_ADVISE_PARAM_FIELD_ADVICE;
            STATUS(ucp_mem_advise(me.context, handle, &advice), UCS_ERR_INVALID_PARAM);
        }
        window_t window = share_window(handle);
        fill_and_check(&window, SIZE);
    }
}

RMA_CASE(a_mapping_outlives_those_that_overlap_it)
{
    enum { SIZE = 30000 };
    uint8_t *memory = blank(3 * SIZE);
    ucp_mem_h handle = NULL;
    if (OWNER) {
        ucp_mem_h whole = map_memory(memory, 3 * SIZE, 0);
        ucp_mem_h twin = map_memory(memory + SIZE, SIZE, 0);
        handle = map_memory(memory + SIZE, SIZE, 0);
        OK(ucp_mem_unmap(me.context, whole));
        OK(ucp_mem_unmap(me.context, twin));
    }
    window_t window = share_window(handle);
    fill_and_check(&window, SIZE);
    discard(memory);
}

RMA_CASE(windows_that_come_and_go_leak_no_descriptors, .needs_processes = true)
{
    size_t descriptors = 0;
    greet();
    for (size_t round = 0; round < scaled(100, 20); round++) {
        window_t window = open_window(ALLOCATED, 5000);
        fill_and_check(&window, 5000);
        if (round == 1)
            descriptors = open_descriptors();
    }
    EQUAL(open_descriptors(), descriptors);
}

static ucp_request_param_t with_handle(ucp_request_param_t params, ucp_mem_h handle)
{
    params.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH | UCP_OP_ATTR_FIELD_MEMORY_TYPE;
    params.memh = handle;
    params.memory_type = UCS_MEMORY_TYPE_HOST;
    return params;
}

RMA_CASE(operations_take_the_handle_of_their_buffer)
{
    FOR_EACH_SAMPLE(size) {
        window_t window = open_window(size_index % 2 ? ALLOCATED : REGISTERED, size + 1);
        ucp_mem_h handle = map_memory(NULL, 2 * size + 8, UCP_MEM_MAP_ALLOCATE);
        uint8_t *first = (uint8_t *)query_memory(handle).address + 8, *second = first + size;
        ucp_request_param_t params = with_handle(no_params, handle);
        if (OWNER) {
            OK(await_request(ucp_tag_recv_nbx(me.worker, first, size, 1, EXACT, &params)));
            verify(first, size, size);
        } else {
            fill(first, size, size);
            OK(await_request(ucp_put_nbx(EP, first, size, window.address, window.key, &params)));
            OK(flush(&window));
            OK(await_request(ucp_get_nbx(EP, second, size, window.address, window.key, &params)));
            OK(await_request(ucp_tag_send_nbx(EP, second, size, 1, &params)));
        }
        close_window(&window);
        OK(ucp_mem_unmap(me.context, handle));
    }
}

RMA_CASE(a_packed_handle_is_a_key, .beyond_upstream = "aborts unless the handle is exported")
{
    FOR_EACH_ORIGIN(origin) {
        window_t window = open_window(origin, 100);
        void *packed;
        size_t length;
        if (OWNER) {
            OK(ucp_memh_pack(window.handle, &(ucp_memh_pack_params_t){0}, &packed, &length));
            tell(PEER, packed, length);
            ucp_memh_buffer_release(packed, &(ucp_memh_buffer_release_params_t){0});
        } else {
            ucp_rkey_destroy(window.key);
            OK(ucp_ep_rkey_unpack(EP, packed = hear(PEER), &window.key));
            free(packed);
        }
        fill_and_check(&window, 100);
    }
}

static int compare(ucp_rkey_h left, ucp_rkey_h right)
{
    int order;
    OK(ucp_rkey_compare(me.worker, left, right, &(ucp_rkey_compare_params_t){0}, &order));
    return (order > 0) - (order < 0);
}

RMA_CASE(keys_have_an_order)
{
    window_t windows[4];
    for (size_t i = 0; i < 3; i++)
        windows[i] = open_window(i ? ALLOCATED : REGISTERED, 100);
    windows[3] = share_window(windows[0].handle);
    if (!OWNER) {
        EQUAL(compare(windows[0].key, windows[3].key), 0);
        for (size_t i = 0; i < 3; i++) {
            for (size_t j = 0; j < 3; j++) {
                int order = compare(windows[i].key, windows[j].key);
                CHECK(order == -compare(windows[j].key, windows[i].key));
                /* Upstream's keys say nothing about memory that is reached by message. */
                CHECK((order == 0) == (i == j) || options.upstream);
            }
        }
        int order;
        ucp_rkey_compare_params_t unknown = {.field_mask = 1};
        STATUS(ucp_rkey_compare(me.worker, windows[0].key, windows[1].key, &unknown, &order),
               UCS_ERR_INVALID_PARAM);
        ucp_rkey_destroy(windows[3].key);
    }
    for (size_t i = 0; i < 3; i++)
        close_window(&windows[i]);
}

static bool shares_memory(void)
{
    return !strcmp(options.transport, "posix");
}

/* As OpenSHMEM does, rank 0 keeps one of the keys that compare equal, and uses it for each peer. */
RMA_CASE(symmetric_keys_can_be_shared, .ranks = 3, .needs_processes = true)
{
    enum { SIZE = 50000 };
    FOR_EACH_ORIGIN(origin) {
        /* The peers differ in their other mappings, and rank 0 has a symmetric one too. */
        ucp_mem_h other = me.rank == 1 ? new_memory(ALLOCATED, SIZE) : NULL;
        uint8_t *memory = origin == REGISTERED ? malloc(SIZE) : NULL;
        unsigned flags = UCP_MEM_MAP_SYMMETRIC_RKEY | (memory ? 0 : UCP_MEM_MAP_ALLOCATE);
        ucp_mem_h handle = map_memory(memory, SIZE, flags);
        uint8_t *bytes = memset(query_memory(handle).address, BLANK, SIZE);
        if (me.rank == 0) {
            window_t windows[] = {hear_rkey(me.endpoints[1], 1), hear_rkey(me.endpoints[2], 2)};
            bool is_shared = compare(windows[0].key, windows[1].key) == 0;
            /* An HCA has keys of its own, and a mapping is of one peer's memory. */
            if (shares_memory() || !strcmp(options.transport, "tcp"))
                EQUAL(is_shared, origin == REGISTERED || !shares_memory());
            if (is_shared) {
                ucp_rkey_destroy(windows[1].key);
                windows[1].key = windows[0].key;
            }
            for (int i = 0; i < 2; i++) {
                uint8_t *source = filled(SIZE, i + 1), *copy = blank(SIZE);
                OK(put(&windows[i], 0, source, SIZE));
                OK(flush(&windows[i]));
                OK(get(&windows[i], 0, copy, SIZE));
                verify(copy, SIZE, i + 1);
                uint64_t word;
                memcpy(&word, source, sizeof word);
                EQUAL(fetch_and_add(&windows[i], 0, 0), word);
                discard(source);
                discard(copy);
            }
            ucp_rkey_destroy(windows[0].key);
            if (!is_shared)
                ucp_rkey_destroy(windows[1].key);
        } else {
            tell_rkey(handle, 0);
        }
        BARRIER();
        if (me.rank == 0)
            CHECK(is_blank(bytes, SIZE));
        else
            verify(bytes, SIZE, me.rank);
        OK(ucp_mem_unmap(me.context, handle));
        if (other)
            OK(ucp_mem_unmap(me.context, other));
        free(memory);
    }
}

/* A digit for each of four pages: whether it is locked. */
static const char *locks_of(uint8_t *pages)
{
    static char digits[5];
    for (int i = 0; i < 4; i++)
        digits[i] = '0' + (msync(pages + i * getpagesize(), 1, MS_INVALIDATE) && errno == EBUSY);
    return digits;
}

static uint8_t *untouched_pages(size_t count)
{
    void *pages = mmap(NULL, count * getpagesize(), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED);
    return pages;
}

CASE(pages_stay_locked_while_any_mapping_needs_them, .bare = true,
     .beyond_upstream = "pins only for an HCA")
{
    const size_t page = getpagesize();
    open_worker(ONE_SIDED);
    uint8_t *pages = untouched_pages(4);
    ucp_mem_h first = map_memory(pages + 8, page, UCP_MEM_MAP_LOCK);
    ucp_mem_h second = map_memory(pages + page + 8, page, UCP_MEM_MAP_LOCK);
    CHECK(!strcmp(locks_of(pages), "1110"));
    OK(ucp_mem_unmap(me.context, first));
    CHECK(!strcmp(locks_of(pages), "0110"));
    OK(ucp_mem_unmap(me.context, second));
    CHECK(!strcmp(locks_of(pages), "0000"));

    note("the application's own lock");
    CHECK(!mlock(pages, page));
    OK(ucp_mem_unmap(me.context, map_memory(pages, 4 * page, UCP_MEM_MAP_LOCK)));
    CHECK(!strcmp(locks_of(pages), "1000"));
    CHECK(!munmap(pages, 4 * page));

    ucp_mem_h allocated = map_memory(NULL, 4 * page, UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_LOCK);
    CHECK(!strcmp(locks_of(query_memory(allocated).address), "1111"));
    OK(ucp_mem_unmap(me.context, allocated));
}

CASE(a_lock_past_the_limit_is_no_error, .bare = true)
{
    open_worker(ONE_SIDED);
    uint8_t *pages = untouched_pages(4);
    set_limit(RLIMIT_MEMLOCK, 0);
    /* The limit does not bind root. */
    bool was_root = !geteuid() && !seteuid(65534);
    OK(ucp_mem_unmap(me.context, map_memory(pages, 4 * getpagesize(), UCP_MEM_MAP_LOCK)));
    CHECK(!was_root || !seteuid(0));
    CHECK(!strcmp(locks_of(pages), "0000") && !munmap(pages, 4 * getpagesize()));
}

RMA_CASE(a_key_gives_a_pointer_where_memory_is_shared, .needs_processes = true)
{
    enum { SIZE = 100000, OFFSET = 4099 };
    window_t window = open_window(ALLOCATED, SIZE);
    void *pointer, *outside;
    if (!OWNER) {
        STATUS(ucp_rkey_ptr(window.key, window.address + OFFSET, &pointer),
               shares_memory() ? UCS_OK : UCS_ERR_UNREACHABLE);
        CHECK(options.upstream || ucp_rkey_ptr(window.key, window.address - 1, &outside) < 0);
        CHECK(options.upstream || ucp_rkey_ptr(window.key, window.address + MIB, &outside) < 0);
    }
    for (int writer = 0; shares_memory() && writer < 2; writer++) {
        uint8_t *bytes = OWNER ? window.bytes + OFFSET : pointer;
        uint8_t *expected = filled(SIZE - OFFSET, writer);
        if (me.rank == writer)
            memcpy(bytes, expected, SIZE - OFFSET);
        BARRIER();
        CHECK(!memcmp(bytes, expected, SIZE - OFFSET));
        BARRIER();
        discard(expected);
    }
    close_window(&window);

    window = open_window(REGISTERED, SIZE);
    if (!OWNER)
        STATUS(ucp_rkey_ptr(window.key, window.address, &pointer), UCS_ERR_UNREACHABLE);
    close_window(&window);
}

/* Over TCP the owner has to progress, so there this is just one more exchange. */
RMA_CASE(shared_memory_needs_no_help_from_its_owner, .needs_processes = true,
         .beyond_upstream = "sometimes waits for the owner")
{
    greet();
    FOR_EACH_SAMPLE(size) {
        window_t window = open_window(ALLOCATED, 8 + size);
        if (!OWNER)
            OK(flush(&window));
        BARRIER();
        if (OWNER) {
            (shares_memory() ? hear_number_idle : hear_number)(PEER);
            EQUAL(*(uint64_t *)window.bytes, UINT64_MAX / 255 * BLANK + 3);
            verify(window.bytes + 8, size, 1);
        } else {
            uint8_t *source = filled(size, 1), *copy = blank(size);
            uint64_t one = 1;
            OK(put(&window, 8, source, size));
            OK(await_request(
                start_atomic(&window, 0, UCP_ATOMIC_OP_ADD, 8, &one, NULL, no_params)));
            OK(flush(&window));
            OK(get(&window, 8, copy, size));
            verify(copy, size, 1);
            EQUAL(fetch_and_add(&window, 0, 2), UINT64_MAX / 255 * BLANK + 1);
            OK(flush_worker());
            tell_number(PEER, 0);
            discard(source);
            discard(copy);
        }
        close_window(&window);
    }
}

CASE(an_exported_handle_stands_for_the_exporters_memory,
     .features = ONE_SIDED | UCP_FEATURE_EXPORTED_MEMH,
     .beyond_upstream = "has none on these transports")
{
    enum { SIZE = 200000 };
    ucp_mem_h handle;
    if (OWNER) {
        void *packed;
        size_t length;
        handle = map_memory(NULL, SIZE, UCP_MEM_MAP_ALLOCATE);
        fill(query_memory(handle).address, SIZE, 1);
        ucp_memh_pack_params_t params = {UCP_MEMH_PACK_PARAM_FIELD_FLAGS,
                                         UCP_MEMH_PACK_FLAG_EXPORT};
        OK(ucp_memh_pack(handle, &params, &packed, &length));
        tell(PEER, packed, length);
        ucp_memh_buffer_release(packed, &(ucp_memh_buffer_release_params_t){0});
        receive_message(1, SIZE);
        send_message(EP, 2, SIZE);
        BARRIER();
        verify(query_memory(handle).address, SIZE, 2);
    } else {
        void *packed = hear(PEER);
        ucp_mem_map_params_t import = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER,
                                       .exported_memh_buffer = packed};
        OK(ucp_mem_map(me.context, &import, &handle));
        free(packed);
        ucp_mem_attr_t mapped = query_memory(handle);
        CHECK(mapped.length >= SIZE);
        ucp_request_param_t params = with_handle(no_params, handle);
        OK(await_request(ucp_tag_send_nbx(EP, mapped.address, SIZE, 1, &params)));
        OK(await_request(ucp_tag_recv_nbx(me.worker, mapped.address, SIZE, 2, EXACT, &params)));
        BARRIER();
    }
    OK(ucp_mem_unmap(me.context, handle));
}
