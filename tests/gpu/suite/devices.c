/* What only GPUs bring: kinds of memory, several devices, contexts and mappings between processes. */
#include "../../conformance/harness/window.h"

/* It goes by rendezvous, and fills a staging buffer more than twice. */
#define LONG (MIB + 300007)

CASE(every_pair_of_kinds)
{
    static const size_t sizes[] = {5, 40001, LONG};
    for (kind_t from = 0; from < KINDS; from++) {
        for (kind_t to = 0; to < KINDS; to++) {
            for (size_t i = 0; i < LENGTH(sizes) && gpu_has(from) && gpu_has(to); i++) {
                note("%zu bytes from %s to %s", sizes[i], kind_names[from], kind_names[to]);
                place_buffers(SENDER ? from : to, me.rank);
                pass_message((from * KINDS + to) * LENGTH(sizes) + i, sizes[i]);
            }
        }
    }
}

static void finish_with_type(ucs_status_ptr_t request)
{
    ucp_request_attr_t attributes = {.field_mask = UCP_REQUEST_ATTR_FIELD_MEM_TYPE};
    CHECK(UCS_PTR_IS_PTR(request));
    OK(ucp_request_query(request, &attributes));
    EQUAL(attributes.mem_type, buffer_type());
    OK(await_request(request));
}

static void use_in_every_operation(uint8_t *buffer, size_t size, const window_t *window, void **data)
{
    const ucp_request_param_t params = {.op_attr_mask = UCP_OP_ATTR_FLAG_NO_IMM_CMPL};
    const ucp_request_param_t of_list = with_datatype(params, ucp_dt_make_iov());
    ucp_dt_iov_t list[] = {{buffer, 8}, {buffer + 8, size - 8}};
    if (SENDER) {
        finish_with_type(ucp_tag_send_nbx(EP, buffer, size, 1, &params));
        finish_with_type(ucp_tag_send_sync_nbx(EP, list, 2, 2, &of_list));
        finish_with_type(ucp_am_send_nbx(EP, 1, NULL, 0, buffer, size, &params));
        finish_with_type(ucp_stream_send_nbx(EP, buffer, size, &params));
        return;
    }
    finish_with_type(ucp_tag_msg_recv_nbx(me.worker, buffer, size, take_message(1, size), &params));
    finish_with_type(ucp_tag_recv_nbx(me.worker, list, 2, 2, EXACT, &of_list));
    WAIT_UNTIL(*data);
    finish_with_type(ucp_am_recv_data_nbx(me.worker, *data, buffer, size, &params));
    *data = NULL;
    ucp_request_param_t whole = with_flags(params, UCP_STREAM_RECV_FLAG_WAITALL);
    finish_with_type(ucp_stream_recv_nbx(EP, buffer, size, &(size_t){0}, &whole));
    finish_with_type(ucp_put_nbx(EP, buffer, size, window->address, window->key, &params));
    finish_with_type(ucp_get_nbx(EP, buffer, size, window->address, window->key, &params));
}

CASE(a_request_knows_where_its_buffer_lies, .features = EVERY_FEATURE)
{
    static const kind_t kinds[] = {HOST, DEVICE, MANAGED};
    void *data = NULL;
    if (RECEIVER)
        set_handler(1, keep_data, &data, UCP_AM_FLAG_PERSISTENT_DATA);
    window_t window = open_window(REGISTERED, LONG);
    for (size_t i = 0; i < 2 * LENGTH(kinds); i++) {
        size_t size = i % 2 ? LONG : 100;
        note("%zu bytes of %s memory", size, kind_names[kinds[i / 2]]);
        place_buffers(kinds[i / 2], me.rank);
        uint8_t *buffer = filled(size, 1);
        use_in_every_operation(buffer, size, &window, &data);
        verify(buffer, size, 1);
        discard(buffer);
        BARRIER();
    }
    close_window(&window);
}

CASE(a_reused_address_has_its_new_contents_and_kind)
{
    for (ucp_tag_t tag = 0; tag < 8; tag++) {
        place_buffers(SENDER && tag % 4 == 2 ? MANAGED : DEVICE, me.rank + tag / 4);
        pass_message(tag, LONG);
        BARRIER();
    }
}

CASE(a_new_allocation_lies_beside_a_freed_one)
{
    place_buffers(DEVICE, me.rank);
    pass_message(1, 300000);
    pass_message(2, 600000);
}

CASE(many_allocations_are_on_their_way_at_once)
{
    enum { COUNT = 40, SIZE = 600000 };
    op_t ops[COUNT];
    for (int i = 0; i < COUNT; i++) {
        place_buffers(DEVICE, me.rank + i);
        SENDER ? start_send(&ops[i], EP, i, SIZE, i) : start_receive(&ops[i], i, EXACT, SIZE);
    }
    for (int i = 0; i < COUNT; i++)
        SENDER ? finish_send(&ops[i]) : finish_receive(&ops[i], i, SIZE, i);
}

CASE(one_list_spans_the_host_and_two_devices)
{
    static const kind_t kinds[] = {HOST, DEVICE, MANAGED, PINNED, DEVICE};
    ucp_dt_iov_t list[LENGTH(kinds)];
    for (size_t i = 0; i < LENGTH(list); i++) {
        place_buffers(kinds[(i + me.rank) % LENGTH(kinds)], i);
        size_t size = 1 + i * 200003;
        list[i] = (ucp_dt_iov_t){SENDER ? filled(size, i) : blank(size), size};
    }
    ucp_request_param_t params = with_datatype(no_params, ucp_dt_make_iov());
    OK(await_request(SENDER ? ucp_tag_send_nbx(EP, list, LENGTH(list), 1, &params)
                            : ucp_tag_recv_nbx(me.worker, list, LENGTH(list), 1, EXACT, &params)));
    for (size_t i = 0; i < LENGTH(list); i++) {
        if (RECEIVER)
            verify(list[i].buffer, list[i].length, i);
        discard(list[i].buffer);
    }
}

CASE(the_threads_device_stays_as_it_was)
{
    place_buffers(DEVICE, 0);
    int before = gpu_current();
    pass_message(1, LONG);
    EQUAL(gpu_current(), before);
    BARRIER();
    gpu_select(gpu_count() - 1);
    pass_message(2, 100);
    pass_message(3, LONG);
    EQUAL(gpu_current(), gpu_count() - 1);
}

/* Memory of the later kinds is covered once the library has seen some. */
CASE(a_send_does_not_overtake_the_programs_plain_copy)
{
    for (kind_t kind = DEVICE; kind < KINDS && gpu_has(kind); kind++) {
        place_buffers(SENDER ? kind : HOST, 0);
        if (kind >= POOLED)
            pass_message(KINDS + kind, 8);
        uint8_t *buffer = blank(LONG);
        for (int round = 0; round < 2; round++) {
            note("%s memory, round %d", kind_names[kind], round);
            uint8_t *source = SENDER ? filled(LONG, round) : NULL;
            if (SENDER)
                gpu_plain_copy(buffer, source, LONG);
            pass_buffer(kind, buffer, LONG);
            SENDER ? discard(source) : verify(buffer, LONG, round);
        }
        discard(buffer);
    }
}

CASE(a_graph_is_captured_during_transfers, .needs_processes = true)
{
    place_buffers(DEVICE, 0);
    uint8_t *buffer = SENDER ? filled(LONG, 1) : blank(LONG);
    void *stream = gpu_begin_capture(0);
    pass_buffer(1, buffer, 100);
    pass_buffer(2, buffer, LONG);
    gpu_end_capture(0, stream);
    if (RECEIVER)
        verify(buffer, LONG, 1);
    discard(buffer);
}

/* The last reset leaves the library to clean up after a context that is gone. */
CASE(a_device_is_reset_between_transfers, .needs_processes = true)
{
    place_buffers(DEVICE, 0);
    for (ucp_tag_t tag = 0; tag < 6; tag += 2) {
        pass_message(tag, 100);
        pass_message(tag + 1, LONG);
        BARRIER();
        gpu_reset(0);
    }
}

/* The sender gives up after each further turn of both sides, until the transfer is over first. */
CASE(a_forced_close_never_delivers_other_bytes, .needs_processes = true, .handle_errors = true)
{
    place_buffers(DEVICE, me.rank);
    greet();
    for (ucp_tag_t turns = 0; turns < 14; turns++) {
        note("%d turns", (int)turns);
        op_t op;
        if (RECEIVER) {
            await_arrival(turns);
            start_receive(&op, turns, EXACT, LONG);
            tell_number(PEER, 0);
            progress_when_told();
            if (await(&op) == UCS_OK)
                verify(op.buffer, LONG, turns);
        } else {
            ucp_ep_h endpoint = new_endpoint(PEER);
            start_sync_send(&op, endpoint, turns, LONG, turns);
            hear_number(PEER);
            for (ucp_tag_t turn = 0; turn < turns; turn++) {
                progress();
                tell_number(PEER, true);
                hear_number_idle(PEER);
            }
            OK(close_endpoint(endpoint, UCP_EP_CLOSE_FLAG_FORCE));
            await(&op);
            memset(op.buffer, 0, LONG);
            tell_number(PEER, false);
        }
        BARRIER();
        discard(op.buffer);
    }
}

RMA_CASE(an_atomic_has_its_operand_and_its_reply_on_a_gpu)
{
    for (kind_t kind = HOST; kind <= DEVICE; kind += DEVICE) {
        place_buffers(OWNER ? kind : DEVICE, me.rank);
        window_t window = open_window(ALLOCATED, 8);
        if (!OWNER) {
            uint64_t first = UINT64_MAX / 255 * BLANK, words[] = {first, 7};
            uint64_t *on_gpu = memcpy(allocate_buffer(sizeof words), words, sizeof words);
            OK(await_request(start_atomic(&window, 0, UCP_ATOMIC_OP_CSWAP, 8, on_gpu, on_gpu + 1,
                                          no_params)));
            memcpy(words, on_gpu, sizeof words);
            EQUAL(words[1], first);
            EQUAL(fetch_and_add(&window, 0, 1), 7);
            free(on_gpu);
        }
        close_window(&window);
    }
}

RMA_CASE(mapped_memory_has_a_type_and_no_pointer)
{
    ucp_context_attr_t context = {.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
    OK(ucp_context_query(me.context, &context));
    for (kind_t kind = HOST; kind <= MANAGED; kind++) {
        place_buffers(kind, 0);
        CHECK(context.memory_types >> buffer_type() & 1);
        FOR_EACH_ORIGIN(origin) {
            window_t window = open_window(origin, 100);
            void *pointer;
            if (OWNER)
                EQUAL(query_memory(window.handle).mem_type, buffer_type());
            else if (kind >= DEVICE)
                STATUS(ucp_rkey_ptr(window.key, window.address, &pointer), UCS_ERR_UNREACHABLE);
            close_window(&window);
        }
    }
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS |
                      UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
        .length = 100,
        .flags = UCP_MEM_MAP_ALLOCATE,
        .memory_type = gpu_is_cuda() ? UCS_MEMORY_TYPE_ROCM : UCS_MEMORY_TYPE_CUDA,
    };
    ucp_mem_h handle;
    STATUS(ucp_mem_map(me.context, &params, &handle), UCS_ERR_UNSUPPORTED);
}

RMA_CASE(an_access_beyond_a_gpus_region_touches_nothing)
{
    enum { SIZE = 70001 };
    place_buffers(DEVICE, me.rank);
    uint8_t *buffer = OWNER ? blank(SIZE) : filled(SIZE, 1);
    window_t window = share_window(OWNER ? map_memory(buffer, SIZE, 0) : NULL);
    for (int offset = -1; offset <= 1 && !OWNER; offset += 2) {
        ucs_status_t started = put(&window, offset, buffer, SIZE), flushed = flush(&window);
        STATUS(started == UCS_OK ? flushed : started, UCS_ERR_INVALID_ADDR);
        STATUS(get(&window, offset, buffer, SIZE), UCS_ERR_INVALID_ADDR);
    }
    close_window(&window);
    CHECK(!OWNER || is_blank(buffer, SIZE));
    discard(buffer);
}
