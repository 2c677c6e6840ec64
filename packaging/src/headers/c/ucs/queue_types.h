/** A link inside an element. */
typedef struct ucs_queue_elem {
    struct ucs_queue_elem *next;
} ucs_queue_elem_t;

/** A place in a queue: the pointer to an element. */
typedef ucs_queue_elem_t **ucs_queue_iter_t;

/** A queue: its first element, and the place after its last. */
typedef struct ucs_queue_head {
    ucs_queue_elem_t *head;
    ucs_queue_iter_t ptail;
} ucs_queue_head_t;
