/*
 * A crowd of processes that all send to each other in every protocol, while their supervisor kills
 * and replaces them. They meet on a board in shared memory, which bypasses the library.
 */
#ifndef CROWD_H
#define CROWD_H

#include "../../conformance/harness/window.h"

#include <stdatomic.h>

#define SEATS 8

/* The kinds of message, which are numbered and counted apart. */
typedef enum { EXPECTED, PROBED, CANCELLABLE, ACTIVE, STREAMED, KINDS } kind_t;

/* A member's id is never 0, tells its seat, and is above those of the seat's earlier members. */
typedef uint32_t member_t;
#define SEAT_OF(member) ((member) % SEATS)

typedef struct {
    size_t descriptors, mappings, heap;
} usage_t;

typedef struct {
    /* The supervisor writes these. */
    _Atomic member_t occupant, doomed;
    _Atomic double killed_at;

    /* The occupant writes the rest. What is not atomic holds once the field after it says so. */
    uint8_t address[1024], keys[2][512];
    uint64_t bases[2];
    _Atomic member_t published;
    usage_t usage;
    _Atomic unsigned surveyed;

    _Atomic unsigned rested;
    _Atomic uint64_t operations;
    /* By the peer's seat: what has arrived from it, and its last member whose end was seen. */
    _Atomic uint64_t received[SEATS][KINDS];
    _Atomic member_t buried[SEATS];
    /* How long it took to see that end, or 0 if the two had not met. */
    _Atomic double notice_seconds[SEATS];
} seat_t;

typedef struct {
    uint64_t seed;
    /* Members differ in their settings, and leave the CPU to other programs. */
    bool is_varied;
    /* While `rest` is odd, nothing new is started. */
    _Atomic unsigned rest, survey;
    _Atomic bool is_over;
    _Atomic uint64_t cancelled, verified;
    seat_t seats[SEATS];
} board_t;

extern board_t *board;

/* The supervisor */

void open_board(bool is_varied);
uint64_t random_below(uint64_t limit);
void fill_seat(int seat);
/* Waits until the member is at a random point of its life, which may be its start. */
void await_random_moment(int seat);
/* Kills the members in the seats of a bit mask, and waits until all others have noticed. */
void kill_seats(unsigned mask);
void stop_seat_for(int seat, unsigned microseconds);
/* Waits until every message between the members has arrived, and holds them there. */
void begin_rest(void);
void end_rest(void);
usage_t survey_seat(int seat);
/* Ends the members in good order, after a last rest, and prints what was measured. */
void dismiss(void);

/* A member */

/* Memory for puts and gets has two stripes for each seat, which its members take in turn. */
#define STRIPE (200 * KIB)
#define LONGEST MIB

typedef struct task {
    void *request;
    ucs_status_t status;
    bool is_running;
    ucp_tag_t tag;
    uint8_t *buffer;
    size_t size;
    ucp_dt_iov_t halves[2];
    struct task *next;
} task_t;

/* What a member does with one peer. */
typedef struct {
    member_t peer;
    ucp_ep_h endpoint;
    bool has_failed;
    window_t windows[2];
    task_t sends[6], read, access;
    uint64_t started[KINDS], sent[KINDS], records_read;
    unsigned access_step;
    uint64_t fetched, next_count[2];
} session_t;

extern member_t self;
extern uint64_t member_random;

_Noreturn void be_member(member_t id);
bool is_doomed(member_t member);

void begin_task(task_t *task, ucs_status_ptr_t result);
/* True once, when a running task has ended. */
bool has_ended(task_t *task);
/* Whether it succeeded. Only what concerns a peer that is being killed may fail. */
bool succeeded(const task_t *task, member_t peer);

/* A message's tag says who sent it, its kind and its number, and fixes its size and its bytes. */
ucp_tag_t tag_of(member_t sender, kind_t kind, uint64_t number);
size_t size_of(ucp_tag_t tag);
#define SENDER_OF(tag) ((member_t)((tag) >> 40))
#define KIND_OF(tag) ((kind_t)((tag) >> 32 & 0xff))
#define KIND_MASK ((ucp_tag_t)0xff << 32)

/* These return whether anything is still under way. */
bool send_to(session_t *session, bool may_start);
bool access_memory_of(session_t *session, bool may_start);
bool receive_from_all(bool is_resting);
bool read_stream_of(session_t *session);
void start_receiving(void);
void stop_receiving(void);

#endif
