/* Put, get and atomic operations. Rank 0 owns the memory, and progresses while others use it. */
#include "harness.h"

#define OWNER (me.rank == 0)

static void with_one_sided(ucp_params_t *params)
{
    params->features |= UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64;
}

#define RMA_CASE(name, ...) CASE(name, .adjust = with_one_sided, __VA_ARGS__)

typedef struct {
    uint8_t *bytes; /* at the owner */
    ucp_mem_h handle;
    uint64_t address; /* at the others */
    ucp_rkey_h key;
} window_t;

/* Maps the owner's `bytes`, or memory that the library allocates if that is NULL. */
static window_t open_window(void *bytes, size_t size)
{
    window_t window = {0};
    if (!OWNER) {
        void *packed = hear(0);
        OK(ucp_ep_rkey_unpack(EP, packed, &window.key));
        free(packed);
        window.address = hear_number(0);
        return window;
    }
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_FLAGS,
        .address = bytes,
        .length = size,
        .flags = bytes ? 0 : UCP_MEM_MAP_ALLOCATE,
    };
    ucp_mem_attr_t mapped = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_LENGTH};
    OK(ucp_mem_map(me.context, &params, &window.handle));
    OK(ucp_mem_query(window.handle, &mapped));
    CHECK(mapped.address && mapped.length >= size);
    window.bytes = bytes ? bytes : mapped.address;

    void *packed;
    size_t length;
    OK(ucp_rkey_pack(me.context, window.handle, &packed, &length));
    for (int rank = 1; rank < me.ranks; rank++) {
        tell(rank, packed, length);
        tell_number(rank, (uintptr_t)window.bytes);
    }
    ucp_rkey_buffer_release(packed);
    return window;
}

static void close_window(window_t *window)
{
    if (!OWNER)
        ucp_rkey_destroy(window->key);
    BARRIER();
    if (OWNER)
        OK(ucp_mem_unmap(me.context, window->handle));
}

static ucs_status_t flush(void)
{
    return await_request(ucp_ep_flush_nbx(EP, &no_params));
}

static ucs_status_t put(const window_t *window, int64_t offset, const void *data, size_t size)
{
    return await_request(
        ucp_put_nbx(EP, data, size, window->address + offset, window->key, &no_params));
}

static ucs_status_t get(const window_t *window, int64_t offset, void *data, size_t size)
{
    return await_request(
        ucp_get_nbx(EP, data, size, window->address + offset, window->key, &no_params));
}

static void put_and_get_each_size(bool library_allocates)
{
    enum { OFFSET = 3 };
    FOR_EACH_SAMPLE(size) {
        size_t length = OFFSET + size + 5;
        uint8_t *memory = blank(length);
        window_t window = open_window(library_allocates ? NULL : memory, length);
        if (OWNER) {
            memmove(window.bytes, memory, length);
            BARRIER();
            BARRIER();
            verify(window.bytes + OFFSET, size, 1);
            CHECK(is_blank(window.bytes, OFFSET) && is_blank(window.bytes + OFFSET + size, 5));
            fill(window.bytes + OFFSET, size, 2);
            BARRIER();
        } else {
            uint8_t *source = filled(size, 1);
            BARRIER();
            OK(put(&window, OFFSET, source, size));
            memset(source, 0, size);
            OK(flush());
            BARRIER();
            BARRIER();
            OK(get(&window, OFFSET, memory, size));
            verify(memory, size, 2);
            CHECK(is_blank(memory + size, length - size));
            discard(source);
        }
        close_window(&window);
        discard(memory);
    }
}

RMA_CASE(put_and_get)
{
    put_and_get_each_size(false);
}

RMA_CASE(put_and_get_in_allocated_memory)
{
    put_and_get_each_size(true);
}

RMA_CASE(a_worker_flush_completes_implicit_operations)
{
    enum { PIECES = 400, PIECE = 777, SIZE = PIECES * PIECE };
    uint8_t *memory = blank(SIZE), *source = filled(SIZE, 1);
    window_t window = open_window(memory, SIZE);
    for (int getting = 0; !OWNER && getting < 2; getting++) {
        for (size_t at = 0; at < SIZE; at += PIECE) {
            uint64_t remote = window.address + at;
            CHECK((getting ? ucp_get_nbi(EP, memory + at, PIECE, remote, window.key)
                           : ucp_put_nbi(EP, source + at, PIECE, remote, window.key)) >= 0);
        }
        OK(await_request(ucp_worker_flush_nbx(me.worker, &no_params)));
    }
    if (OWNER)
        BARRIER();
    verify(memory, SIZE, 1);
    if (!OWNER)
        BARRIER();
    close_window(&window);
    discard(memory);
    discard(source);
}

RMA_CASE(a_fence_orders_puts)
{
    FOR_EACH_SAMPLE(size) {
        uint8_t *memory = blank(size + 1), *source = filled(size, 1), flag = 1;
        window_t window = open_window(memory, size + 1);
        if (OWNER) {
            WAIT_UNTIL(__atomic_load_n(memory + size, __ATOMIC_ACQUIRE) == flag);
            verify(memory, size, 1);
        } else {
            CHECK(ucp_put_nbi(EP, source, size, window.address, window.key) >= 0);
            OK(ucp_worker_fence(me.worker));
            OK(put(&window, size, &flag, 1));
            OK(flush());
        }
        close_window(&window);
        discard(memory);
        discard(source);
    }
}

typedef union {
    uint32_t narrow;
    uint64_t wide;
} word_t;

static word_t make_word(size_t width, uint64_t value)
{
    return width == 4 ? (word_t){.narrow = value} : (word_t){.wide = value};
}

static uint64_t value_of(size_t width, word_t word)
{
    return width == 4 ? word.narrow : word.wide;
}

/* Returns the old value if `fetch` is set. A compare-and-swap compares with `operand`. */
static uint64_t atomic(const window_t *window, ucp_atomic_op_t operation, size_t width,
                       uint64_t operand, bool fetch, uint64_t replacement)
{
    word_t argument = make_word(width, operand), reply = make_word(width, replacement);
    ucp_request_param_t params = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | (fetch ? UCP_OP_ATTR_FIELD_REPLY_BUFFER : 0),
        .datatype = ucp_dt_make_contig(width),
        .reply_buffer = &reply,
    };
    OK(await_request(
        ucp_atomic_op_nbx(EP, operation, &argument, 1, window->address, window->key, &params)));
    return value_of(width, reply);
}

static uint64_t apply(ucp_atomic_op_t operation, uint64_t old, uint64_t operand, uint64_t swap)
{
    switch (operation) {
    case UCP_ATOMIC_OP_ADD:
        return old + operand;
    case UCP_ATOMIC_OP_AND:
        return old & operand;
    case UCP_ATOMIC_OP_OR:
        return old | operand;
    case UCP_ATOMIC_OP_XOR:
        return old ^ operand;
    case UCP_ATOMIC_OP_CSWAP:
        return old == operand ? swap : old;
    default:
        return operand;
    }
}

static uint64_t random_word(uint64_t *state)
{
    uint64_t high = next_random(state);
    return high << 32 | next_random(state);
}

RMA_CASE(atomics_agree_with_arithmetic)
{
    for (size_t width = 4; width <= 8; width += 4) {
        word_t memory[2] = {{.wide = 0}, {.wide = 0}};
        window_t window = open_window(memory, sizeof memory);
        uint64_t state = width, model = 0, mask = UINT64_MAX >> (64 - 8 * width);
        for (size_t step = 0; step < scaled(200, 60); step++) {
            ucp_atomic_op_t operation = next_random(&state) % UCP_ATOMIC_OP_LAST;
            bool swaps = operation == UCP_ATOMIC_OP_SWAP || operation == UCP_ATOMIC_OP_CSWAP;
            bool fetch = swaps || step % 3;
            uint64_t operand = step % 2 && swaps ? model : random_word(&state) & mask;
            uint64_t replacement = random_word(&state) & mask;
            note("operation %d on %zu bytes", operation, width);
            if (!OWNER && fetch) {
                EQUAL(atomic(&window, operation, width, operand, true, replacement), model);
            } else if (!OWNER) {
                atomic(&window, operation, width, operand, false, 0);
                OK(flush());
            }
            model = apply(operation, model, operand, replacement) & mask;
        }
        close_window(&window);
        if (OWNER) {
            EQUAL(value_of(width, memory[0]), model);
            CHECK(!memcmp((uint8_t *)memory + width, &(uint64_t){0}, 8));
        }
    }
}

RMA_CASE(contended_additions_are_not_lost, .ranks = 4)
{
    enum { ADDITIONS = 300 };
    uint64_t counter = 0;
    window_t window = open_window(&counter, sizeof counter);
    for (uint64_t i = 0, least = 0; !OWNER && i < ADDITIONS; i++) {
        uint64_t old = atomic(&window, UCP_ATOMIC_OP_ADD, 8, 1, i % 10 == 0, least);
        CHECK(old >= least);
        least = old + (i % 10 == 0);
    }
    if (!OWNER)
        OK(flush());
    close_window(&window);
    if (OWNER)
        EQUAL(counter, ADDITIONS * (me.ranks - 1));
}

static void ignore_completion(void *request UNUSED, ucs_status_t status UNUSED)
{
}

RMA_CASE(the_old_calls)
{
    uint64_t memory[2] = {0}, wide = 0;
    window_t window = open_window(memory, sizeof memory);
    if (!OWNER) {
        uint64_t first = window.address, second = first + 8, value = 5;
        uint32_t narrow;
        OK(ucp_put(EP, &value, 8, first, window.key));
        OK(flush());
        OK(ucp_get(EP, &wide, 8, first, window.key));
        EQUAL(wide, 5);
        value = 0;
        OK(await_request(ucp_put_nb(EP, &value, 8, first, window.key, ignore_completion)));
        OK(flush());
        OK(await_request(ucp_get_nb(EP, &wide, 8, first, window.key, ignore_completion)));
        EQUAL(wide, 0);

        OK(ucp_atomic_post(EP, UCP_ATOMIC_POST_OP_OR, 6, 8, first, window.key));
        OK(ucp_atomic_add32(EP, 7, second, window.key));
        OK(flush());
        wide = 40;
        OK(await_request(ucp_atomic_fetch_nb(EP, UCP_ATOMIC_FETCH_OP_CSWAP, 6, &wide, 8, first,
                                             window.key, ignore_completion)));
        EQUAL(wide, 6);
        OK(ucp_atomic_fadd64(EP, 2, first, window.key, &wide));
        EQUAL(wide, 40);
        OK(ucp_atomic_cswap32(EP, 7, 9, second, window.key, &narrow));
        EQUAL(narrow, 7);
        OK(ucp_atomic_swap32(EP, 0, second, window.key, &narrow));
        EQUAL(narrow, 9);
    }
    close_window(&window);
    CHECK(!OWNER || (memory[0] == 42 && memory[1] == 0));
}

RMA_CASE(access_outside_the_window_is_reported_and_not_done,
         .beyond_upstream = "does not promise to check the range")
{
    enum { SIZE = 4096 };
    static const int64_t offsets[] = {-16, -1, SIZE - 15, SIZE};
    uint8_t *memory = blank(3 * SIZE), *source = filled(16, 1);
    window_t window = open_window(memory + SIZE, SIZE);
    for (size_t i = 0; !OWNER && i < LENGTH(offsets); i++) {
        note("offset %d", (int)offsets[i]);
        ucs_status_t at_once = put(&window, offsets[i], source, 16);
        CHECK(UCS_STATUS_IS_ERR(at_once) || UCS_STATUS_IS_ERR(flush()));
        CHECK(UCS_STATUS_IS_ERR(get(&window, offsets[i], source, 16)));
        /* The endpoint is still good. */
        flush();
        OK(get(&window, SIZE - 16, memory, 16));
        OK(flush());
    }
    close_window(&window);
    CHECK(is_blank(memory, 3 * SIZE));
    discard(memory);
    discard(source);
}

RMA_CASE(a_put_to_unmapped_memory_is_reported_by_the_next_flush,
         .beyond_upstream = "does not promise to check the range")
{
    uint8_t *memory = blank(64), *source = filled(64, 1);
    window_t window = open_window(memory, 64);
    if (OWNER)
        OK(ucp_mem_unmap(me.context, window.handle));
    BARRIER();
    if (!OWNER) {
        OK(put(&window, 0, source, 64));
        CHECK(UCS_STATUS_IS_ERR(flush()));
        OK(flush());
        ucp_rkey_destroy(window.key);
    }
    BARRIER();
    CHECK(is_blank(memory, 64));
    discard(memory);
    discard(source);
}
