/* The lock, the settings and the devices. */
#include "core.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

int fake_lock(void)
{
    return pthread_mutex_lock(&lock);
}

void fake_unlock(int *held)
{
    (void)held;
    pthread_mutex_unlock(&lock);
}

void fake_misuse(const char *what)
{
    fprintf(stderr, "the fake GPU was misused: %s\n", what);
    abort();
}

int fake_setting(const char *name, int otherwise)
{
    const char *value = getenv(name);
    return value ? atoi(value) : otherwise;
}

int fake_device_count(void)
{
    int count = fake_setting("FAKE_GPU_COUNT", 2);
    return count < MOST_DEVICES ? count : MOST_DEVICES;
}

int fake_bus_id(char *text, int length, int device)
{
    snprintf(text, length, "0000:F%X:00.0", device);
    return 0;
}

static _Atomic bool has_started, is_capturing;
static _Thread_local int capture_mode;

void fake_start(void)
{
    if (!has_started && getenv("FAKE_GPU_UNUSED"))
        fake_misuse("it was initialised for a program that does not use it");
    has_started = true;
}

bool fake_has_started(void)
{
    return has_started;
}

void fake_forbid_during_capture(void)
{
    enum { RELAXED = 2 };
    if (is_capturing && capture_mode != RELAXED)
        fake_misuse("a call has spoilt the capture of a graph");
}

int fake_capture(bool begins)
{
    is_capturing = begins;
    return 0;
}

int fake_exchange_capture_mode(int *mode)
{
    int old = capture_mode;
    capture_mode = *mode;
    return STORE(mode, old);
}
