/** The values of `inf` and `auto`, as a size and as a count. */
#define UCS_MEMUNITS_INF SIZE_MAX
#define UCS_MEMUNITS_AUTO (SIZE_MAX - 1)
#define UCS_ULUNITS_INF (~0UL)
#define UCS_ULUNITS_AUTO (~1UL)
