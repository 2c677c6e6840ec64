/* A link ends once neither side has an endpoint on it, and an endpoint that meets that end works. */
#include "pair.h"

#define LINK_CASE(name) UCT_CASE(name, .beyond_upstream = "has a connection for each endpoint")

static void progress_alone(side_t *side)
{
    for (double end = now() + 0.005; now() < end;)
        pace(uct_worker_progress(side->worker));
}

/* Writes to `b`'s region. Within a host that needs no call of `b`'s. */
static void put_to(const region_t *region, uint64_t seed)
{
    uct_iov_t iov = {filled(8, seed), 8, .count = 1};
    if (HAS(INTER_NODE))
        OK(RUN(put_entry(a->ep, &iov, region->address, region->key.rkey, DONE)));
    else
        OK(put_entry(a->ep, &iov, region->address, region->key.rkey, NULL));
    verify(region->bytes, 8, seed);
    discard(iov.buffer);
}

static void meet_the_close(bool b_comes_back)
{
    uint64_t arrived = 0;
    open_domain();
    a = open_side((uct_iface_params_t){0});
    b = open_side((uct_iface_params_t){0});
    region_t region = open_region(8, UCT_MD_MEM_ACCESS_ALL);
    const size_t before = open_descriptors();
    a->ep = connect_side(a, b->device, b->address);
    b->ep = connect_side(b, a->device, a->address);
    put_to(&region, 1);
    if (HAS(AM_SHORT))
        pass_first_number(&arrived);
    uct_ep_destroy(a->ep);
    uct_ep_destroy(b->ep);

    /* `b` asks to close the link and `a` agrees, which `b` has yet to hear. */
    usleep(150000);
    progress_alone(b);
    progress_alone(a);
    a->ep = connect_side(a, b->device, b->address);
    /* An HCA may have yet to confirm the first message. */
    ucs_status_t flushed = uct_ep_flush(a->ep, 0, NULL);
    CHECK(flushed == UCS_OK || (IS_RDMA && flushed == UCS_INPROGRESS));
    b->ep = b_comes_back ? connect_side(b, a->device, a->address) : NULL;
    put_to(&region, 2);
    if (HAS(AM_SHORT)) {
        OK(WITH_ROOM(send_number(a->ep, 1)));
        UNTIL(arrived == 2);
    }
    for (double end = now() + 0.02; now() < end;)
        turn();
    put_to(&region, 3);

    uct_ep_destroy(a->ep);
    if (b->ep)
        uct_ep_destroy(b->ep);
    a->ep = b->ep = NULL;
    UNTIL(open_descriptors() == before);
    EQUAL(a->errors + b->errors, 0);
    close_region(&region);
    close_all();
}

LINK_CASE(a_new_endpoint_follows_a_link_that_closes)
{
    meet_the_close(false);
}

LINK_CASE(a_new_endpoint_calls_the_close_off)
{
    meet_the_close(true);
}
