//! Status codes.

use core::ffi::c_void;

c_enum! {
    /// The outcome of an operation. Errors are negative.
    typedef enum: i8 {
        /// Done.
        UCS_OK = 0,
        /// Started, and not yet finished.
        UCS_INPROGRESS = 1,
        /// Nothing has arrived.
        UCS_ERR_NO_MESSAGE = -1,
        /// Cannot start now; try again after making progress.
        UCS_ERR_NO_RESOURCE = -2,
        /// A device or a system call failed.
        UCS_ERR_IO_ERROR = -3,
        /// An allocation failed.
        UCS_ERR_NO_MEMORY = -4,
        /// An argument or a setting is wrong.
        UCS_ERR_INVALID_PARAM = -5,
        /// No transport leads to the peer.
        UCS_ERR_UNREACHABLE = -6,
        /// A memory or network address is wrong.
        UCS_ERR_INVALID_ADDR = -7,
        /// The function has no implementation.
        UCS_ERR_NOT_IMPLEMENTED = -8,
        /// The message was longer than the receive buffer.
        UCS_ERR_MESSAGE_TRUNCATED = -9,
        /// Nothing advanced.
        UCS_ERR_NO_PROGRESS = -10,
        /// The result does not fit in the caller's buffer.
        UCS_ERR_BUFFER_TOO_SMALL = -11,
        /// The item asked for does not exist.
        UCS_ERR_NO_ELEM = -12,
        /// Only some of the connections were made.
        UCS_ERR_SOME_CONNECTS_FAILED = -13,
        /// No usable device was found.
        UCS_ERR_NO_DEVICE = -14,
        /// The resource is in use, or events are waiting.
        UCS_ERR_BUSY = -15,
        /// The request was cancelled.
        UCS_ERR_CANCELED = -16,
        /// Shared memory could not be created or attached.
        UCS_ERR_SHMEM_SEGMENT = -17,
        /// The item to be created is already there.
        UCS_ERR_ALREADY_EXISTS = -18,
        /// An index lies outside its bounds.
        UCS_ERR_OUT_OF_RANGE = -19,
        /// The time allowed ran out.
        UCS_ERR_TIMED_OUT = -20,
        /// A configured or system limit was reached.
        UCS_ERR_EXCEEDS_LIMIT = -21,
        /// The library or the transport cannot do this.
        UCS_ERR_UNSUPPORTED = -22,
        /// The peer refused the connection.
        UCS_ERR_REJECTED = -23,
        /// The endpoint has no connection.
        UCS_ERR_NOT_CONNECTED = -24,
        /// The peer dropped the connection.
        UCS_ERR_CONNECTION_RESET = -25,
        /// The highest code for a failed link.
        UCS_ERR_FIRST_LINK_FAILURE = -40,
        /// The lowest code for a failed link.
        UCS_ERR_LAST_LINK_FAILURE = -59,
        /// The highest code for a failed endpoint.
        UCS_ERR_FIRST_ENDPOINT_FAILURE = -60,
        /// The peer stopped answering.
        UCS_ERR_ENDPOINT_TIMEOUT = -80,
        /// The lowest code for a failed endpoint.
        UCS_ERR_LAST_ENDPOINT_FAILURE = -89,
        /// No error code is lower than this.
        UCS_ERR_LAST = -100,
    } ucs_status_t;
}

/// What a non-blocking call returns: null when it is already done, an error code cast to a
/// pointer when it failed, and otherwise a request.
pub type ucs_status_ptr_t = *mut c_void;
