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
