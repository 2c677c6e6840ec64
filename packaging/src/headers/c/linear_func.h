/** The line that is `c` at 0 and has the slope `m`. */
static inline ucs_linear_func_t ucs_linear_func_make(double c, double m)
{
    const ucs_linear_func_t line = {c, m};

    return line;
}

/** The line that is 0 everywhere. */
#define UCS_LINEAR_FUNC_ZERO ucs_linear_func_make(0.0, 0.0)

/** The value of a line at `x`. */
static inline double ucs_linear_func_apply(ucs_linear_func_t line, double x)
{
    return line.m * x + line.c;
}

/** The sum of two lines. */
static inline ucs_linear_func_t ucs_linear_func_add(ucs_linear_func_t one, ucs_linear_func_t other)
{
    one.c += other.c;
    one.m += other.m;
    return one;
}

/** The sum of three. */
static inline ucs_linear_func_t ucs_linear_func_add3(ucs_linear_func_t one, ucs_linear_func_t two,
                                                     ucs_linear_func_t three)
{
    return ucs_linear_func_add(ucs_linear_func_add(one, two), three);
}

/** Adds a line to `*sum`. */
static inline void ucs_linear_func_add_inplace(ucs_linear_func_t *sum, ucs_linear_func_t line)
{
    *sum = ucs_linear_func_add(*sum, line);
}

/** Raises `*sum` by the value of a line at `x`. */
static inline void ucs_linear_func_add_value_at(ucs_linear_func_t *sum, ucs_linear_func_t line,
                                                double x)
{
    sum->c += ucs_linear_func_apply(line, x);
}

/** The difference of two lines. */
static inline ucs_linear_func_t ucs_linear_func_sub(ucs_linear_func_t one, ucs_linear_func_t other)
{
    return ucs_linear_func_add(one, ucs_linear_func_make(-other.c, -other.m));
}

/** The line that applies `inner`, and then `outer`. */
static inline ucs_linear_func_t ucs_linear_func_compose(ucs_linear_func_t outer,
                                                        ucs_linear_func_t inner)
{
    return ucs_linear_func_make(ucs_linear_func_apply(outer, inner.c), outer.m * inner.m);
}

/** Finds where two lines cross. Returns `UCS_ERR_INVALID_PARAM` if that is not one point. */
static inline ucs_status_t ucs_linear_func_intersect(ucs_linear_func_t one, ucs_linear_func_t other,
                                                     double *x)
{
    ucs_linear_func_t gap = ucs_linear_func_sub(one, other);
    if (!__builtin_isfinite(gap.c / gap.m)) {
        return UCS_ERR_INVALID_PARAM;
    }
    *x = -gap.c / gap.m;
    return UCS_OK;
}

/** Whether both numbers of a line are less than `margin` from 0, or from those of another. */
static inline int ucs_linear_func_is_zero(ucs_linear_func_t line, double margin)
{
    return fabs(line.c) < margin && fabs(line.m) < margin;
}

static inline int ucs_linear_func_is_equal(ucs_linear_func_t one, ucs_linear_func_t other,
                                           double margin)
{
    return ucs_linear_func_is_zero(ucs_linear_func_sub(one, other), margin);
}
