/** A token as a string: as it is written, and after its macros are expanded. */
#define UCS_PP_QUOTE(token) #token
#define UCS_PP_MAKE_STRING(token) UCS_PP_QUOTE(token)

/** Its argument, expanded. */
#define UCS_PP_EXPAND(tokens) tokens

/** One token from two or three, each of which is expanded first. */
#define UCS_PP_TOKENPASTE(left, right) UCXRS_JOIN(left, right)
#define UCS_PP_TOKENPASTE3(left, middle, right) \
    UCS_PP_TOKENPASTE(UCS_PP_TOKENPASTE(left, middle), right)
#define UCXRS_JOIN(left, right) left##right

/** A number that is new at each use, and a name that ends with one. */
#define UCS_PP_UNIQUE_ID __COUNTER__
#define UCS_PP_APPEND_UNIQUE_ID(name) UCS_PP_TOKENPASTE(name, UCS_PP_UNIQUE_ID)

/*
 * Lists of at most UCS_PP_MAX_ARGS items. An empty one needs GNU C.
 */

#define UCS_PP_MAX_ARGS 21

/** The length of a list. */
#define UCS_PP_NUM_ARGS(...) \
    UCXRS_23RD(~, ##__VA_ARGS__, 21, 20, 19, 18, 17, 16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, \
               4, 3, 2, 1, 0, ~)
#define UCXRS_23RD(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, ...) w

/** `macro(argument, item)` for each item: side by side, or between commas. */
#define UCS_PP_FOREACH(macro, argument, ...) \
    UCXRS_MAP(UCS_PP_NUM_ARGS(__VA_ARGS__), UCXRS_BLANK, macro, argument, __VA_ARGS__)
#define UCS_PP_FOREACH_SEP(macro, argument, ...) \
    UCXRS_MAP(UCS_PP_NUM_ARGS(__VA_ARGS__), UCXRS_COMMA, macro, argument, __VA_ARGS__)

/** The numbers from 0 to `count - 1`. */
#define UCS_PP_SEQ(count) \
    UCXRS_MAP(count, UCXRS_COMMA, UCXRS_ITEM, ~, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, \
              15, 16, 17, 18, 19, 20)

/** From `(a, b)` and `(1, 2)`, the pairs `(a, 1), (b, 2)`. */
#define UCS_PP_ZIP(left, right) UCS_PP_TOKENPASTE(UCXRS_ZIP_, UCS_PP_NUM_ARGS left)(left, right)

/** Written before a list in parentheses, these give all its items, or one. */
#define UCS_PP_TUPLE_BREAK(...) __VA_ARGS__
#define UCS_PP_TUPLE_0(a, ...) a
#define UCS_PP_TUPLE_1(a, b, ...) b
#define UCS_PP_TUPLE_2(a, b, c, ...) c
#define UCS_PP_TUPLE_3(a, b, c, d, ...) d
#define UCS_PP_TUPLE_4(a, b, c, d, e, ...) e
#define UCS_PP_TUPLE_5(a, b, c, d, e, f, ...) f
#define UCS_PP_TUPLE_6(a, b, c, d, e, f, g, ...) g
#define UCS_PP_TUPLE_7(a, b, c, d, e, f, g, h, ...) h
#define UCS_PP_TUPLE_8(a, b, c, d, e, f, g, h, i, ...) i
#define UCS_PP_TUPLE_9(a, b, c, d, e, f, g, h, i, j, ...) j
#define UCS_PP_TUPLE_10(a, b, c, d, e, f, g, h, i, j, k, ...) k

/** For a list of types: parameters called `arg0`, `arg1` and so on, and those names alone. */
#define UCS_FUNC_DEFINE_ARGS(...) \
    UCS_PP_FOREACH_SEP(UCXRS_PARAMETER, ~, UCXRS_NUMBERED(__VA_ARGS__))
#define UCS_FUNC_PASS_ARGS(...) \
    UCS_PP_FOREACH_SEP(UCXRS_JOIN, arg, UCS_PP_SEQ(UCS_PP_NUM_ARGS(__VA_ARGS__)))

#define UCXRS_NUMBERED(...) UCS_PP_ZIP((UCS_PP_SEQ(UCS_PP_NUM_ARGS(__VA_ARGS__))), (__VA_ARGS__))
#define UCXRS_PARAMETER(unused, pair) UCXRS_TYPE_AND_NAME pair
#define UCXRS_TYPE_AND_NAME(number, type) type arg##number
#define UCXRS_ITEM(unused, item) item
#define UCXRS_BLANK()
#define UCXRS_COMMA() ,

/* A macro cannot call itself, so each length has its own. `s` separates, and `m(a, x)` maps. */
#define UCXRS_MAP(count, ...) UCS_PP_TOKENPASTE(UCXRS_MAP_, count)(__VA_ARGS__, ~)
#define UCXRS_MAP_0(...)
#define UCXRS_MAP_1(s, m, a, x, ...) m(a, x)
#define UCXRS_MAP_2(s, m, a, x, ...) m(a, x) s() UCXRS_MAP_1(s, m, a, __VA_ARGS__)
#define UCXRS_MAP_3(s, m, a, x, ...) m(a, x) s() UCXRS_MAP_2(s, m, a, __VA_ARGS__)
#define UCXRS_MAP_4(s, m, a, x, ...) m(a, x) s() UCXRS_MAP_3(s, m, a, __VA_ARGS__)
#define UCXRS_MAP_5(s, m, a, x, ...) m(a, x) s() UCXRS_MAP_4(s, m, a, __VA_ARGS__)
#define UCXRS_MAP_6(s, m, a, x, ...) m(a, x) s() UCXRS_MAP_5(s, m, a, __VA_ARGS__)
#define UCXRS_MAP_7(s, m, a, x, ...) m(a, x) s() UCXRS_MAP_6(s, m, a, __VA_ARGS__)
#define UCXRS_MAP_8(s, m, a, x, ...) m(a, x) s() UCXRS_MAP_7(s, m, a, __VA_ARGS__)
#define UCXRS_MAP_9(s, m, a, x, ...) m(a, x) s() UCXRS_MAP_8(s, m, a, __VA_ARGS__)
#define UCXRS_MAP_10(s, m, a, x, ...) m(a, x) s() UCXRS_MAP_9(s, m, a, __VA_ARGS__)
#define UCXRS_MAP_11(s, m, a, x, ...) m(a, x) s() UCXRS_MAP_10(s, m, a, __VA_ARGS__)
#define UCXRS_MAP_12(s, m, a, x, ...) m(a, x) s() UCXRS_MAP_11(s, m, a, __VA_ARGS__)
#define UCXRS_MAP_13(s, m, a, x, ...) m(a, x) s() UCXRS_MAP_12(s, m, a, __VA_ARGS__)
#define UCXRS_MAP_14(s, m, a, x, ...) m(a, x) s() UCXRS_MAP_13(s, m, a, __VA_ARGS__)
#define UCXRS_MAP_15(s, m, a, x, ...) m(a, x) s() UCXRS_MAP_14(s, m, a, __VA_ARGS__)
#define UCXRS_MAP_16(s, m, a, x, ...) m(a, x) s() UCXRS_MAP_15(s, m, a, __VA_ARGS__)
#define UCXRS_MAP_17(s, m, a, x, ...) m(a, x) s() UCXRS_MAP_16(s, m, a, __VA_ARGS__)
#define UCXRS_MAP_18(s, m, a, x, ...) m(a, x) s() UCXRS_MAP_17(s, m, a, __VA_ARGS__)
#define UCXRS_MAP_19(s, m, a, x, ...) m(a, x) s() UCXRS_MAP_18(s, m, a, __VA_ARGS__)
#define UCXRS_MAP_20(s, m, a, x, ...) m(a, x) s() UCXRS_MAP_19(s, m, a, __VA_ARGS__)
#define UCXRS_MAP_21(s, m, a, x, ...) m(a, x) s() UCXRS_MAP_20(s, m, a, __VA_ARGS__)

#define UCXRS_REST(first, ...) (__VA_ARGS__)
#define UCXRS_FIRST(...) UCS_PP_TUPLE_0(__VA_ARGS__, ~)
#define UCXRS_ZIP_0(l, r)
#define UCXRS_ZIP_1(l, r) (UCXRS_FIRST l, UCXRS_FIRST r)
#define UCXRS_ZIP_2(l, r) UCXRS_ZIP_1(l, r), UCXRS_ZIP_1(UCXRS_REST l, UCXRS_REST r)
#define UCXRS_ZIP_3(l, r) UCXRS_ZIP_1(l, r), UCXRS_ZIP_2(UCXRS_REST l, UCXRS_REST r)
#define UCXRS_ZIP_4(l, r) UCXRS_ZIP_1(l, r), UCXRS_ZIP_3(UCXRS_REST l, UCXRS_REST r)
#define UCXRS_ZIP_5(l, r) UCXRS_ZIP_1(l, r), UCXRS_ZIP_4(UCXRS_REST l, UCXRS_REST r)
#define UCXRS_ZIP_6(l, r) UCXRS_ZIP_1(l, r), UCXRS_ZIP_5(UCXRS_REST l, UCXRS_REST r)
#define UCXRS_ZIP_7(l, r) UCXRS_ZIP_1(l, r), UCXRS_ZIP_6(UCXRS_REST l, UCXRS_REST r)
#define UCXRS_ZIP_8(l, r) UCXRS_ZIP_1(l, r), UCXRS_ZIP_7(UCXRS_REST l, UCXRS_REST r)
#define UCXRS_ZIP_9(l, r) UCXRS_ZIP_1(l, r), UCXRS_ZIP_8(UCXRS_REST l, UCXRS_REST r)
#define UCXRS_ZIP_10(l, r) UCXRS_ZIP_1(l, r), UCXRS_ZIP_9(UCXRS_REST l, UCXRS_REST r)
#define UCXRS_ZIP_11(l, r) UCXRS_ZIP_1(l, r), UCXRS_ZIP_10(UCXRS_REST l, UCXRS_REST r)
#define UCXRS_ZIP_12(l, r) UCXRS_ZIP_1(l, r), UCXRS_ZIP_11(UCXRS_REST l, UCXRS_REST r)
#define UCXRS_ZIP_13(l, r) UCXRS_ZIP_1(l, r), UCXRS_ZIP_12(UCXRS_REST l, UCXRS_REST r)
#define UCXRS_ZIP_14(l, r) UCXRS_ZIP_1(l, r), UCXRS_ZIP_13(UCXRS_REST l, UCXRS_REST r)
#define UCXRS_ZIP_15(l, r) UCXRS_ZIP_1(l, r), UCXRS_ZIP_14(UCXRS_REST l, UCXRS_REST r)
#define UCXRS_ZIP_16(l, r) UCXRS_ZIP_1(l, r), UCXRS_ZIP_15(UCXRS_REST l, UCXRS_REST r)
#define UCXRS_ZIP_17(l, r) UCXRS_ZIP_1(l, r), UCXRS_ZIP_16(UCXRS_REST l, UCXRS_REST r)
#define UCXRS_ZIP_18(l, r) UCXRS_ZIP_1(l, r), UCXRS_ZIP_17(UCXRS_REST l, UCXRS_REST r)
#define UCXRS_ZIP_19(l, r) UCXRS_ZIP_1(l, r), UCXRS_ZIP_18(UCXRS_REST l, UCXRS_REST r)
#define UCXRS_ZIP_20(l, r) UCXRS_ZIP_1(l, r), UCXRS_ZIP_19(UCXRS_REST l, UCXRS_REST r)
#define UCXRS_ZIP_21(l, r) UCXRS_ZIP_1(l, r), UCXRS_ZIP_20(UCXRS_REST l, UCXRS_REST r)
