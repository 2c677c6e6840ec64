//! Interfaces.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_uint, c_void};
use std::os::fd::AsRawFd;
use std::ptr::null_mut;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use ucx_abi::*;
use ucx_ucp::Held;
use ucx_ucs::span::SpanMut;
use ucx_ucs::{Error, Result};
use ucx_uct::iface::{AmLayout, Interface};

use super::config::Settings;
use super::objects::{Ep, Iface, no_hook};
use super::{attributes, operations, uct_iface_is_reachable_v2};
use crate::convert::{borrow, field, required, room_for_handle, string};
use crate::result::{quietly, status};

/// That of `malloc`.
const DEFAULT_ALIGNMENT: usize = 16;

/// Opens a transport on a device, with `UCT_IFACE_OPEN_MODE_DEVICE`. The worker progresses it only
/// after `uct_iface_progress_enable`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_iface_open(
    md: uct_md_h,
    worker: uct_worker_h,
    params: *const uct_iface_params_t,
    config: *const uct_iface_config_t,
    iface_p: *mut uct_iface_h,
) -> ucs_status_t {
    status(|| unsafe {
        required(params).and(required(iface_p))?;
        room_for_handle()?;
        let (component, queue) = (borrow(md)?.component, &borrow(worker)?.queue);
        let mode = field!(params.open_mode if UCT_IFACE_PARAM_FIELD_OPEN_MODE);
        if mode != Some(UCT_IFACE_OPEN_MODE_DEVICE) {
            tracing::error!("an interface needs the open_mode UCT_IFACE_OPEN_MODE_DEVICE");
            return Err(mode.map_or(Error::InvalidParam, |_| Error::Unsupported));
        }
        // The mode implies these, and programs leave out their bit.
        let names = (*params).mode.device;
        let rx_headroom =
            field!(params.rx_headroom if UCT_IFACE_PARAM_FIELD_RX_HEADROOM).unwrap_or(0);
        let layout = AmLayout::new(
            rx_headroom,
            field!(params.am_alignment if UCT_IFACE_PARAM_FIELD_AM_ALIGNMENT)
                .unwrap_or(DEFAULT_ALIGNMENT),
            field!(params.am_align_offset if UCT_IFACE_PARAM_FIELD_AM_ALIGN_OFFSET).unwrap_or(0),
        )?;
        let [transport, device] =
            [names.tl_name, names.dev_name].map(|it| string(it).unwrap_or_default());
        let config = Settings::at(config.cast())?;
        let mut interface = Interface::open(borrow(md)?, (&transport, &device), config, layout)?;
        let unlocked = operations::table(component);
        let mut ops = unlocked;
        if queue.lock.is_shared() {
            interface.share_among_threads();
            operations::add_locks(&mut ops);
        }
        let iface = Rc::new(Iface {
            head: uct_iface { ops },
            unlocked,
            component,
            md,
            interface: RefCell::new(Some(interface)),
            handlers: std::array::from_fn(|_| Cell::new(no_hook())),
            tracer: Cell::new(no_hook()),
            rx_headroom,
            on_error: (
                field!(params.err_handler if UCT_IFACE_PARAM_FIELD_ERR_HANDLER).flatten(),
                field!(params.err_handler_arg if UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG)
                    .unwrap_or(null_mut()),
            ),
            endpoints: RefCell::default(),
            waiting: RefCell::default(),
            queue: Arc::clone(queue),
            enabled: Mutex::new((0, UCS_CALLBACKQ_ID_NULL)),
        });
        iface_p.write(Rc::into_raw(iface).cast_mut().cast());
        Ok(())
    })
}

/// Closes an interface and destroys its endpoints, also from one of its callbacks. Messages that
/// handlers have kept stay until they are released.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_iface_close(iface: uct_iface_h) {
    quietly(|| unsafe {
        let queue = Arc::clone(&Iface::at(iface)?.queue);
        let _held = queue.lock.enter();
        Iface::at(iface)?.interface_to_close()?;
        operations::progress_disable(iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
        let iface = Rc::from_raw(iface.cast::<Iface>());
        let next = || iface.endpoints.borrow_mut().pop_first();
        std::iter::from_fn(next).for_each(|(_, ep)| ep.destroy());
        iface.waiting.take();
        iface.interface.take();
        Ok(())
    });
}

/// Says what an interface can do. Any other operation returns `UCS_ERR_UNSUPPORTED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_iface_query(
    iface: uct_iface_h,
    iface_attr: *mut uct_iface_attr_t,
) -> ucs_status_t {
    status(|| unsafe {
        required(iface_attr)?;
        let (iface, _held) = Iface::enter(iface)?;
        let attr = attributes::of_interface(iface.component, &*iface.interface()?);
        iface_attr.write(attr);
        Ok(())
    })
}

/// # Safety
/// `out` must be null, or have room for `bytes`.
pub(super) unsafe fn write_address(out: *mut c_void, bytes: &[u8]) -> Result {
    required(out)?;
    unsafe { SpanMut::from_raw(out.cast(), bytes.len()) }.copy_from(bytes.into());
    Ok(())
}

/// Writes the `device_addr_len` bytes that say where the device is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_iface_get_device_address(
    iface: uct_iface_h,
    addr: *mut uct_device_addr_t,
) -> ucs_status_t {
    status(|| unsafe {
        let (iface, _held) = Iface::enter(iface)?;
        write_address(addr.cast(), &iface.interface()?.device_address())
    })
}

/// Writes the `iface_addr_len` bytes by which peers connect. Whoever has them may do so.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_iface_get_address(
    iface: uct_iface_h,
    addr: *mut uct_iface_addr_t,
) -> ucs_status_t {
    status(|| unsafe {
        let (iface, _held) = Iface::enter(iface)?;
        write_address(addr.cast(), &iface.interface()?.address())
    })
}

/// Returns whether a peer is worth an attempt to connect. `iface_addr` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_iface_is_reachable(
    iface: uct_iface_h,
    dev_addr: *const uct_device_addr_t,
    iface_addr: *const uct_iface_addr_t,
) -> c_int {
    let params = uct_iface_is_reachable_params_t {
        field_mask: UCT_IFACE_IS_REACHABLE_FIELD_DEVICE_ADDR
            | UCT_IFACE_IS_REACHABLE_FIELD_IFACE_ADDR,
        device_addr: dev_addr,
        iface_addr,
        ..Default::default()
    };
    unsafe { uct_iface_is_reachable_v2(iface, &params) }
}

/// Sets the handler for an `id` below `UCT_AM_ID_MAX`, or removes it if `cb` is null. It runs inside
/// progress calls, with or without `UCT_CB_FLAG_ASYNC`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_iface_set_am_handler(
    iface: uct_iface_h,
    id: u8,
    cb: uct_am_callback_t,
    arg: *mut c_void,
    flags: u32,
) -> ucs_status_t {
    status(|| unsafe {
        let (iface, _held) = Iface::enter(iface)?;
        let handler = iface.handlers.get(usize::from(id));
        let handler = handler.filter(|_| flags & UCT_CB_FLAG_RESERVED == 0);
        handler.ok_or(Error::InvalidParam)?.set((cb, arg));
        Ok(())
    })
}

/// Sets what describes each active message for the log, at the level `trace` and beyond. It must
/// not call the interface.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_iface_set_am_tracer(
    iface: uct_iface_h,
    tracer: uct_am_tracer_t,
    arg: *mut c_void,
) -> ucs_status_t {
    status(|| unsafe { Iface::enter(iface).map(|(iface, _held)| iface.tracer.set((tracer, arg))) })
}

/// # Safety
/// As for [`Iface::enter`].
unsafe fn with_events<'a>(iface: uct_iface_h) -> Result<(&'a Iface, Option<Held<'a>>)> {
    let (iface, held) = unsafe { Iface::enter(iface) }?;
    (iface.component.has_events().then_some((iface, held))).ok_or(Error::Unsupported)
}

/// Gives the descriptor that events make readable. It stays the library's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_iface_event_fd_get(
    iface: uct_iface_h,
    fd_p: *mut c_int,
) -> ucs_status_t {
    status(|| unsafe {
        required(fd_p)?;
        let (iface, _held) = with_events(iface)?;
        fd_p.write(iface.interface()?.descriptor().as_raw_fd());
        Ok(())
    })
}

/// Call it just before sleeping on that descriptor. With `UCS_ERR_BUSY`, progress first and try
/// again. Any event wakes the sleeper, whichever `events` it names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_iface_event_arm(iface: uct_iface_h, _events: c_uint) -> ucs_status_t {
    status(|| unsafe {
        let (iface, _held) = with_events(iface)?;
        let mut interface = iface.interface()?;
        let is_armed = interface.arm();
        let has_room = |ep: &Rc<Ep>| interface.has_room(ep.id);
        (is_armed && !iface.waiting.borrow().iter().any(has_room))
            .then_some(())
            .ok_or(Error::Busy)
    })
}

/// Returns `UCS_ERR_UNSUPPORTED`, since no interface listens. Use `uct_listener_create`.
#[unsafe(no_mangle)]
pub extern "C" fn uct_iface_accept(
    _iface: uct_iface_h,
    _conn_request: uct_conn_request_h,
) -> ucs_status_t {
    UCS_ERR_UNSUPPORTED
}

/// Returns `UCS_ERR_UNSUPPORTED`, for the same reason.
#[unsafe(no_mangle)]
pub extern "C" fn uct_iface_reject(
    _iface: uct_iface_h,
    _conn_request: uct_conn_request_h,
) -> ucs_status_t {
    UCS_ERR_UNSUPPORTED
}
