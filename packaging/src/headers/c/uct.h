/*
 * Macros and inline functions.
 *
 * An operation returns `UCS_OK` if it has ended, and `UCS_INPROGRESS` if it will count `comp` down
 * when it does. `UCS_ERR_NO_RESOURCE` means that nothing has happened: try again after some
 * progress, or see `uct_ep_pending_add`.
 */

/** A `printf` format for a `uct_tl_resource_desc_t`, and its arguments. */
#define UCT_TL_RESOURCE_DESC_FMT "%s/%s"
#define UCT_TL_RESOURCE_DESC_ARG(resource) (*(resource)).tl_name, (*(resource)).dev_name

/** Progresses all that belongs to a worker, and returns 0 if there was nothing to do. */
UCT_INLINE_API unsigned uct_worker_progress(uct_worker_h worker)
{
    return ucs_callbackq_dispatch(&worker->progress_q);
}

/** Frees an active message that its handler kept. `desc` is its data, less `rx_headroom`. */
UCT_INLINE_API void uct_iface_release_desc(void *desc)
{
    uct_recv_desc(desc)->cb(uct_recv_desc(desc), desc);
}

/** Records `status` in a completion, unless that holds an error already. */
UCT_INLINE_API void uct_completion_update_status(uct_completion_t *comp, ucs_status_t status)
{
    if (comp->status == UCS_OK) {
        comp->status = status;
    }
}

/** Writes `buffer` to the peer's memory. */
UCT_INLINE_API ucs_status_t
uct_ep_put_short(uct_ep_h ep, const void *buffer, unsigned length, uint64_t remote_addr,
                 uct_rkey_t rkey)
{
    return ep->iface->ops.ep_put_short(ep, buffer, length, remote_addr, rkey);
}

/** Writes what `pack_cb` produces, and returns its length or an error. */
UCT_INLINE_API ssize_t
uct_ep_put_bcopy(uct_ep_h ep, uct_pack_callback_t pack_cb, void *arg, uint64_t remote_addr,
                 uct_rkey_t rkey)
{
    return ep->iface->ops.ep_put_bcopy(ep, pack_cb, arg, remote_addr, rkey);
}

/** Writes a list of buffers, which stay in use until the operation ends. */
UCT_INLINE_API ucs_status_t
uct_ep_put_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt, uint64_t remote_addr,
                 uct_rkey_t rkey, uct_completion_t *comp)
{
    return ep->iface->ops.ep_put_zcopy(ep, iov, iovcnt, remote_addr, rkey, comp);
}

/** Reads the peer's memory into `buffer`, at once. */
UCT_INLINE_API ucs_status_t
uct_ep_get_short(uct_ep_h ep, void *buffer, unsigned length, uint64_t remote_addr, uct_rkey_t rkey)
{
    return ep->iface->ops.ep_get_short(ep, buffer, length, remote_addr, rkey);
}

/** Reads `length` bytes, and passes them to `unpack_cb`. */
UCT_INLINE_API ucs_status_t
uct_ep_get_bcopy(uct_ep_h ep, uct_unpack_callback_t unpack_cb, void *arg, size_t length,
                 uint64_t remote_addr, uct_rkey_t rkey, uct_completion_t *comp)
{
    return ep->iface->ops.ep_get_bcopy(ep, unpack_cb, arg, length, remote_addr, rkey, comp);
}

/** Reads into a list of buffers. */
UCT_INLINE_API ucs_status_t
uct_ep_get_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt, uint64_t remote_addr,
                 uct_rkey_t rkey, uct_completion_t *comp)
{
    return ep->iface->ops.ep_get_zcopy(ep, iov, iovcnt, remote_addr, rkey, comp);
}

/** Sends the eight bytes of `header` and then `payload` to the handler for `id`. */
UCT_INLINE_API ucs_status_t
uct_ep_am_short(uct_ep_h ep, uint8_t id, uint64_t header, const void *payload, unsigned length)
{
    return ep->iface->ops.ep_am_short(ep, id, header, payload, length);
}

/** Sends a copy of a list of buffers. */
UCT_INLINE_API ucs_status_t
uct_ep_am_short_iov(uct_ep_h ep, uint8_t id, const uct_iov_t *iov, size_t iovcnt)
{
    return ep->iface->ops.ep_am_short_iov(ep, id, iov, iovcnt);
}

/** Sends what `pack_cb` produces, and returns its length or an error. */
UCT_INLINE_API ssize_t
uct_ep_am_bcopy(uct_ep_h ep, uint8_t id, uct_pack_callback_t pack_cb, void *arg, unsigned flags)
{
    return ep->iface->ops.ep_am_bcopy(ep, id, pack_cb, arg, flags);
}

/** Sends `header` and then a list of buffers, which stay in use until the operation ends. */
UCT_INLINE_API ucs_status_t
uct_ep_am_zcopy(uct_ep_h ep, uint8_t id, const void *header, unsigned header_length,
                const uct_iov_t *iov, size_t iovcnt, unsigned flags, uct_completion_t *comp)
{
    return ep->iface->ops.ep_am_zcopy(ep, id, header, header_length, iov, iovcnt, flags, comp);
}

/** Stores `swap` in an aligned 64-bit word if that equals `compare`, and fetches the old value. */
UCT_INLINE_API ucs_status_t
uct_ep_atomic_cswap64(uct_ep_h ep, uint64_t compare, uint64_t swap, uint64_t remote_addr,
                      uct_rkey_t rkey, uint64_t *result, uct_completion_t *comp)
{
    return ep->iface->ops.ep_atomic_cswap64(ep, compare, swap, remote_addr, rkey, result, comp);
}

/** Stores `swap` in an aligned 32-bit word if that equals `compare`, and fetches the old value. */
UCT_INLINE_API ucs_status_t
uct_ep_atomic_cswap32(uct_ep_h ep, uint32_t compare, uint32_t swap, uint64_t remote_addr,
                      uct_rkey_t rkey, uint32_t *result, uct_completion_t *comp)
{
    return ep->iface->ops.ep_atomic_cswap32(ep, compare, swap, remote_addr, rkey, result, comp);
}

/** Changes an aligned 32-bit word. */
UCT_INLINE_API ucs_status_t
uct_ep_atomic32_post(uct_ep_h ep, uct_atomic_op_t opcode, uint32_t value, uint64_t remote_addr,
                     uct_rkey_t rkey)
{
    return ep->iface->ops.ep_atomic32_post(ep, opcode, value, remote_addr, rkey);
}

/** Changes an aligned 64-bit word. */
UCT_INLINE_API ucs_status_t
uct_ep_atomic64_post(uct_ep_h ep, uct_atomic_op_t opcode, uint64_t value, uint64_t remote_addr,
                     uct_rkey_t rkey)
{
    return ep->iface->ops.ep_atomic64_post(ep, opcode, value, remote_addr, rkey);
}

/** Changes an aligned 32-bit word, and fetches its old value. */
UCT_INLINE_API ucs_status_t
uct_ep_atomic32_fetch(uct_ep_h ep, uct_atomic_op_t opcode, uint32_t value, uint32_t *result,
                      uint64_t remote_addr, uct_rkey_t rkey, uct_completion_t *comp)
{
    return ep->iface->ops.ep_atomic32_fetch(ep, opcode, value, result, remote_addr, rkey, comp);
}

/** Changes an aligned 64-bit word, and fetches its old value. */
UCT_INLINE_API ucs_status_t
uct_ep_atomic64_fetch(uct_ep_h ep, uct_atomic_op_t opcode, uint64_t value, uint64_t *result,
                      uint64_t remote_addr, uct_rkey_t rkey, uct_completion_t *comp)
{
    return ep->iface->ops.ep_atomic64_fetch(ep, opcode, value, result, remote_addr, rkey, comp);
}

/** Matching by hardware, which no transport has: `UCS_ERR_UNSUPPORTED`. */
UCT_INLINE_API ucs_status_t
uct_ep_tag_eager_short(uct_ep_h ep, uct_tag_t tag, const void *data, size_t length)
{
    return ep->iface->ops.ep_tag_eager_short(ep, tag, data, length);
}

/** Matching by hardware, which no transport has: `UCS_ERR_UNSUPPORTED`. */
UCT_INLINE_API ssize_t
uct_ep_tag_eager_bcopy(uct_ep_h ep, uct_tag_t tag, uint64_t imm, uct_pack_callback_t pack_cb,
                       void *arg, unsigned flags)
{
    return ep->iface->ops.ep_tag_eager_bcopy(ep, tag, imm, pack_cb, arg, flags);
}

/** Matching by hardware, which no transport has: `UCS_ERR_UNSUPPORTED`. */
UCT_INLINE_API ucs_status_t
uct_ep_tag_eager_zcopy(uct_ep_h ep, uct_tag_t tag, uint64_t imm, const uct_iov_t *iov,
                       size_t iovcnt, unsigned flags, uct_completion_t *comp)
{
    return ep->iface->ops.ep_tag_eager_zcopy(ep, tag, imm, iov, iovcnt, flags, comp);
}

/** Matching by hardware, which no transport has: `UCS_ERR_UNSUPPORTED`. */
UCT_INLINE_API ucs_status_ptr_t
uct_ep_tag_rndv_zcopy(uct_ep_h ep, uct_tag_t tag, const void *header, unsigned header_length,
                      const uct_iov_t *iov, size_t iovcnt, unsigned flags, uct_completion_t *comp)
{
    return ep->iface->ops.ep_tag_rndv_zcopy(ep, tag, header, header_length, iov, iovcnt, flags,
                                            comp);
}

/** Matching by hardware, which no transport has: `UCS_ERR_UNSUPPORTED`. */
UCT_INLINE_API ucs_status_t
uct_ep_tag_rndv_cancel(uct_ep_h ep, void *op)
{
    return ep->iface->ops.ep_tag_rndv_cancel(ep, op);
}

/** Matching by hardware, which no transport has: `UCS_ERR_UNSUPPORTED`. */
UCT_INLINE_API ucs_status_t
uct_ep_tag_rndv_request(uct_ep_h ep, uct_tag_t tag, const void *header, unsigned header_length,
                        unsigned flags)
{
    return ep->iface->ops.ep_tag_rndv_request(ep, tag, header, header_length, flags);
}

/** Matching by hardware, which no transport has: `UCS_ERR_UNSUPPORTED`. */
UCT_INLINE_API ucs_status_t
uct_iface_tag_recv_zcopy(uct_iface_h iface, uct_tag_t tag, uct_tag_t tag_mask,
                         const uct_iov_t *iov, size_t iovcnt, uct_tag_context_t *ctx)
{
    return iface->ops.iface_tag_recv_zcopy(iface, tag, tag_mask, iov, iovcnt, ctx);
}

/** Matching by hardware, which no transport has: `UCS_ERR_UNSUPPORTED`. */
UCT_INLINE_API ucs_status_t
uct_iface_tag_recv_cancel(uct_iface_h iface, uct_tag_context_t *ctx, int force)
{
    return iface->ops.iface_tag_recv_cancel(iface, ctx, force);
}

/** Queues `req` after `UCS_ERR_NO_RESOURCE`. It is `UCS_ERR_BUSY` if there may be room already. */
UCT_INLINE_API ucs_status_t
uct_ep_pending_add(uct_ep_h ep, uct_pending_req_t *req, unsigned flags)
{
    return ep->iface->ops.ep_pending_add(ep, req, flags);
}

/** Empties the endpoint's queue, and gives each request to `cb`. */
UCT_INLINE_API void
uct_ep_pending_purge(uct_ep_h ep, uct_pending_purge_callback_t cb, void *arg)
{
    ep->iface->ops.ep_pending_purge(ep, cb, arg);
}

/**
 * Ends when the endpoint's earlier operations have. `flags` is a `uct_flush_flags`. With a null
 * `comp` it only tells whether they have.
 */
UCT_INLINE_API ucs_status_t
uct_ep_flush(uct_ep_h ep, unsigned flags, uct_completion_t *comp)
{
    return ep->iface->ops.ep_flush(ep, flags, comp);
}

/** Keeps the endpoint's later operations from overtaking its earlier ones. */
UCT_INLINE_API ucs_status_t
uct_ep_fence(uct_ep_h ep, unsigned flags)
{
    return ep->iface->ops.ep_fence(ep, flags);
}

/** Like `uct_ep_flush`, for all of the interface's endpoints. `comp` must be null. */
UCT_INLINE_API ucs_status_t
uct_iface_flush(uct_iface_h iface, unsigned flags, uct_completion_t *comp)
{
    return iface->ops.iface_flush(iface, flags, comp);
}

/** Like `uct_ep_fence`, for each of the interface's endpoints. */
UCT_INLINE_API ucs_status_t
uct_iface_fence(uct_iface_h iface, unsigned flags)
{
    return iface->ops.iface_fence(iface, flags);
}

/** Makes `uct_worker_progress` progress the interface. `flags` are bits of `uct_progress_types`. */
UCT_INLINE_API void
uct_iface_progress_enable(uct_iface_h iface, unsigned flags)
{
    iface->ops.iface_progress_enable(iface, flags);
}

/** Ends that, once both sends and receives are disabled. */
UCT_INLINE_API void
uct_iface_progress_disable(uct_iface_h iface, unsigned flags)
{
    iface->ops.iface_progress_disable(iface, flags);
}

/** Progresses one interface, and returns 0 if there was nothing to do. */
UCT_INLINE_API unsigned
uct_iface_progress(uct_iface_h iface)
{
    return iface->ops.iface_progress(iface);
}
