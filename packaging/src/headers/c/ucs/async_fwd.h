/** Stands for no thread. */
#define UCS_ASYNC_PTHREAD_ID_NULL ((pthread_t)-1)
