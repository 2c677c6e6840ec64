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
