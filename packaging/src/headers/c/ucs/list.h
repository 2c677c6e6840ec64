/** A link with these neighbours. */
#define UCS_LIST_INITIALIZER(before, after) { (before), (after) }

/** Defines an empty list. */
#define UCS_LIST_HEAD(list) ucs_list_link_t list = { &(list), &(list) }

/** Makes a list empty. */
static inline void ucs_list_head_init(ucs_list_link_t *list)
{
    list->next = list;
    list->prev = list;
}

/** Whether a list has no elements. */
static inline int ucs_list_is_empty(const ucs_list_link_t *list)
{
    return list == list->prev;
}

/** Puts `added` into a list, just before `place`. */
static inline void ucs_list_insert_before(ucs_list_link_t *place, ucs_list_link_t *added)
{
    added->next = place;
    added->prev = place->prev;
    added->prev->next = added;
    place->prev = added;
}

/** The same, just after `place`. */
static inline void ucs_list_insert_after(ucs_list_link_t *place, ucs_list_link_t *added)
{
    ucs_list_insert_before(place->next, added);
}

/** Takes a link out of its list. */
static inline void ucs_list_del(ucs_list_link_t *removed)
{
    ucs_list_link_t *before = removed->prev, *after = removed->next;
    before->next = after;
    after->prev = before;
}

/** Make a link the first, or the last, of a list. */
#define ucs_list_add_head(list, added) ucs_list_insert_before((list)->next, (added))
#define ucs_list_add_tail(list, added) ucs_list_insert_before((list), (added))

/** A loop that points `element` at each element of a list, whose link is called `member`. */
#define ucs_list_for_each(element, list, member) \
    for ((element) = ucs_container_of((list)->next, __typeof__(*(element)), member); \
         (list) != &(element)->member; \
         (element) = ucs_container_of((element)->member.next, __typeof__(*(element)), member))

/** The same, but the loop may take `element` out. `following` is a variable of the same type. */
#define ucs_list_for_each_safe(element, following, list, member) \
    for ((element) = ucs_list_next(list, __typeof__(*(element)), member); \
         (list) != &(element)->member && \
         ((following) = ucs_list_next(&(element)->member, __typeof__(*(element)), member), 1); \
         (element) = (following))

/** The element after or before a link. From the list itself, that is its first or its last. */
#define ucs_list_next(link, type, member) ucs_container_of((link)->next, type, member)
#define ucs_list_prev(link, type, member) ucs_container_of((link)->prev, type, member)
#define ucs_list_head ucs_list_next
#define ucs_list_tail ucs_list_prev

/** Takes the first element out of a list that has one, and gives it. */
#define ucs_list_extract_head(list, type, member) \
    ucs_container_of(ucxrs_list_pop(list), type, member)

static inline ucs_list_link_t *ucxrs_list_pop(ucs_list_link_t *list)
{
    ucs_list_link_t *first = list->next;
    ucs_list_del(first);
    return first;
}

/** Puts `added` between two links, and drops whatever was between them. */
static inline void ucs_list_insert_replace(ucs_list_link_t *before, ucs_list_link_t *after,
                                           ucs_list_link_t *added)
{
    after->prev = before;
    ucs_list_insert_before(after, added);
}

/** Puts `added` in the place of `removed`. */
static inline void ucs_list_replace(ucs_list_link_t *removed, ucs_list_link_t *added)
{
    ucs_list_insert_after(removed, added);
    ucs_list_del(removed);
}

/** Moves all elements of `other` to the end of `list`. Make `other` anew before using it again. */
static inline void ucs_list_splice_tail(ucs_list_link_t *list, ucs_list_link_t *other)
{
    if (!ucs_list_is_empty(other)) {
        other->next->prev = list->prev;
        list->prev->next = other->next;
        other->prev->next = list;
        list->prev = other->prev;
    }
}

/** Whether a link is the first of a list, the last, or both. */
static inline int ucs_list_is_first(const ucs_list_link_t *list, const ucs_list_link_t *link)
{
    return link == list->next;
}

static inline int ucs_list_is_last(const ucs_list_link_t *list, const ucs_list_link_t *link)
{
    return link == list->prev;
}

static inline int ucs_list_is_only(const ucs_list_link_t *list, const ucs_list_link_t *link)
{
    return link == list->next && link == list->prev;
}

/** Counts the elements of a list. */
static inline unsigned long ucs_list_length(ucs_list_link_t *list)
{
    const ucs_list_link_t *link = list;
    unsigned long count = 0;
    while ((link = link->prev) != list) {
        count++;
    }
    return count;
}
