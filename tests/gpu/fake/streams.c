/* Streams that put their work off for as long as they may, and events. */
#include "core.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

/* How often an event says that its work goes on, before that is done. */
#define DELAYS 3

typedef struct job {
    struct job *next;
    void (*function)(void *);
    void *argument;
} job_t;

/* Neither a stream nor an event is ever freed, so a later use of one is noticed. */
typedef struct {
    int device;
    uint64_t epoch;
    bool is_destroyed;
} life_t;

struct stream {
    life_t life;
    stream_t *older;
    job_t *first, **end;
    uint64_t issued, done;
};

struct event {
    life_t life;
    stream_t *stream;
    uint64_t place;
    int delays;
    struct timespec reached;
};

static stream_t *newest;

static bool is_alive(const life_t *life)
{
    return !life->is_destroyed && life->epoch == fake_epoch(life->device);
}

static void check(const life_t *life)
{
    if (!is_alive(life))
        fake_misuse("a stream or an event was used after its end");
}

stream_t *fake_new_stream(int device)
{
    LOCKED;
    stream_t *stream = malloc(sizeof *stream);
    *stream = (stream_t){{device, fake_epoch(device), false}, newest, .end = &stream->first};
    return newest = stream;
}

void fake_enqueue(stream_t *stream, void (*function)(void *), void *argument)
{
    LOCKED;
    if (!stream) {
        function(argument);
        free(argument);
        return;
    }
    check(&stream->life);
    job_t *job = malloc(sizeof *job);
    *job = (job_t){NULL, function, argument};
    *stream->end = job;
    stream->end = &job->next;
    stream->issued++;
}

static void run_until(stream_t *stream, uint64_t place)
{
    for (; stream->done < place; stream->done++) {
        job_t *job = stream->first;
        if (!(stream->first = job->next))
            stream->end = &stream->first;
        job->function(job->argument);
        free(job->argument);
        free(job);
    }
}

typedef struct {
    uintptr_t to, from;
    size_t length;
    uint64_t to_id, from_id;
} copy_t;

static void copy(void *argument)
{
    copy_t *it = argument;
    if (fake_find(it->to).id != it->to_id || fake_find(it->from).id != it->from_id)
        fake_misuse("memory was released during a copy");
    memmove(fake_reach(it->to, it->length), fake_reach(it->from, it->length), it->length);
}

int fake_copy(stream_t *stream, uintptr_t to, uintptr_t from, size_t length)
{
    if (!length)
        return 0;
    /* The null stream stands for a kernel of the application's that is running already. */
    allocation_t source = fake_find(from), target = fake_find(to);
    if (!stream && from < source.unflushed[1] && source.unflushed[0] < from + length)
        fake_misuse("what an HCA has written is read before it was flushed");
    if (stream && (source.unflushed[1] || target.unflushed[1]))
        fake_flush(source.unflushed[1] ? from : to);
    copy_t *it = malloc(sizeof *it);
    *it = (copy_t){to, from, length, target.id, source.id};
    fake_enqueue(stream, copy, it);
    return 0;
}

int fake_synchronize(stream_t *stream)
{
    LOCKED;
    fake_forbid_during_capture();
    if (stream) {
        check(&stream->life);
        run_until(stream, stream->issued);
    }
    return 0;
}

int fake_synchronize_device(int device)
{
    LOCKED;
    for (stream_t *stream = newest; stream; stream = stream->older)
        if (stream->life.device == device && is_alive(&stream->life))
            run_until(stream, stream->issued);
    return 0;
}

int fake_destroy_stream(stream_t *stream)
{
    LOCKED;
    fake_synchronize(stream);
    stream->life.is_destroyed = true;
    return 0;
}

event_t *fake_new_event(int device)
{
    event_t *event = malloc(sizeof *event);
    *event = (event_t){.life = {device, fake_epoch(device), false}};
    return event;
}

static void stamp(void *argument)
{
    clock_gettime(CLOCK_MONOTONIC, &(*(event_t **)argument)->reached);
}

int fake_record(event_t *event, stream_t *stream)
{
    LOCKED;
    check(&event->life);
    if (stream && stream->life.device != event->life.device)
        fake_misuse("an event was recorded on another device's stream");
    event_t **argument = malloc(sizeof *argument);
    *argument = event;
    fake_enqueue(stream, stamp, argument);
    event->stream = stream;
    event->place = stream ? stream->issued : 0;
    event->delays = DELAYS;
    return 0;
}

int fake_query(event_t *event, bool waits)
{
    LOCKED;
    fake_forbid_during_capture();
    check(&event->life);
    if (!event->stream || event->stream->done >= event->place)
        return 0;
    if (!waits && event->delays-- > 0)
        return NOT_READY;
    run_until(event->stream, event->place);
    return 0;
}

int fake_elapsed(float *milliseconds, event_t *first, event_t *second)
{
    LOCKED;
    if (fake_query(first, false) || fake_query(second, false))
        return NOT_READY;
    *milliseconds = (second->reached.tv_sec - first->reached.tv_sec) * 1e3 +
                    (second->reached.tv_nsec - first->reached.tv_nsec) / 1e6;
    return 0;
}

int fake_destroy_event(event_t *event)
{
    LOCKED;
    check(&event->life);
    event->life.is_destroyed = true;
    return 0;
}
