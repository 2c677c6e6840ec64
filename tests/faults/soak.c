/* Eight processes of mixed settings, which are stopped, killed and replaced for a long time. */
#include "crowd/crowd.h"

CASE(survivors_lose_nothing, .bare = true)
{
    const char *chosen = getenv("UCXRS_TEST_SOAK_SECONDS");
    unsigned seconds = chosen ? (unsigned)atoi(chosen) : options.form == LONG_FORM ? 600 : 5;
    open_board(true);
    for (int seat = 0; seat < SEATS; seat++)
        fill_seat(seat);
    double end = now() + seconds;
    for (unsigned round = 1; round < 4 || now() < end; round++) {
        /* The first two live through it all, and lower seats longer than higher ones. */
        unsigned victims = 0;
        for (unsigned count = 1 + random_below(2); count > 0; count--)
            victims |= 1 << (SEATS - 1 - random_below(1 + random_below(SEATS - 2)));
        usleep(random_below(400000));
        if (random_below(4) == 0)
            stop_seat_for(random_below(SEATS), random_below(300000));
        await_random_moment(__builtin_ctz(victims));
        kill_seats(victims);
        for (int seat = 0; seat < SEATS; seat++)
            if (victims >> seat & 1)
                fill_seat(seat);
        if (round % 8 == 0) {
            begin_rest();
            end_rest();
        }
    }
    dismiss();
}
