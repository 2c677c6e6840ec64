/** Whether something has been set up, and a lock for doing that. */
typedef struct ucs_init_once {
    pthread_mutex_t lock;
    int initialized;
} ucs_init_once_t;

#define UCS_INIT_ONCE_INITIALIZER { PTHREAD_MUTEX_INITIALIZER, 0 }

/**
 * Each runs the statement after it under the lock: one if nothing is set up, and the other if
 * something is. Leave that statement only by its end or by `continue`.
 */
#define UCS_INIT_ONCE(once) UCXRS_ONCE(once, 1)
#define UCS_CLEANUP_ONCE(once) UCXRS_ONCE(once, 0)

#define UCXRS_ONCE(once, goal) \
    for (pthread_mutex_lock(&(once)->lock); ucxrs_once_is_due(once, goal); \
         (once)->initialized = (goal))

/* It keeps the lock only if there is work to do. */
static inline int ucxrs_once_is_due(ucs_init_once_t *once, int goal)
{
    if (once->initialized == goal) {
        pthread_mutex_unlock(&once->lock);
        return 0;
    }
    return 1;
}
