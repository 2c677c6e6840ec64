/** A link inside an element. The links form a ring, of which the head is no part. */
typedef struct ucs_hlist_link {
    ucs_list_link_t list;
} ucs_hlist_link_t;

/** The first link, or null. */
typedef struct ucs_hlist_head {
    ucs_hlist_link_t *ptr;
} ucs_hlist_head_t;

/** Makes a list empty. */
static inline void ucs_hlist_head_init(ucs_hlist_head_t *list)
{
    list->ptr = NULL;
}

/** Whether a list has no elements. */
static inline int ucs_hlist_is_empty(const ucs_hlist_head_t *list)
{
    return !list->ptr;
}

/** Counts its elements. */
static inline unsigned long ucs_hlist_length(ucs_hlist_head_t *list)
{
    return list->ptr ? 1 + ucs_list_length(&list->ptr->list) : 0;
}

/** Make a link the last, or the first. */
static inline void ucs_hlist_add_tail(ucs_hlist_head_t *list, ucs_hlist_link_t *added)
{
    ucs_list_head_init(&added->list);
    if (list->ptr) {
        ucs_list_insert_before(&list->ptr->list, &added->list);
    } else {
        list->ptr = added;
    }
}

static inline void ucs_hlist_add_head(ucs_hlist_head_t *list, ucs_hlist_link_t *added)
{
    ucs_hlist_add_tail(list, added);
    list->ptr = added;
}

/* The link after one, or null after the last. */
static inline ucs_hlist_link_t *ucxrs_hlist_after(const ucs_hlist_head_t *list,
                                                  const ucs_hlist_link_t *link)
{
    ucs_hlist_link_t *next = ucs_list_next(&link->list, ucs_hlist_link_t, list);
    return next == list->ptr ? NULL : next;
}

/** Takes a link out. */
static inline void ucs_hlist_del(ucs_hlist_head_t *list, ucs_hlist_link_t *removed)
{
    if (list->ptr == removed) {
        list->ptr = ucxrs_hlist_after(list, removed);
    }
    ucs_list_del(&removed->list);
}

/** Takes the first link out and returns it, or null. */
static inline ucs_hlist_link_t *ucs_hlist_extract_head(ucs_hlist_head_t *list)
{
    ucs_hlist_link_t *first = list->ptr;
    if (first) {
        ucs_hlist_del(list, first);
    }
    return first;
}

/* The element that has a link, or null for none. */
#define UCXRS_HLIST_OWNER(link, type, member) \
    ((type *)ucxrs_hlist_owner(link, offsetof(type, member)))

static inline void *ucxrs_hlist_owner(ucs_hlist_link_t *link, size_t offset)
{
    return link ? (char *)link - offset : NULL;
}

/** The first element; and the same, taken out. */
#define ucs_hlist_head_elem(head, type, member) UCXRS_HLIST_OWNER((head)->ptr, type, member)
#define ucs_hlist_extract_head_elem(head, type, member) \
    UCXRS_HLIST_OWNER(ucs_hlist_extract_head(head), type, member)

/** The element after one. After the last comes the first. */
#define ucs_hlist_next_elem(element, member) \
    ucs_list_next(&(element)->member.list, __typeof__(*(element)), member.list)

#define UCXRS_HLIST_AFTER(element, head, member) \
    UCXRS_HLIST_OWNER(ucxrs_hlist_after(head, &(element)->member), __typeof__(*(element)), member)

/** A loop that points `element` at each element, whose link is called `member`. */
#define ucs_hlist_for_each(element, head, member) \
    for ((element) = ucs_hlist_head_elem(head, __typeof__(*(element)), member); (element); \
         (element) = UCXRS_HLIST_AFTER(element, head, member))

/** The same, but it may take `element` out. `following` and `spare_head` are the loop's. */
#define ucs_hlist_for_each_safe(element, following, head, spare_head, member) \
    for ((void)(spare_head), (element) = ucs_hlist_head_elem(head, __typeof__(*(element)), member); \
         (element) && ((following) = UCXRS_HLIST_AFTER(element, head, member), 1); \
         (element) = (following))

/** Loops that take the first element out: until none is left, or while `condition` holds for it. */
#define ucs_hlist_for_each_extract(element, head, member) \
    ucs_hlist_for_each_extract_if(element, head, member, 1)
#define ucs_hlist_for_each_extract_if(element, head, member, condition) \
    while (((element) = ucs_hlist_head_elem(head, __typeof__(*(element)), member)) && \
           (condition) && ucs_hlist_extract_head(head))
