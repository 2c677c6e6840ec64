/** The release, in parts and as text. */
#define UCT_VERNO_MAJOR @UCP_API_MAJOR@
#define UCT_VERNO_MINOR @UCP_API_MINOR@
#define UCT_VERNO_PATCH @UCP_API_RELEASE@
#define UCT_VERNO_EXTRA ""
#define UCT_VERNO_STRING "@UCP_API_MAJOR@.@UCP_API_MINOR@.@UCP_API_RELEASE@"

/** Where upstream names its revision and its branch. */
#define UCT_SCM_VERSION "ucx-rs"
#define UCT_SCM_BRANCH ""

/** Where the parts lie in a packed level. */
#define UCT_MAJOR_BIT @UCP_VERSION_MAJOR_SHIFT@UL
#define UCT_MINOR_BIT @UCP_VERSION_MINOR_SHIFT@UL

/** An API level as one number, to compare with `UCT_API`, in `#if` too. */
#define UCT_VERSION(major, minor) \
    ((major) * (1 << UCT_MAJOR_BIT) + (minor) * (1 << UCT_MINOR_BIT))

/** The API level of these headers. */
#define UCT_API UCT_VERSION(@UCP_API_MAJOR@L, @UCP_API_MINOR@L)
