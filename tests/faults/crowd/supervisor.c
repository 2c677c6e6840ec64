/* Starting, stopping and killing the members of a crowd. It never calls the library. */
#include "crowd.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define PATIENCE_SECONDS 60
#define FOR_EACH_OCCUPIED(seat)                                                                \
    for (seat_t *seat = board->seats; seat < board->seats + SEATS; seat++)                     \
        if (seat->occupant)

board_t *board;

static pid_t processes[SEATS];
static uint64_t random_state;
static unsigned kills, notices;
static double notice_sum, notice_worst;

static void idle(double since)
{
    int status;
    pid_t ended = waitpid(-1, &status, WNOHANG);
    if (ended > 0)
        fail("a member has ended by itself with status %#x, after %u kills", status, kills);
    if (now() > since + PATIENCE_SECONDS)
        fail("still waiting, after %u kills", kills);
    usleep(200);
}

#define IDLE_UNTIL(condition)                                                                  \
    for (double since = (HERE, now()); !(condition);)                                          \
    idle(since)

void open_board(bool is_varied)
{
    /* Each step has a time limit of its own. */
    alarm(0);
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(board != MAP_FAILED);
    const char *seed = getenv("UCXRS_TEST_SEED");
    random_state = board->seed = seed ? strtoull(seed, NULL, 0) : 1;
    board->is_varied = is_varied;
}

uint64_t random_below(uint64_t limit)
{
    return next_random(&random_state) % limit;
}

void fill_seat(int index)
{
    seat_t *seat = &board->seats[index];
    member_t id = (seat->doomed ? seat->doomed : (member_t)index) + SEATS;
    seat->operations = seat->rested = 0;
    for (int other = 0; other < SEATS; other++)
        for (kind_t kind = 0; kind < KINDS; kind++)
            seat->received[other][kind] = board->seats[other].received[index][kind] = 0;
    seat->occupant = id;
    fflush(stdout);
    CHECK((processes[index] = fork()) >= 0);
    if (!processes[index]) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        be_member(id);
    }
}

void await_random_moment(int seat)
{
    uint64_t operations = random_below(8) ? random_below(100) : 0;
    IDLE_UNTIL(board->seats[seat].operations >= operations);
    usleep(random_below(1000));
}

static void await_burial(int index)
{
    member_t victim = board->seats[index].doomed;
    FOR_EACH_OCCUPIED(seat) {
        note("member %u has to notice the end of %u", seat->occupant, victim);
        IDLE_UNTIL(seat->buried[index] == victim);
        double seconds = seat->notice_seconds[index];
        notices += seconds > 0;
        notice_sum += seconds;
        notice_worst = seconds > notice_worst ? seconds : notice_worst;
    }
}

void kill_seats(unsigned mask)
{
    for (int index = 0; index < SEATS; index++) {
        seat_t *seat = &board->seats[index];
        if (!(mask >> index & 1))
            continue;
        int status;
        seat->killed_at = now();
        seat->doomed = atomic_exchange(&seat->occupant, 0);
        CHECK(!kill(processes[index], SIGKILL));
        CHECK(waitpid(processes[index], &status, 0) > 0);
        CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
        kills++;
    }
    for (int index = 0; index < SEATS; index++)
        if (mask >> index & 1)
            await_burial(index);
}

void stop_seat_for(int seat, unsigned microseconds)
{
    CHECK(!kill(processes[seat], SIGSTOP));
    usleep(microseconds);
    CHECK(!kill(processes[seat], SIGCONT));
}

void begin_rest(void)
{
    board->rest++;
    FOR_EACH_OCCUPIED(seat) {
        note("what member %u has sent has to arrive", seat->occupant);
        IDLE_UNTIL(seat->rested == board->rest);
    }
}

void end_rest(void)
{
    board->rest++;
}

usage_t survey_seat(int seat)
{
    board->survey++;
    IDLE_UNTIL(board->seats[seat].surveyed == board->survey);
    return board->seats[seat].usage;
}

void dismiss(void)
{
    begin_rest();
    board->is_over = true;
    FOR_EACH_OCCUPIED(seat) {
        int status;
        CHECK(waitpid(processes[seat - board->seats], &status, 0) > 0);
        EQUAL(status, 0);
    }
    CHECK(notices > 0);
    printf("seed %" PRIu64 ": %u kills, noticed after %.1f ms on average and %.1f ms at worst; "
           "%" PRIu64 " sends cancelled; %" PRIu64 " bytes checked\n",
           board->seed, kills, notice_sum / notices * 1e3, notice_worst * 1e3, board->cancelled,
           board->verified);
}
