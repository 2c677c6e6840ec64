/* Failures, and what they say about where the rank was. */
#include "internal.h"

#include <inttypes.h>
#include <stdarg.h>

static _Thread_local struct {
    const char *file;
    int line;
    char note[160];
} place = {.file = "start"};

void mark(const char *file, int line)
{
    place.file = file;
    place.line = line;
}

void note(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(place.note, sizeof place.note, format, arguments);
    va_end(arguments);
}

void fail(const char *format, ...)
{
    char problem[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s, rank %d, at or after %s:%d [%s]: %s\n",
            current_case ? current_case->name : "harness", me.rank, basename(place.file),
            place.line, place.note, problem);
    _exit(1);
}

void check_equal(uint64_t actual, uint64_t expected, const char *what)
{
    if (actual != expected)
        fail("%s is %" PRIu64 " (%#" PRIx64 "), not %" PRIu64 " (%#" PRIx64 ")", what, actual,
             actual, expected, expected);
}

void check_status(ucs_status_t actual, ucs_status_t expected, const char *what)
{
    if (actual != expected)
        fail("%s gave '%s', not '%s'", what, ucs_status_string(actual),
             ucs_status_string(expected));
}
