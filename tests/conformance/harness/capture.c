#include "capture.h"

#include <sys/mman.h>

void start_capture(capture_t *capture, int descriptor)
{
    int memory = memfd_create("capture", 0);
    *capture = (capture_t){.descriptor = descriptor, .saved = dup(descriptor)};
    CHECK(dup2(memory, descriptor) == descriptor);
    close(memory);
}

void end_capture(capture_t *capture)
{
    fflush(NULL);
    ssize_t length = pread(capture->descriptor, capture->text, sizeof capture->text - 1, 0);
    dup2(capture->saved, capture->descriptor);
    close(capture->saved);
    CHECK(length >= 0);
}

int log_descriptor(void)
{
    return options.upstream ? STDOUT_FILENO : STDERR_FILENO;
}
