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
