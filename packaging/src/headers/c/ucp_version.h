/** An API level as one number, to compare with `UCP_API_VERSION`, in `#if` too. */
#define UCP_VERSION(major, minor) \
    ((major) * (1 << UCP_VERSION_MAJOR_SHIFT) + (minor) * (1 << UCP_VERSION_MINOR_SHIFT))
