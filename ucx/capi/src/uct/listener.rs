//! Connection managers and their listeners.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::ffi::{c_uint, c_void};
use std::net::SocketAddr;
use std::ptr::null_mut;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use libc::{sockaddr, socklen_t};
use ucx_abi::*;
use ucx_ucp::Held;
use ucx_ucs::{Error, Result};
use ucx_uct::cm::{
    self, CmEvent, ConnId, ConnManager, DEVICE_ADDRESS_LEN, ListenerId, MAX_PRIVATE_DATA, Request,
};

use super::config::Settings;
use super::connection::{Connection, remote_data};
use super::objects::{Hook, hold};
use super::worker::Queue;
use crate::convert::{answer, borrow, field, fixed_name, required, room_for_handle};
use crate::result::{quietly, status};
use crate::socket_address;

pub(super) struct Cm {
    /// `None` once it is closed.
    manager: RefCell<Option<ConnManager>>,
    pub(super) device_address: [u8; DEVICE_ADDRESS_LEN],
    /// These counts keep the handles alive.
    listeners: RefCell<BTreeMap<ListenerId, Rc<Listener>>>,
    pub(super) connections: RefCell<BTreeMap<ConnId, Rc<Connection>>>,
    queue: Arc<Queue>,
    progress_id: uct_worker_cb_id_t,
}

#[repr(C)]
struct Listener {
    head: uct_listener,
    id: ListenerId,
    address: SocketAddr,
    on_request: Hook<uct_cm_listener_conn_request_callback_t>,
}

impl Cm {
    /// Takes the lock of a manager's worker. That comes before any use of a count.
    ///
    /// # Safety
    /// `handle` must be null or an open manager, whose worker outlives the result.
    pub(super) unsafe fn enter<'a, H>(handle: *const H) -> Option<Held<'a>> {
        unsafe { handle.cast::<Self>().as_ref()?.queue.enter() }
    }

    pub(super) fn manager(&self) -> Result<RefMut<'_, ConnManager>> {
        RefMut::filter_map(self.manager.borrow_mut(), Option::as_mut).or(Err(Error::Canceled))
    }

    unsafe fn announce(&self, id: ListenerId, mut request: Request) {
        let listener = self.listeners.borrow().get(&id).cloned();
        let Some((listener, (Some(handler), argument))) =
            listener.as_ref().map(|it| (it, it.on_request))
        else {
            return request.reject();
        };
        let data = std::mem::take(&mut request.data);
        let client = socket_address::storage(request.remote);
        let arguments = uct_cm_listener_conn_request_args_t {
            field_mask: UCT_CM_LISTENER_CONN_REQUEST_ARGS_FIELD_DEV_NAME
                | UCT_CM_LISTENER_CONN_REQUEST_ARGS_FIELD_CONN_REQUEST
                | UCT_CM_LISTENER_CONN_REQUEST_ARGS_FIELD_REMOTE_DATA
                | UCT_CM_LISTENER_CONN_REQUEST_ARGS_FIELD_CLIENT_ADDR,
            dev_name: fixed_name(&cm::device_at(request.local.ip())),
            remote_data: &remote_data(Some(&data)),
            client_address: ucs_sock_addr_t {
                addr: (&raw const client).cast(),
                addrlen: match request.remote {
                    SocketAddr::V4(_) => size_of::<libc::sockaddr_in>(),
                    SocketAddr::V6(_) => size_of::<libc::sockaddr_in6>(),
                } as socklen_t,
            },
            conn_request: Box::into_raw(Box::new(request)).cast(),
        };
        // SAFETY: the handler has its declared type, and `client` and `data` outlive the call.
        unsafe { handler(Rc::as_ptr(listener).cast_mut().cast(), argument, &arguments) };
    }
}

unsafe extern "C" fn progress(cm: *mut c_void) -> c_uint {
    // SAFETY: the manager is in its worker's queue only while it is open.
    unsafe {
        let Ok(cm) = hold::<Cm, _>(cm) else { return 0 };
        let _ = cm.manager().map(|mut manager| manager.poll());
        let mut work = 0;
        for event in std::iter::from_fn(|| cm.manager().ok()?.next_event()) {
            work += 1;
            match event {
                CmEvent::Request(id, request) => cm.announce(id, request),
                CmEvent::Conn(id, event) => {
                    let connection = cm.connections.borrow().get(&id).cloned();
                    connection.inspect(|connection| connection.report(event));
                }
            }
        }
        work
    }
}

/// Opens the connection manager of a component that has `UCT_COMPONENT_FLAG_CM`. Its callbacks run
/// inside the worker's progress calls, so a program must not just sleep until they have.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_cm_open(
    component: uct_component_h,
    worker: uct_worker_h,
    config: *const uct_cm_config_t,
    cm_p: *mut uct_cm_h,
) -> ucs_status_t {
    // SAFETY: the handles are open or null, and `cm_p` is writable or null. Null is refused.
    status(|| unsafe {
        required(cm_p)?;
        room_for_handle()?;
        if !borrow(component)?.has_cm() {
            return Err(Error::Unsupported);
        }
        let device_address = borrow(component)?.reach.device_address("");
        let config = Settings::at(config.cast()).cloned().unwrap_or_default();
        let (queue, manager) = (&borrow(worker)?.queue, ConnManager::standalone(&config)?);
        let _held = queue.enter();
        let cm = Rc::new_cyclic(|cm: &Weak<Cm>| Cm {
            manager: RefCell::new(Some(manager)),
            device_address,
            listeners: RefCell::default(),
            connections: RefCell::default(),
            queue: Arc::clone(queue),
            progress_id: queue.callbacks.add(progress, cm.as_ptr().cast(), None),
        });
        cm_p.write(Rc::into_raw(cm).cast_mut().cast());
        Ok(())
    })
}

/// Closes a connection manager, and destroys its listeners and endpoints.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_cm_close(cm: uct_cm_h) {
    // SAFETY: `cm` is the count that `uct_cm_open` gave out, and the application gives it up.
    quietly(|| unsafe {
        required(cm)?;
        let _held = Cm::enter(cm);
        let cm = Rc::from_raw(cm.cast::<Cm>());
        cm.queue.callbacks.remove(cm.progress_id);
        drop((
            cm.manager.take(),
            cm.listeners.take(),
            cm.connections.take(),
        ));
        Ok(())
    });
}

/// Fills the fields that `cm_attr->field_mask` selects.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_cm_query(_cm: uct_cm_h, cm_attr: *mut uct_cm_attr_t) -> ucs_status_t {
    // SAFETY: `cm_attr` is not null, and has the fields that its mask selects.
    status(|| unsafe {
        required(cm_attr)?;
        answer!(cm_attr.max_conn_priv if UCT_CM_ATTR_FIELD_MAX_CONN_PRIV => MAX_PRIVATE_DATA);
        Ok(())
    })
}

/// Listens at `saddr`, and calls `conn_request_cb` for each client. With port 0 the kernel
/// chooses. It is `UCS_ERR_BUSY` if the port is in use.
///
/// Anyone who reaches the port can ask to connect.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_listener_create(
    cm: uct_cm_h,
    saddr: *const sockaddr,
    socklen: socklen_t,
    params: *const uct_listener_params_t,
    listener_p: *mut uct_listener_h,
) -> ucs_status_t {
    // SAFETY: `cm` is open, `saddr` has `socklen` bytes, `params` has the fields that its mask
    // selects, and `listener_p` is writable.
    status(|| unsafe {
        required(params).and(required(listener_p))?;
        room_for_handle()?;
        let handler =
            field!(params.conn_request_cb if UCT_LISTENER_PARAM_FIELD_CONN_REQUEST_CB).flatten();
        let argument = field!(params.user_data if UCT_LISTENER_PARAM_FIELD_USER_DATA);
        let backlog =
            field!(params.backlog if UCT_LISTENER_PARAM_FIELD_BACKLOG).unwrap_or(i32::MAX);
        if handler.is_none() || backlog <= 0 {
            tracing::error!("a listener needs a conn_request_cb, and a backlog above 0");
            return Err(Error::InvalidParam);
        }
        let at = socket_address::read(ucs_sock_addr_t {
            addr: saddr,
            addrlen: socklen,
        })?;
        let _held = Cm::enter(cm);
        let owner = hold::<Cm, _>(cm)?;
        let (id, address) = owner.manager()?.listen(at, backlog)?;
        let listener = Rc::new(Listener {
            head: uct_listener { cm },
            id,
            address,
            on_request: (handler, argument.unwrap_or(null_mut())),
        });
        listener_p.write(Rc::as_ptr(&listener).cast_mut().cast());
        owner.listeners.borrow_mut().insert(id, listener);
        Ok(())
    })
}

/// Closes a listener's port, also from its own callback. The requests that it has passed on stay.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_listener_destroy(listener: uct_listener_h) {
    // SAFETY: a listener lives until this call, and its CM is still open.
    quietly(|| unsafe {
        required(listener)?;
        let _held = Cm::enter((*listener).cm);
        let listener = hold::<Listener, _>(listener)?;
        let cm = hold::<Cm, _>(listener.head.cm)?;
        cm.listeners.borrow_mut().remove(&listener.id);
        cm.manager()
            .map(|mut manager| manager.stop_listening(listener.id))
    });
}

/// Turns a client away and frees its request. It is told `UCS_ERR_REJECTED`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_listener_reject(
    _listener: uct_listener_h,
    conn_request: uct_conn_request_h,
) -> ucs_status_t {
    // SAFETY: `conn_request` is the `Box<Request>` from `announce`, and is given up here.
    status(|| unsafe {
        required(conn_request).map(|()| Box::from_raw(conn_request.cast::<Request>()).reject())
    })
}

/// Fills the fields that `listener_attr->field_mask` selects.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uct_listener_query(
    listener: uct_listener_h,
    listener_attr: *mut uct_listener_attr_t,
) -> ucs_status_t {
    // SAFETY: the listener is open, and `listener_attr` has the fields that its mask selects.
    status(|| unsafe {
        required(listener).and(required(listener_attr))?;
        let address = socket_address::storage((*listener.cast::<Listener>()).address);
        answer!(listener_attr.sockaddr if UCT_LISTENER_ATTR_FIELD_SOCKADDR => address);
        Ok(())
    })
}
