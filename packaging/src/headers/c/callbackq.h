/** Runs each function of a queue, and returns the sum of their results. */
static inline unsigned ucs_callbackq_dispatch(ucs_callbackq_t *cbq)
{
    unsigned work = 0;
    size_t index;

    for (index = 0; cbq->fast_elems[index].cb; index++) {
        work += cbq->fast_elems[index].cb(cbq->fast_elems[index].arg);
    }
    return work;
}
