/* Operations that must not happen: each harms nothing, and is reported by the next flush. */
#include "harness/window.h"

#define PROTECTION_CASE(name, ...)                                                             \
    RMA_CASE(name, .beyond_upstream = "leaves a bad access undefined", __VA_ARGS__)

enum { SIZE = 64 * 1024 };

/* `at_once` is what the operation's own request gave. */
static bool is_reported(const window_t *window, ucs_status_t at_once)
{
    ucs_status_t flushed = flush(window);
    /* An error is reported once, and the endpoint is still good. */
    OK(flush(window));
    return UCS_STATUS_IS_ERR(at_once) || UCS_STATUS_IS_ERR(flushed);
}

static void expect_no_write(const window_t *window, int64_t offset, size_t size)
{
    uint8_t *source = filled(size, 1);
    CHECK(is_reported(window, put(window, offset, source, size)));
    discard(source);
}

static void expect_no_read(const window_t *window, int64_t offset, size_t size)
{
    uint8_t *copy = blank(size);
    CHECK(is_reported(window, get(window, offset, copy, size)));
    discard(copy);
}

static void expect_no_atomic(const window_t *window, int64_t offset, size_t width)
{
    uint64_t operand[2] = {UINT64_MAX, UINT64_MAX}, reply[2];
    for (int fetch = 0; fetch < 2; fetch++) {
        void *request = start_atomic(window, offset, UCP_ATOMIC_OP_XOR, width, operand,
                                     fetch ? reply : NULL, no_params);
        CHECK(is_reported(window, await_request(request)));
    }
}

/* Shows that the endpoint and the key still work, and leaves the window blank. */
static void expect_access(const window_t *window)
{
    uint8_t *source = filled(100, 3), *copy = blank(100);
    OK(put(window, 0, source, 100));
    OK(flush(window));
    OK(get(window, 0, copy, 100));
    verify(copy, 100, 3);
    OK(put(window, 0, memset(source, BLANK, 100), 100));
    OK(flush(window));
    discard(source);
    discard(copy);
}

static void reach_outside(const window_t *window)
{
    static const struct {
        int64_t offset;
        size_t size;
    } ranges[] = {
        {-16, 16},     {-1, 16},      {SIZE - 15, 16},    {SIZE, 16},
        {0, SIZE + 1}, {8, 5 * SIZE}, {INT64_MAX - 7, 16},
    };
    for (size_t i = 0; i < LENGTH(ranges); i++) {
        note("%zu bytes at %ld", ranges[i].size, (long)ranges[i].offset);
        expect_no_write(window, ranges[i].offset, ranges[i].size);
        expect_no_read(window, ranges[i].offset, ranges[i].size);
    }
    note("a range that wraps around");
    expect_no_write(window, -window->address - 8, 16);
    expect_no_read(window, -window->address - 8, 16);
    note("atomics");
    expect_no_atomic(window, -8, 8);
    expect_no_atomic(window, SIZE, 4);
    expect_access(window);
}

PROTECTION_CASE(access_outside_registered_memory)
{
    uint8_t *memory = memset(malloc(7 * SIZE), BLANK, 7 * SIZE);
    window_t window = share_window(OWNER ? map_memory(memory + SIZE, SIZE, 0) : NULL);
    if (!OWNER)
        reach_outside(&window);
    close_window(&window);
    CHECK(is_blank(memory, 7 * SIZE));
    free(memory);
}

PROTECTION_CASE(access_outside_allocated_memory)
{
    window_t windows[3];
    for (size_t i = 0; i < LENGTH(windows); i++)
        windows[i] = open_window(ALLOCATED, SIZE);
    if (OWNER)
        EQUAL(query_memory(windows[1].handle).length, SIZE);
    else
        reach_outside(&windows[1]);
    BARRIER();
    for (size_t i = 0; i < LENGTH(windows); i++) {
        CHECK(!OWNER || is_blank(windows[i].bytes, SIZE));
        close_window(&windows[i]);
    }
}

PROTECTION_CASE(atomics_of_odd_sizes_and_at_odd_addresses)
{
    FOR_EACH_ORIGIN(origin) {
        window_t window = open_window(origin, SIZE);
        if (!OWNER) {
            expect_no_atomic(&window, 4, 8);
            expect_no_atomic(&window, 62, 4);
            expect_no_atomic(&window, 1, 2);
            expect_no_atomic(&window, 0, 3);
            expect_no_atomic(&window, 0, 16);
            expect_access(&window);
        }
        BARRIER();
        CHECK(!OWNER || is_blank(window.bytes, SIZE));
        close_window(&window);
    }
}

/* The owner maps the same addresses again, so only the key can tell the two regions apart. */
PROTECTION_CASE(the_key_of_an_unmapped_region)
{
    FOR_EACH_ORIGIN(origin) {
        window_t stale = open_window(origin, SIZE);
        ucp_mem_h handle = NULL;
        if (!OWNER)
            expect_access(&stale);
        BARRIER();
        if (OWNER) {
            OK(ucp_mem_unmap(me.context, stale.handle));
            handle = map_memory(stale.bytes, SIZE, origin == ALLOCATED ? UCP_MEM_MAP_ALLOCATE : 0);
            memset(query_memory(handle).address, BLANK, SIZE);
        }
        window_t fresh = share_window(handle);
        fresh.frees_bytes = stale.frees_bytes;
        if (!OWNER) {
            expect_no_write(&stale, 0, 8);
            expect_no_write(&stale, 0, SIZE);
            expect_no_read(&stale, 0, 8);
            expect_no_read(&stale, 0, SIZE);
            expect_no_atomic(&stale, 0, 8);
            ucp_rkey_destroy(stale.key);
        }
        BARRIER();
        CHECK(!OWNER || is_blank(fresh.bytes, SIZE));
        BARRIER();
        if (!OWNER)
            expect_access(&fresh);
        close_window(&fresh);
    }
}

PROTECTION_CASE(a_symmetric_key_has_its_bounds_and_its_end)
{
    uint8_t *memory = blank(2 * SIZE);
    window_t stale = share_window(OWNER ? map_memory(memory, SIZE, UCP_MEM_MAP_SYMMETRIC_RKEY) : NULL);
    if (!OWNER) {
        expect_no_write(&stale, SIZE - 8, 16);
        expect_access(&stale);
    }
    BARRIER();
    if (OWNER)
        OK(ucp_mem_unmap(me.context, stale.handle));
    window_t fresh = share_window(OWNER ? map_memory(memory, SIZE, UCP_MEM_MAP_SYMMETRIC_RKEY) : NULL);
    if (!OWNER) {
        expect_no_write(&stale, 0, 8);
        ucp_rkey_destroy(stale.key);
    }
    close_window(&fresh);
    CHECK(is_blank(memory, 2 * SIZE));
    discard(memory);
}

PROTECTION_CASE(a_key_that_is_unpacked_after_the_unmap)
{
    FOR_EACH_ORIGIN(origin) {
        if (OWNER) {
            uint8_t *memory = blank(SIZE);
            ucp_mem_h handle = origin == ALLOCATED ? map_memory(NULL, SIZE, UCP_MEM_MAP_ALLOCATE)
                                                   : map_memory(memory, SIZE, 0);
            void *packed;
            size_t length;
            OK(ucp_rkey_pack(me.context, handle, &packed, &length));
            tell_number(PEER, (uintptr_t)query_memory(handle).address);
            OK(ucp_mem_unmap(me.context, handle));
            /* This one may get the other's descriptor, and its addresses. */
            handle = map_memory(NULL, SIZE, UCP_MEM_MAP_ALLOCATE);
            memset(query_memory(handle).address, BLANK, SIZE);
            tell(PEER, packed, length);
            ucp_rkey_buffer_release(packed);
            BARRIER();
            CHECK(is_blank(memory, SIZE) && is_blank(query_memory(handle).address, SIZE));
            OK(ucp_mem_unmap(me.context, handle));
            discard(memory);
            continue;
        }
        window_t window = {.endpoint = EP, .address = hear_number(PEER)};
        void *packed = hear(PEER);
        if (ucp_ep_rkey_unpack(EP, packed, &window.key) == UCS_OK) {
            expect_no_write(&window, 0, SIZE);
            ucp_rkey_destroy(window.key);
        }
        free(packed);
        BARRIER();
    }
}

PROTECTION_CASE(a_worker_flush_reports_too)
{
    FOR_EACH_ORIGIN(origin) {
        window_t window = open_window(origin, SIZE);
        if (OWNER)
            OK(ucp_mem_unmap(me.context, window.handle));
        BARRIER();
        if (!OWNER) {
            ucs_status_t at_once = put(&window, 0, &origin, 1);
            ucs_status_t flushed = flush_worker();
            CHECK(UCS_STATUS_IS_ERR(at_once) || UCS_STATUS_IS_ERR(flushed));
            OK(flush_worker());
            ucp_rkey_destroy(window.key);
        }
        BARRIER();
        if (window.frees_bytes)
            free(window.bytes);
    }
}

/* The memory is the owner's again once the call returns, whatever was on its way. */
PROTECTION_CASE(unmapping_in_the_middle_of_a_put, .needs_processes = true)
{
    const size_t size = scaled(32, 8) * MIB;
    window_t window = open_window(REGISTERED, size);
    if (OWNER) {
        WAIT_UNTIL(window.bytes[0] != BLANK || window.bytes[size - 1] != BLANK);
        OK(ucp_mem_unmap(me.context, window.handle));
        tell_number(PEER, memchr(window.bytes, BLANK, size) != NULL);
        memset(window.bytes, BLANK, size);
        BARRIER();
        CHECK(is_blank(window.bytes, size));
        free(window.bytes);
        return;
    }
    uint8_t *source = filled(size, 1);
    bool reported = is_reported(&window, put(&window, 0, source, size));
    EQUAL(reported, hear_number(PEER));
    ucp_rkey_destroy(window.key);
    discard(source);
    BARRIER();
}

static window_t open_with_rights(void *bytes, unsigned remote_rights)
{
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_FLAGS | UCP_MEM_MAP_PARAM_FIELD_PROT,
        .address = bytes,
        .length = SIZE,
        .flags = bytes ? 0 : UCP_MEM_MAP_ALLOCATE,
        .prot = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE | remote_rights,
    };
    ucp_mem_h handle = NULL;
    if (OWNER) {
        OK(ucp_mem_map(me.context, &params, &handle));
        fill(query_memory(handle).address, SIZE, 2);
    }
    return share_window(handle);
}

/* The two registered windows are the same memory, and each keeps its own rights. */
PROTECTION_CASE(access_without_the_right)
{
    FOR_EACH_ORIGIN(origin) {
        uint8_t *memory = malloc(SIZE), *bytes = origin == REGISTERED ? memory : NULL;
        window_t readable = open_with_rights(bytes, UCP_MEM_MAP_PROT_REMOTE_READ);
        window_t writable = open_with_rights(bytes, UCP_MEM_MAP_PROT_REMOTE_WRITE);
        if (!OWNER) {
            expect_no_write(&readable, 0, 8);
            expect_no_atomic(&readable, 0, 8);
            expect_no_read(&writable, 0, 8);
            OK(get(&readable, 0, memory, SIZE));
            verify(memory, SIZE, 2);
            OK(put(&writable, 0, memory, SIZE));
            OK(flush(&writable));
        }
        close_window(&readable);
        close_window(&writable);
        free(memory);
    }
}

PROTECTION_CASE(an_access_runs_on_only_into_what_is_mapped_for_it)
{
    uint8_t *memory = blank(3 * SIZE + 1);
    const unsigned both = UCP_MEM_MAP_PROT_REMOTE_READ | UCP_MEM_MAP_PROT_REMOTE_WRITE;
    window_t first = open_with_rights(memory, both);
    window_t readable = open_with_rights(memory + SIZE, UCP_MEM_MAP_PROT_REMOTE_READ);
    window_t after_gap = open_with_rights(memory + 2 * SIZE + 1, both);
    if (!OWNER) {
        expect_no_write(&first, SIZE - 8, 16);
        expect_no_write(&first, 0, 2 * SIZE);
        expect_no_read(&first, 0, 2 * SIZE + 1);
        expect_no_read(&first, 0, 3 * SIZE);
        expect_no_read(&first, SIZE, 8);
        OK(get(&first, 0, memory, 2 * SIZE));
    }
    BARRIER();
    verify(memory, SIZE, 2);
    verify(memory + SIZE, SIZE, 2);
    close_window(&readable);
    BARRIER();
    if (!OWNER)
        expect_no_read(&first, SIZE - 8, 16);
    close_window(&first);
    close_window(&after_gap);
    discard(memory);
}

PROTECTION_CASE(bytes_that_are_no_key)
{
    uint8_t junk[4096];
    for (int value = 0; value < 256; value += 51) {
        ucp_rkey_h key;
        ucp_mem_h handle;
        ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER,
                                       .exported_memh_buffer = memset(junk, value, sizeof junk)};
        CHECK(UCS_STATUS_IS_ERR(ucp_ep_rkey_unpack(EP, junk, &key)));
        CHECK(UCS_STATUS_IS_ERR(ucp_mem_map(me.context, &params, &handle)));
    }
}

PROTECTION_CASE(another_endpoints_flush_does_not_swallow_the_error)
{
    window_t window = open_window(REGISTERED, SIZE);
    if (!OWNER) {
        window_t other = window;
        other.endpoint = new_endpoint(0);
        uint8_t byte = BLANK;
        OK(put(&window, SIZE, &byte, 1));
        OK(put(&other, 0, &byte, 1));
        flush(&other);
        CHECK(is_reported(&window, UCS_OK));
        OK(close_endpoint(other.endpoint, 0));
    }
    close_window(&window);
}

PROTECTION_CASE(unmapping_in_the_middle_of_a_get, .needs_processes = true, .needs_owner = true)
{
    enum { LONG = 32 * MIB };
    window_t window = open_window(REGISTERED, LONG);
    greet();
    if (OWNER) {
        fill(window.bytes, LONG, 5);
        tell_number(PEER, 0);
        /* The message follows the get, so the answer has begun, and is too long to have left. */
        receive_message(1, 8);
        OK(ucp_mem_unmap(me.context, window.handle));
        memset(window.bytes, 0, LONG);
        tell_number(PEER, 0);
    } else {
        uint8_t *copy = blank(LONG);
        hear_number(PEER);
        void *request = ucp_get_nbx(EP, copy, LONG, window.address, window.key, &no_params);
        send_message(EP, 1, 8);
        hear_number(PEER);
        OK(await_request(request));
        verify(copy, LONG, 5);
        discard(copy);
        ucp_rkey_destroy(window.key);
    }
    BARRIER();
    if (window.frees_bytes)
        free(window.bytes);
}
