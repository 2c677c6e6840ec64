/* Peers that are stopped, that fork, and that die without a word. */
#include "faults.h"

#include <signal.h>
#include <sys/wait.h>

CASE(a_stopped_peer_slows_its_sender, .handle_errors = true)
{
    enum { SIZE = 10000, MOST = 20000 };
    greet();
    if (RECEIVER) {
        tell_number(PEER, getpid());
        raise(SIGSTOP);
        for (size_t count = hear_number_idle(PEER); count > 0; count--)
            receive_message(1, SIZE);
        return;
    }
    pid_t peer = hear_number(PEER);
    size_t count = 0, before = heap_in_use();
    op_t op;
    for (;; finish_send(&op)) {
        CHECK(++count < MOST);
        start_send(&op, EP, 1, SIZE, 1);
        for (double end = now() + 2; !op.done && now() < end;)
            progress();
        if (!op.done)
            break;
    }
    CHECK(heap_in_use() < before + MIB);
    tell_number(PEER, count);
    /* Again and again, in case it had yet to stop. */
    WAIT_UNTIL(!kill(peer, SIGCONT) && op.done);
    finish_send(&op);
    EQUAL(endpoint_errors.count, 0);
}

#define WITH_A_DEATH .handle_errors = true, .rank_1_dies = true

CASE(a_death_is_noticed_before_any_message, WITH_A_DEATH)
{
    if (me.rank == 1) {
        hear_number(PEER);
        raise(SIGKILL);
    }
    tell_number(PEER, 0);
    WAIT_UNTIL(endpoint_errors.count);
}

CASE(a_death_is_noticed_though_a_forked_child_lives_on, WITH_A_DEATH)
{
    greet();
    if (me.rank == 1) {
        if (fork())
            raise(SIGKILL);
        await_exit_idle(PEER);
        _exit(0);
    }
    WAIT_UNTIL(endpoint_errors.count);
    tell_number(PEER, 0);
}

CASE(a_forked_child_talks_through_a_context_of_its_own, .handle_errors = true,
     .features = EVERY_FEATURE)
{
    greet();
    if (me.rank == 0) {
        receive_message(1, MIB);
    } else if (!fork()) {
        me.worker = new_worker(me.context = new_context(&tag_params), UCS_THREAD_MODE_SINGLE);
        send_message(new_endpoint(0), 1, MIB);
        exit(0);
    } else {
        int status;
        CHECK(wait(&status) > 0 && status == 0);
    }
    exchange_everything();
    EQUAL(endpoint_errors.count, 0);
    BARRIER();
}
