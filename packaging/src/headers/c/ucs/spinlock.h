/* In strict C, glibc hides its spin locks. */
#if defined(__GLIBC__) && !defined(__USE_XOPEN2K)
typedef volatile int pthread_spinlock_t;
int pthread_spin_init(pthread_spinlock_t *lock, int shared);
int pthread_spin_lock(pthread_spinlock_t *lock);
int pthread_spin_trylock(pthread_spinlock_t *lock);
int pthread_spin_unlock(pthread_spinlock_t *lock);
#endif

/* DECLARATIONS */

/** Makes a lock. `flags` is 0 or `UCS_SPINLOCK_FLAG_SHARED`. */
static inline ucs_status_t ucs_spinlock_init(ucs_spinlock_t *lock, int flags)
{
    int scope = (flags & UCS_SPINLOCK_FLAG_SHARED) ? PTHREAD_PROCESS_SHARED
                                                   : PTHREAD_PROCESS_PRIVATE;
    return pthread_spin_init(&lock->lock, scope) ? UCS_ERR_IO_ERROR : UCS_OK;
}

/** Waits for a lock and takes it. */
static inline void ucs_spin_lock(ucs_spinlock_t *lock)
{
    (void)pthread_spin_lock(&lock->lock);
}

/** Takes a lock if it is free, and says whether it was. */
static inline int ucs_spin_try_lock(ucs_spinlock_t *lock)
{
    return !pthread_spin_trylock(&lock->lock);
}

/** Lets go of a lock. */
static inline void ucs_spin_unlock(ucs_spinlock_t *lock)
{
    (void)pthread_spin_unlock(&lock->lock);
}

/** Makes a recursive lock. */
static inline ucs_status_t ucs_recursive_spinlock_init(ucs_recursive_spinlock_t *lock, int flags)
{
    ucs_status_t status = ucs_spinlock_init(&lock->super, flags);
    lock->owner = (pthread_t)-1;
    lock->count = 0;
    return status;
}

/** Takes a recursive lock, which the thread may hold already. */
static inline void ucs_recursive_spin_lock(ucs_recursive_spinlock_t *lock)
{
    if (!pthread_equal(__atomic_load_n(&lock->owner, __ATOMIC_RELAXED), pthread_self())) {
        ucs_spin_lock(&lock->super);
        __atomic_store_n(&lock->owner, pthread_self(), __ATOMIC_RELAXED);
    }
    lock->count += 1;
}

/** Undoes one such call. */
static inline void ucs_recursive_spin_unlock(ucs_recursive_spinlock_t *lock)
{
    if (lock->count-- == 1) {
        __atomic_store_n(&lock->owner, (pthread_t)-1, __ATOMIC_RELAXED);
        ucs_spin_unlock(&lock->super);
    }
}

/** Whether `thread` holds a recursive lock. */
static inline int ucs_recursive_spin_is_owner(const ucs_recursive_spinlock_t *lock,
                                              pthread_t thread)
{
    return __atomic_load_n(&lock->owner, __ATOMIC_RELAXED) == thread;
}

/** Takes a recursive lock unless another thread holds it, and says whether it has. */
static inline int ucs_recursive_spin_trylock(ucs_recursive_spinlock_t *lock)
{
    if (ucs_spin_try_lock(&lock->super)) {
        __atomic_store_n(&lock->owner, pthread_self(), __ATOMIC_RELAXED);
    } else if (!ucs_recursive_spin_is_owner(lock, pthread_self())) {
        return 0;
    }
    lock->count += 1;
    return 1;
}
