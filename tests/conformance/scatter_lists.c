/* Puts whose two sides are lists: ucp_dt_make_sgl(). */
#include "harness/window.h"

#define LIST_CASE(name, ...)                                                                   \
    RMA_CASE(name, .beyond_upstream = "cannot put lists on these transports", __VA_ARGS__)

enum { MAX_ELEMENTS = 12, GAP = 5 };

/* The elements go to the two windows in turn, and leave a gap after each. */
typedef struct {
    size_t count;
    void *buffers[MAX_ELEMENTS];
    size_t lengths[MAX_ELEMENTS], blocks[MAX_ELEMENTS], strides[MAX_ELEMENTS];
    size_t totals[MAX_ELEMENTS], offsets[MAX_ELEMENTS];
    uint64_t addresses[MAX_ELEMENTS];
    ucp_rkey_h keys[MAX_ELEMENTS];
    window_t windows[2];
    ucp_dt_local_sgl_t local;
    ucp_dt_remote_sgl_t remote;
} lists_t;

static void open_lists(lists_t *lists, bool strided)
{
    size_t end = 0;
    *lists = (lists_t){.count = sample_count()};
    for (size_t i = 0; i < lists->count; i++) {
        size_t blocks = strided ? (i + 1) % 4 : 1, length = sample_size(i), total = blocks * length;
        uint8_t *packed = filled(total, i), *buffer = blank(blocks * (length + i));
        for (size_t block = 0; block < blocks; block++)
            memcpy(buffer + block * (length + i), packed + block * length, length);
        discard(packed);
        lists->buffers[i] = buffer;
        lists->lengths[i] = length;
        lists->blocks[i] = blocks;
        lists->strides[i] = length + i;
        lists->totals[i] = total;
        lists->offsets[i] = end;
        end += total + GAP;
    }
    FOR_EACH_ORIGIN(origin)
        lists->windows[origin] = open_window(origin, end);
    for (size_t i = 0; i < lists->count; i++) {
        lists->addresses[i] = lists->windows[i % 2].address + lists->offsets[i];
        lists->keys[i] = lists->windows[i % 2].key;
    }
    lists->local = (ucp_dt_local_sgl_t){
        .field_mask = UCP_DT_LOCAL_SGL_FIELD_BUFFERS | UCP_DT_LOCAL_SGL_FIELD_LENGTHS,
        .buffers = lists->buffers,
        .lengths = lists->lengths,
        .counts = lists->blocks,
        .strides = lists->strides,
    };
    if (strided)
        lists->local.field_mask |= UCP_DT_LOCAL_SGL_FIELD_COUNTS | UCP_DT_LOCAL_SGL_FIELD_STRIDES;
    lists->remote = (ucp_dt_remote_sgl_t){
        .field_mask = UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS | UCP_DT_REMOTE_SGL_FIELD_LENGTHS |
                      UCP_DT_REMOTE_SGL_FIELD_RKEYS,
        .remote_addrs = lists->addresses,
        .lengths = lists->totals,
        .rkeys = lists->keys,
    };
}

/* Returns the first error of the put and of the flush that follows it. */
static ucs_status_t put_lists(const lists_t *lists, size_t remote_count)
{
    op_t op;
    ucp_dt_local_sgl_t local = lists->local;
    ucp_dt_remote_sgl_t remote = lists->remote;
    ucp_request_param_t params = send_params(&op);
    params.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REMOTE_DATATYPE |
                           UCP_OP_ATTR_FIELD_REMOTE | UCP_OP_ATTR_FIELD_REMOTE_COUNT;
    params.datatype = params.remote_datatype = ucp_dt_make_sgl();
    params.remote = &remote;
    params.remote_count = remote_count;
    started(&op, ucp_put_nbx(EP, &local, lists->count, UCP_REMOTE_ADDR_INVALID, UCP_RKEY_INVALID,
                             &params));
    /* The library has copied the descriptors. */
    explicit_bzero(&local, sizeof local);
    explicit_bzero(&remote, sizeof remote);
    ucs_status_t status = await(&op);
    for (size_t i = 0; status == UCS_OK && i < lists->count; i++)
        memset(lists->buffers[i], 0, lists->blocks[i] * lists->strides[i]);
    ucs_status_t flushed = flush(&lists->windows[0]);
    return status != UCS_OK ? status : flushed;
}

static void close_lists(lists_t *lists, bool were_put)
{
    BARRIER();
    for (size_t i = 0; i < lists->count; i++) {
        size_t offset = lists->offsets[i], total = lists->totals[i], written = were_put ? total : 0;
        note("element %zu", i);
        if (OWNER) {
            verify(lists->windows[i % 2].bytes + offset, written, i);
            CHECK(is_blank(lists->windows[i % 2].bytes + offset + written, total - written + GAP));
            CHECK(is_blank(lists->windows[!(i % 2)].bytes + offset, total + GAP));
        }
        discard(lists->buffers[i]);
    }
    FOR_EACH_ORIGIN(origin)
        close_window(&lists->windows[origin]);
}

LIST_CASE(each_element_goes_to_its_own_place)
{
    for (int strided = 0; strided < 2; strided++) {
        lists_t lists;
        open_lists(&lists, strided);
        if (!OWNER)
            OK(put_lists(&lists, lists.count));
        close_lists(&lists, true);
    }
}

LIST_CASE(lists_that_do_not_match_are_refused_whole)
{
    lists_t lists;
    open_lists(&lists, false);
    if (!OWNER) {
        STATUS(put_lists(&lists, lists.count - 1), UCS_ERR_INVALID_PARAM);
        lists.lengths[lists.count - 1]--;
        STATUS(put_lists(&lists, lists.count), UCS_ERR_INVALID_PARAM);
        lists.lengths[lists.count - 1]++;
        lists.remote.field_mask &= ~UCP_DT_REMOTE_SGL_FIELD_RKEYS;
        STATUS(put_lists(&lists, lists.count), UCS_ERR_INVALID_PARAM);
    }
    close_lists(&lists, false);
}

LIST_CASE(an_element_outside_its_window_is_reported)
{
    FOR_EACH_ORIGIN(origin) {
        lists_t lists;
        open_lists(&lists, false);
        /* The first element is empty, so give it a byte that goes astray. */
        discard(lists.buffers[0]);
        lists.buffers[0] = filled(1, 0);
        lists.lengths[0] = 1;
        lists.remote.field_mask &= ~UCP_DT_REMOTE_SGL_FIELD_LENGTHS;
        lists.keys[0] = lists.windows[origin].key;
        lists.addresses[0] = lists.windows[origin].address - 1;
        size_t count = lists.count;
        lists.count = 1;
        if (!OWNER)
            CHECK(UCS_STATUS_IS_ERR(put_lists(&lists, 1)));
        lists.count = count;
        close_lists(&lists, false);
    }
}
