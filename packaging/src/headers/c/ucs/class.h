/* These macros need GNU C. A derived class starts with its base, as the member `super`. */

/** The head of a class's constructor, which has `self` and these further parameters. */
#define UCS_CLASS_INIT_FUNC(type, ...) \
    ucs_status_t type##_init(type *self, ucs_class_t *_myclass, int *_init_count, ##__VA_ARGS__)

/** The head of its destructor. */
#define UCS_CLASS_CLEANUP_FUNC(type) void type##_cleanup(type *self)

/** The `ucs_class_t` of a type. */
#define UCS_CLASS_NAME(type) type##_class

/** Declares a class and its constructor. */
#define UCS_CLASS_DECLARE(type, ...) \
    UCS_CLASS_INIT_FUNC(type, ##__VA_ARGS__); \
    extern ucs_class_t type##_class;

/** Defines a class, after both its functions. The base may be `void`. */
#define UCS_CLASS_DEFINE(type, base) \
    extern ucs_class_t base##_class; \
    ucs_class_t type##_class = { \
        #type, sizeof(type), &base##_class, (ucs_class_init_func_t)(void (*)(void))type##_init, \
        (ucs_class_cleanup_func_t)type##_cleanup \
    };

/** In a constructor: constructs the base, or returns its error. */
#define UCS_CLASS_CALL_SUPER_INIT(base, ...) \
    { \
        ucs_status_t ucxrs_of_base = \
            base##_init(&self->super, _myclass->superclass, _init_count, ##__VA_ARGS__); \
        if (ucxrs_of_base != UCS_OK) \
            return ucxrs_of_base; \
        *_init_count += _myclass->superclass != &void_class; \
    }

/** Constructs an object in place, and gives a status. A failure destroys the finished bases. */
#define UCS_CLASS_INIT(type, object, ...) \
    __extension__({ \
        type *ucxrs_object = (type *)(object); \
        int ucxrs_built = 1; \
        ucs_status_t ucxrs_result = \
            type##_init(ucxrs_object, &type##_class, &ucxrs_built, ##__VA_ARGS__); \
        if (ucxrs_result != UCS_OK) \
            ucs_class_call_cleanup_chain(&type##_class, ucxrs_object, ucxrs_built); \
        ucxrs_result; \
    })

/** Destroys an object. */
#define UCS_CLASS_CLEANUP(type, object) \
    { ucs_class_call_cleanup_chain(&type##_class, (object), -1); }

/** Allocates and constructs an object, stores it or null at `result`, and gives a status. */
#define UCS_CLASS_NEW(type, result, ...) \
    __extension__({ \
        void *ucxrs_new = ucs_class_malloc(&type##_class); \
        ucs_status_t ucxrs_made = \
            ucxrs_new ? UCS_CLASS_INIT(type, ucxrs_new, ##__VA_ARGS__) : UCS_ERR_NO_MEMORY; \
        *(result) = (__typeof__(*(result)))(ucxrs_made == UCS_OK ? ucxrs_new : NULL); \
        if (ucxrs_made != UCS_OK) \
            ucs_class_free(ucxrs_new); \
        ucxrs_made; \
    })

/** Destroys and frees an object. */
#define UCS_CLASS_DELETE(type, object) \
    { \
        void *ucxrs_old = (object); \
        ucs_class_call_cleanup_chain(&type##_class, ucxrs_old, -1); \
        ucs_class_free(ucxrs_old); \
    }

/** The same as `UCS_CLASS_CLEANUP`, given the `ucs_class_t`. */
#define UCS_CLASS_CLEANUP_CALL(class, object) ucs_class_call_cleanup_chain((class), (object), -1)

/*
 * Functions that make and delete objects, which their callers know by the type `seen_as`. One that
 * makes takes the listed types, and then the place for the object.
 */

#define UCS_CLASS_NEW_FUNC_NAME(type) UCS_PP_TOKENPASTE(type, _new)
#define UCS_CLASS_DECLARE_NEW_FUNC(type, seen_as, ...) \
    UCS_CLASS_DECLARE_NAMED_NEW_FUNC(UCS_CLASS_NEW_FUNC_NAME(type), seen_as, __VA_ARGS__)
#define UCS_CLASS_DEFINE_NEW_FUNC(type, seen_as, ...) \
    UCS_CLASS_DEFINE_NAMED_NEW_FUNC(UCS_CLASS_NEW_FUNC_NAME(type), type, seen_as, __VA_ARGS__)
#define UCS_CLASS_DECLARE_NAMED_NEW_FUNC(name, seen_as, ...) \
    ucs_status_t name(UCS_PP_FOREACH(_UCS_CLASS_INIT_ARG_DEFINE, ~, UCXRS_NUMBERED(__VA_ARGS__)) \
                      seen_as **obj_p)
#define UCS_CLASS_DEFINE_NAMED_NEW_FUNC(name, type, seen_as, ...) \
    UCS_CLASS_DECLARE_NAMED_NEW_FUNC(name, seen_as, __VA_ARGS__) \
    { \
        return UCXRS_CLASS_NEW(type, obj_p UCS_PP_FOREACH(_UCS_CLASS_INIT_ARG_PASS, ~, \
                                                          UCS_PP_SEQ(UCS_PP_NUM_ARGS(__VA_ARGS__)))); \
    }
/* This step lets the commas of the expanded list separate arguments. */
#define UCXRS_CLASS_NEW(...) UCS_CLASS_NEW(__VA_ARGS__)

#define UCS_CLASS_DELETE_FUNC_NAME(type) UCS_PP_TOKENPASTE(type, _delete)
#define UCS_CLASS_DECLARE_DELETE_FUNC(type, seen_as) \
    UCS_CLASS_DECLARE_NAMED_DELETE_FUNC(UCS_CLASS_DELETE_FUNC_NAME(type), seen_as)
#define UCS_CLASS_DEFINE_DELETE_FUNC(type, seen_as) \
    UCS_CLASS_DEFINE_NAMED_DELETE_FUNC(UCS_CLASS_DELETE_FUNC_NAME(type), type, seen_as)
#define UCS_CLASS_DECLARE_NAMED_DELETE_FUNC(name, seen_as) void name(seen_as *self)
#define UCS_CLASS_DEFINE_NAMED_DELETE_FUNC(name, type, seen_as) \
    UCS_CLASS_DECLARE_NAMED_DELETE_FUNC(name, seen_as) UCS_CLASS_DELETE(type, self)

/* UCC builds its own kind of class from these. */
#define UCS_CLASS_DECL_NAME(type) _UCS_CLASS_DECL_NAME(type)
#define _UCS_CLASS_DECL_NAME(type) UCS_PP_TOKENPASTE(type, _class)
#define _UCS_CLASS_INIT_NAME(type) UCS_PP_TOKENPASTE(type, _init)
#define _UCS_CLASS_CLEANUP_NAME(type) UCS_PP_TOKENPASTE(type, _cleanup)
#define _UCS_CLASS_INIT_ARG_DEFINE(unused, pair) UCXRS_PARAMETER(~, pair),
#define _UCS_CLASS_INIT_ARG_PASS(unused, number) , arg##number
