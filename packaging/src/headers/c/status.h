/*
 * Macros. They may evaluate their argument more than once.
 */

/** Whether a status is an error. */
#define UCS_STATUS_IS_ERR(status) ((status) < UCS_OK)

/** Whether a status is one of the codes for a failed link. */
#define UCS_IS_LINK_ERROR(status) \
    (UCS_ERR_LAST_LINK_FAILURE <= (status) && (status) <= UCS_ERR_FIRST_LINK_FAILURE)

/** Whether a status is one of the codes for a failed endpoint. */
#define UCS_IS_ENDPOINT_ERROR(status) \
    (UCS_ERR_LAST_ENDPOINT_FAILURE <= (status) && (status) <= UCS_ERR_FIRST_ENDPOINT_FAILURE)

/** A status as a `ucs_status_ptr_t`. */
#define UCS_STATUS_PTR(status) ((ucs_status_ptr_t)(intptr_t)(status))

/** Whether a `ucs_status_ptr_t` holds an error: one of the last 100 addresses. */
#define UCS_PTR_IS_ERR(pointer) (~(uintptr_t)(pointer) < (uintptr_t)-UCS_ERR_LAST)

/** Whether a `ucs_status_ptr_t` is a real pointer: neither null nor an error. */
#define UCS_PTR_IS_PTR(pointer) (-(uintptr_t)(pointer) > (uintptr_t)-UCS_ERR_LAST)

/** The status in a `ucs_status_ptr_t` that is known not to be a real pointer. */
#define UCS_PTR_RAW_STATUS(pointer) ((ucs_status_t)(int8_t)(uintptr_t)(pointer))

/** The status in a `ucs_status_ptr_t`, where a real pointer counts as `UCS_INPROGRESS`. */
#define UCS_PTR_STATUS(pointer) \
    (!UCS_PTR_IS_PTR(pointer) ? UCS_PTR_RAW_STATUS(pointer) : UCS_INPROGRESS)
