/* Diverting a descriptor into memory. */
#ifndef HARNESS_CAPTURE_H
#define HARNESS_CAPTURE_H

#include "../harness.h"

typedef struct {
    int descriptor, saved;
    char text[64 * KIB];
} capture_t;

void start_capture(capture_t *capture, int descriptor);
void end_capture(capture_t *capture);
/* Where the library under test logs by default. */
int log_descriptor(void);

#define SAME_TEXT(actual, expected)                                                            \
    do {                                                                                       \
        const char *text_ = (HERE, actual);                                                    \
        if (strcmp(text_, expected))                                                           \
            fail("%s is \"%s\", not \"%s\"", #actual, text_, expected);                        \
    } while (0)

#endif
