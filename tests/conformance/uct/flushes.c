/* What a flush promises of active messages, whatever either process does next. */
#include "pair.h"

#include <poll.h>
#include <sys/wait.h>

static side_t *receiver;
static uint64_t count;
static bool whole_iface;
static int ready[2];

static ucs_status_t try_flush(void)
{
    return whole_iface ? uct_iface_flush(a->iface, 0, NULL) : uct_ep_flush(a->ep, 0, NULL);
}

static void sleep_unless_busy(void)
{
    struct pollfd event = {.events = POLLIN};
    OK(uct_iface_event_fd_get(a->iface, &event.fd));
    if (!uct_worker_progress(a->worker) &&
        uct_iface_event_arm(a->iface, UCT_EVENT_SEND_COMP) == UCS_OK)
        EQUAL(poll(&event, 1, 30000), 1);
}

static void send_and_flush(void)
{
    a->ep = connect_side(a, receiver->device, receiver->address);
    OK(WITH_ROOM(send_number(a->ep, 0)));
    /* The receiver has that one, and stops. */
    UNTIL(poll(&(struct pollfd){ready[0], .events = POLLIN}, 1, 0) == 1);
    for (uint64_t number = 1; number < count; number++)
        OK(WITH_ROOM(send_number(a->ep, number)));
    ucs_status_t status = whole_iface ? try_flush() : uct_ep_flush(a->ep, 0, DONE);
    while (status == UCS_INPROGRESS) {
        sleep_unless_busy();
        status = whole_iface ? try_flush() : completion_calls ? completion.status : status;
    }
    OK(status);
    OK(try_flush());
}

/* The receiver comes back when the sender has exited, or if it `may_block` that, soon. */
static void receive_late(uint64_t messages, bool may_block)
{
    for (int round = 0; round < 2; round++) {
        uint64_t arrived = 0;
        receiver = b, count = messages, whole_iface = round;
        CHECK(!pipe(ready));
        expect_numbers(&arrived);
        peer_t sender = fork_peer(8, send_and_flush);
        UNTIL(arrived == 1);
        uct_ep_h back = connect_side(b, sender.device, sender.iface);
        EQUAL(write(ready[1], "", 1), 1);
        if (may_block)
            usleep(200000);
        else
            await_success(sender.pid);
        /* Over TCP this resets a closed socket, which drops all that it has yet to deliver. */
        uct_ep_am_short(back, ID + 1, 0, NULL, 0);
        UNTIL(arrived == messages);
        if (may_block)
            await_success(sender.pid);
        uct_ep_destroy(back);
        close(ready[0]);
        close(ready[1]);
    }
}

PAIR_CASE(a_flush_needs_no_progress_of_the_receiver, .beyond_upstream = "has no such promise")
{
    receive_late(10, false);
}

PAIR_CASE(flushed_messages_survive_their_sender, .beyond_upstream = "has no such promise")
{
    receive_late(1000, true);
}

PAIR_CASE(a_flush_of_the_interface_reports_lost_messages, .beyond_upstream = "does not look")
{
    peer_t peer = fork_peer(8, serve_forever);
    uct_ep_h ep = connect_side(a, peer.device, peer.iface);
    OK(WITH_ROOM(uct_ep_am_short(ep, ID, 0, NULL, 0)));
    flush_ep(ep);
    kill_peer(&peer);
    OK(send_number(ep, 0));
    ucs_status_t status;
    UNTIL((status = uct_iface_flush(a->iface, 0, NULL)) != UCS_INPROGRESS);
    STATUS(status, DEATH);
    uct_ep_destroy(ep);
}
