/* Short sends and puts, which the HCA takes inline, and long ones that need no copy. */
#include "../../conformance/harness/window.h"
#include "cases.h"

enum { COUNT = 2000 };

static void check_mostly_unsignalled(const fabric_port_t *before)
{
    const fabric_port_t *after = own_port("mlx5_0");
    CHECK(after->inline_wrs - before->inline_wrs >= COUNT * 9 / 10);
    CHECK(after->signalled_wrs - before->signalled_wrs < COUNT / 4);
}

CASE(short_sends_are_mostly_unsignalled)
{
    greet();
    fabric_port_t before = *own_port("mlx5_0");
    for (int i = 0; i < COUNT; i++)
        pass_message(i, 8);
    if (SENDER)
        check_mostly_unsignalled(&before);
}

static void put_word(const window_t *window, uint64_t index)
{
    uint64_t address = window->address + index * sizeof index;
    OK(await_request(ucp_put_nbx(EP, &index, sizeof index, address, window->key, &no_params)));
}

static void check_words(const window_t *window)
{
    BARRIER();
    for (uint64_t i = 0; OWNER && i < COUNT; i++)
        EQUAL(((uint64_t *)window->bytes)[i], i);
}

static window_t open_connected_window(void)
{
    window_t window = open_window(REGISTERED, COUNT * 8);
    if (!OWNER) {
        put_word(&window, 0);
        OK(flush(&window));
    }
    return window;
}

static window_t open_unmapped_window(void)
{
    window_t window = open_window(REGISTERED, 64);
    BARRIER();
    if (OWNER)
        OK(ucp_mem_unmap(me.context, window.handle));
    BARRIER();
    return window;
}

RMA_CASE(short_puts_are_mostly_unsignalled)
{
    window_t window = open_connected_window();
    if (!OWNER) {
        fabric_port_t before = *own_port("mlx5_0");
        for (int i = 0; i < COUNT; i++) {
            put_word(&window, i);
            if (i % 100 == 0)
                OK(flush(&window));
        }
        OK(flush(&window));
        check_mostly_unsignalled(&before);
    }
    check_words(&window);
    close_window(&window);
}

RMA_CASE(puts_to_a_stalled_peer_get_requests)
{
    window_t window = open_connected_window();
    if (!OWNER) {
        static uint8_t bytes[COUNT * 8];
        void *request = NULL;
        own_port("mlx5_0")->is_cut = true;
        for (int i = 0; i < COUNT && !request; i++)
            request = ucp_put_nbx(EP, bytes, sizeof bytes, window.address, window.key, &no_params);
        CHECK(UCS_PTR_IS_PTR(request));
        own_port("mlx5_0")->is_cut = false;
        OK(await_request(request));
        OK(flush(&window));
    }
    close_window(&window);
}

/* The event and the completion are both there when the worker next looks. */
RMA_CASE(a_refusal_that_raises_an_event_spares_the_link)
{
    window_t window = open_connected_window(), gone = open_unmapped_window();
    if (!OWNER) {
        put_word(&gone, 1);
        usleep(300000);
        STATUS(flush(&window), UCS_ERR_INVALID_ADDR);
        put_word(&window, 1);
        OK(flush(&window));
        ucp_rkey_destroy(gone.key);
    }
    close_window(&window);
}

/* The HCA drops every later WR of the QP, and has the only other copy of their bytes. */
RMA_CASE(a_refused_put_loses_no_other)
{
    window_t window = open_connected_window(), gone = open_unmapped_window();
    if (!OWNER) {
        for (int i = 0; i < COUNT; i++) {
            put_word(&window, i);
            if (i == 20 || i == 25)
                put_word(&gone, 1);
        }
        STATUS(flush(&window), UCS_ERR_INVALID_ADDR);
        OK(flush(&window));
        ucp_rkey_destroy(gone.key);
    }
    check_words(&window);
    close_window(&window);
}

/* Each side's region is registered once, however its parts are used, and with no cache. */
CASE(a_buffer_with_a_handle_is_read_from_16_kib, .setting = "UCX_RCACHE_ENABLE=n")
{
    enum { SIZE = 16 * KIB, PARTS = 8, TOTAL = PARTS * 4 * SIZE };
    uint8_t *bytes = blank(TOTAL);
    ucp_request_param_t params = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_MEMH | UCP_OP_ATTR_FLAG_FAST_CMPL,
        .memh = map_memory(bytes, TOTAL, 0),
    };
    fabric_port_t *port = own_port("mlx5_0"), before = {0};
    for (int i = 0; i < PARTS; i++) {
        uint8_t *part = bytes + i * 4 * SIZE;
        size_t size = i % 2 ? SIZE : 4 * SIZE;
        before = i == 1 ? *port : before;
        if (SENDER)
            fill(part, size, i);
        OK(await_request(SENDER ? ucp_tag_send_nbx(EP, part, size, 1, &params)
                                : ucp_tag_recv_nbx(me.worker, part, size, 1, EXACT, &params)));
        if (RECEIVER)
            verify(part, size, i);
    }
    EQUAL(port->registrations, before.registrations);
    EQUAL(port->read_bytes - before.read_bytes, SENDER ? 0 : 16 * SIZE);
    uint64_t pinned = port->pinned_bytes;
    OK(ucp_mem_unmap(me.context, params.memh));
    EQUAL(pinned - port->pinned_bytes, TOTAL);
    discard(bytes);
}
