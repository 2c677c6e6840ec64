/* Put and get, and their order. Rank 0 owns the memory, and progresses while others use it. */
#include "harness/layout.h"
#include "harness/window.h"

static void put_and_get_each_size(origin_t origin)
{
    enum { OFFSET = 3 };
    FOR_EACH_SAMPLE(size) {
        size_t length = OFFSET + size + 5;
        window_t window = open_window(origin, length);
        if (OWNER) {
            BARRIER();
            verify(window.bytes + OFFSET, size, 1);
            CHECK(is_blank(window.bytes, OFFSET) && is_blank(window.bytes + OFFSET + size, 5));
            fill(window.bytes + OFFSET, size, 2);
            BARRIER();
        } else {
            uint8_t *source = filled(size, 1), *copy = blank(size);
            OK(put(&window, OFFSET, source, size));
            memset(source, 0, size);
            OK(flush(&window));
            BARRIER();
            BARRIER();
            OK(get(&window, OFFSET, copy, size));
            verify(copy, size, 2);
            discard(source);
            discard(copy);
        }
        close_window(&window);
    }
}

RMA_CASE(put_and_get)
{
    put_and_get_each_size(REGISTERED);
}

RMA_CASE(put_and_get_in_allocated_memory)
{
    put_and_get_each_size(ALLOCATED);
}

RMA_CASE(both_ranks_get_first, .needs_processes = true)
{
    enum { SIZE = 100000 };
    ucp_mem_h own = new_memory(REGISTERED, SIZE);
    uint8_t *bytes = query_memory(own).address, *copy = blank(SIZE);
    fill(bytes, SIZE, me.rank);
    tell_rkey(own, PEER);
    window_t window = hear_rkey(EP, PEER);
    void *request = ucp_get_nbx(EP, copy, SIZE, window.address, window.key, &no_params);
    /* Neither progresses until both have begun. */
    tell_number(PEER, 0);
    hear_number_idle(PEER);
    OK(await_request(request));
    verify(copy, SIZE, PEER);
    BARRIER();
    ucp_rkey_destroy(window.key);
    OK(ucp_mem_unmap(me.context, own));
    free(bytes);
    discard(copy);
}

RMA_CASE(a_put_gathers_scattered_data)
{
    FOR_EACH_ORIGIN(origin) {
        FOR_EACH_SAMPLE(sample) {
            size_t size = sample + 1;
            window_t window = open_window(origin, size + 1);
            if (!OWNER) {
                data_t data;
                make(&data, SCATTERED, filled(size, 1), size);
                ucp_request_param_t params = with_datatype(no_params, data.datatype);
                OK(await_request(
                    ucp_put_nbx(EP, data.buffer, data.count, window.address, window.key, &params)));
                OK(flush(&window));
                unmake(&data);
                discard(data.bytes);
            }
            BARRIER();
            if (OWNER) {
                verify(window.bytes, size, 1);
                EQUAL(byte_at(window.bytes + size), BLANK);
            }
            close_window(&window);
        }
    }
}

RMA_CASE(a_worker_flush_completes_implicit_operations)
{
    enum { PIECES = 400, PIECE = 777, SIZE = PIECES * PIECE };
    FOR_EACH_ORIGIN(origin) {
        uint8_t *copy = blank(SIZE), *source = filled(SIZE, 1);
        window_t window = open_window(origin, SIZE);
        for (int getting = 0; !OWNER && getting < 2; getting++) {
            for (size_t at = 0; at < SIZE; at += PIECE) {
                uint64_t remote = window.address + at;
                CHECK((getting ? ucp_get_nbi(EP, copy + at, PIECE, remote, window.key)
                               : ucp_put_nbi(EP, source + at, PIECE, remote, window.key)) >= 0);
            }
            OK(flush_worker());
        }
        if (OWNER)
            BARRIER();
        verify(OWNER ? window.bytes : copy, SIZE, 1);
        if (!OWNER)
            BARRIER();
        close_window(&window);
        discard(copy);
        discard(source);
    }
}

/* The two windows may be reached in different ways, one directly and the other by message. */
static void put_data_and_then_a_flag(origin_t of_data, origin_t of_flag, size_t size)
{
    note("%zu bytes of origin %d before a flag of origin %d", size, of_data, of_flag);
    window_t data = open_window(of_data, size + 1), flag = open_window(of_flag, 8);
    if (OWNER) {
        WAIT_UNTIL(byte_at(flag.bytes) != BLANK);
        __atomic_thread_fence(__ATOMIC_ACQUIRE);
        verify(data.bytes, size, 1);
    } else {
        uint8_t *source = filled(size, 1);
        uint64_t ones = UINT64_MAX;
        CHECK(ucp_put_nbi(EP, source, size, data.address, data.key) >= 0);
        OK(ucp_worker_fence(me.worker));
        if (size % 2)
            OK(put(&flag, 0, &ones, 1));
        else
            OK(await_request(start_atomic(&flag, 0, UCP_ATOMIC_OP_OR, 8, &ones, NULL, no_params)));
        OK(flush(&flag));
        discard(source);
    }
    close_window(&data);
    close_window(&flag);
}

static void a_fence_orders_writes(void)
{
    FOR_EACH_SAMPLE(size) {
        put_data_and_then_a_flag(REGISTERED, REGISTERED, size);
        put_data_and_then_a_flag(ALLOCATED, REGISTERED, size);
        put_data_and_then_a_flag(ALLOCATED, ALLOCATED, size);
    }
}

RMA_CASE(a_fence_orders_puts)
{
    a_fence_orders_writes();
}

RMA_CASE(a_weak_fence_orders_puts, .setting = "UCX_FENCE_MODE=weak",
         .beyond_upstream = "may let a short put pass a long one")
{
    a_fence_orders_writes();
}

RMA_CASE(a_strong_fence_orders_puts, .setting = "UCX_FENCE_MODE=strong", .needs_processes = true)
{
    a_fence_orders_writes();
    FOR_EACH_SAMPLE(size)
        put_data_and_then_a_flag(REGISTERED, ALLOCATED, size);
}

RMA_CASE(a_direct_write_does_not_pass_a_fence)
{
    FOR_EACH_SAMPLE(size)
        put_data_and_then_a_flag(REGISTERED, ALLOCATED, size);
}

RMA_CASE(a_fence_orders_a_get_between_two_puts)
{
    FOR_EACH_ORIGIN(origin) {
        FOR_EACH_SAMPLE(size) {
            window_t window = open_window(origin, size + 1);
            if (!OWNER) {
                uint8_t *first = filled(size, 1), *second = filled(size, 2), *copy = blank(size);
                CHECK(ucp_put_nbi(EP, first, size, window.address, window.key) >= 0);
                OK(ucp_worker_fence(me.worker));
                CHECK(ucp_get_nbi(EP, copy, size, window.address, window.key) >= 0);
                OK(ucp_worker_fence(me.worker));
                CHECK(ucp_put_nbi(EP, second, size, window.address, window.key) >= 0);
                OK(flush(&window));
                verify(copy, size, 1);
                discard(first);
                discard(second);
                discard(copy);
            }
            BARRIER();
            if (OWNER)
                verify(window.bytes, size, 2);
            close_window(&window);
        }
    }
}

RMA_CASE(the_old_calls)
{
    FOR_EACH_ORIGIN(origin) {
        window_t window = open_window(origin, 8);
        if (!OWNER) {
            uint64_t value = 5, copy = 0;
            OK(ucp_put(EP, &value, 8, window.address, window.key));
            OK(ucp_ep_flush(EP));
            OK(ucp_get(EP, &copy, 8, window.address, window.key));
            EQUAL(copy, 5);
            value = 6;
            OK(await_request(
                ucp_put_nb(EP, &value, 8, window.address, window.key, ignore_completion)));
            OK(ucp_worker_flush(me.worker));
            OK(await_request(
                ucp_get_nb(EP, &copy, 8, window.address, window.key, ignore_completion)));
            EQUAL(copy, 6);
        }
        close_window(&window);
    }
}

RMA_CASE(a_fence_ends_a_long_get_before_the_flag_that_frees_its_source, .needs_processes = true,
         .beyond_upstream = "may need the owner to finish the get first")
{
    enum { LONG = 32 * MIB };
    window_t window = open_window(REGISTERED, LONG + 1);
    greet();
    if (OWNER) {
        fill(window.bytes, LONG, 5);
        tell_number(PEER, 0);
        WAIT_UNTIL(byte_at(window.bytes + LONG) == 1);
        memset(window.bytes, 0, LONG);
        tell_number(PEER, 0);
    } else {
        uint8_t *copy = blank(LONG), flag = 1;
        hear_number(PEER);
        void *request = ucp_get_nbx(EP, copy, LONG, window.address, window.key, &no_params);
        OK(ucp_worker_fence(me.worker));
        OK(put(&window, LONG, &flag, 1));
        hear_number_idle(PEER);
        OK(await_request(request));
        verify(copy, LONG, 5);
        discard(copy);
    }
    close_window(&window);
}

/* Open MPI's dynamic windows use the key of the first byte for all of an access. */
RMA_CASE(an_access_runs_on_into_adjacent_regions)
{
    enum { FIRST = 300007, SECOND = 5, OVERLAP = 100, SIZE = 2 * FIRST + SECOND };
    static const struct {
        size_t offset, size;
    } ranges[] = {{FIRST - 1, 2}, {FIRST - 3, 100}, {FIRST - 9000, 20000}, {0, SIZE}};
    uint8_t *memory = blank(SIZE);
    ucp_mem_h second = NULL, third = NULL;
    if (OWNER) {
        third = map_memory(memory + FIRST + SECOND, FIRST, 0);
        second = map_memory(memory + FIRST - OVERLAP, OVERLAP + SECOND, 0);
    }
    window_t window = share_window(OWNER ? map_memory(memory, FIRST, 0) : NULL);
    for (size_t i = 0; i < LENGTH(ranges); i++) {
        size_t offset = ranges[i].offset, size = ranges[i].size;
        note("%zu bytes at %zu", size, offset);
        if (!OWNER) {
            uint8_t *source = filled(size, i), *copy = blank(size);
            OK(put(&window, offset, source, size));
            OK(flush(&window));
            OK(get(&window, offset, copy, size));
            verify(copy, size, i);
            discard(source);
            discard(copy);
        }
        BARRIER();
        if (OWNER) {
            verify(memory + offset, size, i);
            CHECK(is_blank(memory, offset) && is_blank(memory + offset + size, SIZE - offset - size));
        }
        BARRIER();
    }
    close_window(&window);
    if (OWNER) {
        OK(ucp_mem_unmap(me.context, second));
        OK(ucp_mem_unmap(me.context, third));
    }
    discard(memory);
}
