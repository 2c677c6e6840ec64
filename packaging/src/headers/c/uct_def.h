/** A buffer of a transfer that a GPU starts. */
typedef union uct_device_mem_elem uct_device_mem_elem_t;

/** Starts the definition of an inline function. */
#define UCT_INLINE_API static UCS_F_ALWAYS_INLINE
