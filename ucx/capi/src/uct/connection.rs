//! The endpoints of a connection manager: clients and servers.

use std::cell::Cell;
use std::ffi::{c_uint, c_void};
use std::ptr::{null, null_mut};
use std::rc::Rc;

use ucx_abi::*;
use ucx_ucs::memory::admit;
use ucx_ucs::span::Span;
use ucx_ucs::status::result_of;
use ucx_ucs::{Error, Result};
use ucx_uct::api::{CallId, Change, Greeting, MAX_PRIVATE_DATA, Request};

use super::listener::Cm;
use super::objects::hold;
use super::operations::{NOTHING, in_progress_unless};
use crate::convert::{field, fixed_name, required};
use crate::result::{code, quietly, status};
use crate::socket_address;

/// What these endpoints have in place of an interface.
static TABLE: uct_iface = uct_iface {
    ops: uct_iface_ops_t {
        ep_connect: Some(connect),
        cm_ep_conn_notify: Some(confirm),
        ep_disconnect: Some(disconnect),
        ep_destroy: Some(destroy),
        ..NOTHING
    },
};

struct Callbacks {
    argument: *mut c_void,
    pack: uct_cm_ep_priv_data_pack_callback_t,
    routed: uct_cm_ep_resolve_callback_t,
    answered: uct_cm_ep_client_connect_callback_t,
    confirmed: uct_cm_ep_server_conn_notify_callback_t,
    left: uct_ep_disconnect_cb_t,
}

#[repr(C)]
pub(super) struct Connection {
    head: uct_ep,
    cm: Rc<Cm>,
    id: CallId,
    callbacks: Callbacks,
    is_destroyed: Cell<bool>,
}

pub(super) fn remote_data(greeting: Option<&Greeting>) -> uct_cm_remote_data_t {
    let parts = |bytes: &Vec<u8>| (bytes.as_ptr(), bytes.len());
    let device = greeting.map_or((null(), 0), |greeting| parts(&greeting.device_address));
    let data = greeting.map_or((null(), 0), |greeting| parts(&greeting.data));
    let all = UCT_CM_REMOTE_DATA_FIELD_DEV_ADDR
        | UCT_CM_REMOTE_DATA_FIELD_DEV_ADDR_LENGTH
        | UCT_CM_REMOTE_DATA_FIELD_CONN_PRIV_DATA
        | UCT_CM_REMOTE_DATA_FIELD_CONN_PRIV_DATA_LENGTH;
    uct_cm_remote_data_t {
        field_mask: greeting.map_or(0, |_| all),
        dev_addr: device.0.cast(),
        dev_addr_length: device.1,
        conn_priv_data: data.0.cast(),
        conn_priv_data_length: data.1,
    }
}

/// # Safety
/// `start` must be null, or point to `len` bytes that outlive the result.
unsafe fn private_data<'a>(start: Option<*const c_void>, len: Option<usize>) -> Result<Span<'a>> {
    match (start.filter(|start| !start.is_null()), len.unwrap_or(0)) {
        (_, 0) => Ok(Span::EMPTY),
        // SAFETY: the caller's promise.
        (Some(start), len) => Ok(unsafe { Span::from_raw(start.cast(), len) }),
        (None, _) => Err(Error::InvalidParam),
    }
}

impl Callbacks {
    /// What the application packs, if it has a function for that.
    unsafe fn packed(&self, device: &str) -> Result<Option<Vec<u8>>> {
        let Some(pack) = self.pack else {
            return Ok(None);
        };
        let arguments = uct_cm_ep_priv_data_pack_args_t {
            field_mask: UCT_CM_EP_PRIV_DATA_PACK_ARGS_FIELD_DEVICE_NAME,
            dev_name: fixed_name(device),
        };
        let mut data = vec![0; MAX_PRIVATE_DATA];
        // SAFETY: the application vouches for its function, which has the room that it may use.
        let len = unsafe { pack(self.argument, &arguments, data.as_mut_ptr().cast()) };
        result_of(len.clamp(i8::MIN.into(), 0) as i8)?;
        let data = data.get(..len as usize).ok_or(Error::BufferTooSmall)?;
        Ok(Some(data.to_vec()))
    }
}

/// # Safety
/// `params` must be as `uct_ep_create` describes.
pub(super) unsafe fn create(params: *const uct_ep_params_t) -> Result<uct_ep_h> {
    // SAFETY: the caller's promise.
    unsafe {
        let request = field!(params.conn_request if UCT_EP_PARAM_FIELD_CONN_REQUEST)
            .filter(|request| !request.is_null())
            .map(|request| *Box::from_raw(request.cast::<Request>()));
        let callbacks = Callbacks {
            argument: field!(params.user_data if UCT_EP_PARAM_FIELD_USER_DATA)
                .unwrap_or(null_mut()),
            pack: field!(params.sockaddr_pack_cb if UCT_EP_PARAM_FIELD_SOCKADDR_PACK_CB).flatten(),
            routed: field!(params.cm_resolve_cb if UCT_EP_PARAM_FIELD_CM_RESOLVE_CB).flatten(),
            answered:
                field!(params.sockaddr_cb_client if UCT_EP_PARAM_FIELD_SOCKADDR_CONNECT_CB_CLIENT)
                    .flatten(),
            confirmed:
                field!(params.sockaddr_cb_server if UCT_EP_PARAM_FIELD_SOCKADDR_NOTIFY_CB_SERVER)
                    .flatten(),
            left: field!(params.disconnect_cb if UCT_EP_PARAM_FIELD_SOCKADDR_DISCONNECT_CB)
                .flatten(),
        };
        let cm = field!(params.cm if UCT_EP_PARAM_FIELD_CM).and_then(|cm| hold::<Cm, _>(cm).ok());
        let count = cm.as_ref().map_or(0, |cm| cm.connections.borrow().len());
        admit("connections", count, MAX_PRIVATE_DATA)?;
        let server =
            field!(params.sockaddr if UCT_EP_PARAM_FIELD_SOCKADDR).and_then(|to| to.as_ref());
        let (id, cm) = match (cm, request, server) {
            (Some(cm), Some(request), _) => {
                let packed = callbacks.packed(&request.device)?;
                let data = match &packed {
                    Some(packed) => packed[..].into(),
                    None => private_data(
                        field!(params.private_data if UCT_EP_PARAM_FIELD_PRIV_DATA),
                        field!(params.private_data_length if UCT_EP_PARAM_FIELD_PRIV_DATA_LENGTH),
                    )?,
                };
                let id = cm.manager()?.accept(request, data)?;
                (id, cm)
            }
            (Some(cm), None, Some(&server)) => {
                let from = field!(params.local_sockaddr if UCT_EP_PARAM_FIELD_LOCAL_SOCKADDR)
                    .and_then(|from| from.as_ref())
                    .map(|&from| socket_address::read(from));
                let id = cm
                    .manager()?
                    .call(from.transpose()?, socket_address::read(server)?)?;
                (id, cm)
            }
            _ => {
                tracing::error!(
                    "an endpoint needs an iface, or a cm with a sockaddr or a conn_request"
                );
                return Err(Error::InvalidParam);
            }
        };
        let connection = Rc::new(Connection {
            head: uct_ep {
                iface: (&raw const TABLE).cast_mut(),
            },
            cm: Rc::clone(&cm),
            id,
            callbacks,
            is_destroyed: Cell::new(false),
        });
        let handle = Rc::as_ptr(&connection).cast_mut().cast();
        cm.connections.borrow_mut().insert(id, connection);
        Ok(handle)
    }
}

impl Connection {
    /// # Safety
    /// The application's functions must be what it has promised.
    pub(super) unsafe fn report(self: &Rc<Self>, change: Change) {
        let (ep, callbacks) = (Rc::as_ptr(self).cast_mut().cast(), &self.callbacks);
        // SAFETY: the caller's promise.
        unsafe {
            match change {
                Change::Routed(device) => match self.go_on(&device) {
                    Err(error) if !self.is_destroyed.get() => {
                        let _ = self
                            .cm
                            .manager()
                            .map(|mut manager| manager.hang_up(self.id));
                        self.report(Change::Answered(Err(error)));
                    }
                    _ => {}
                },
                Change::Answered(answer) => {
                    let arguments = uct_cm_ep_client_connect_args_t {
                        field_mask: UCT_CM_EP_CLIENT_CONNECT_ARGS_FIELD_REMOTE_DATA
                            | UCT_CM_EP_CLIENT_CONNECT_ARGS_FIELD_STATUS,
                        remote_data: &remote_data(answer.as_ref().ok()),
                        status: answer
                            .as_ref()
                            .map_or_else(|error| error.code(), |_| UCS_OK),
                    };
                    callbacks
                        .answered
                        .inspect(|call| call(ep, callbacks.argument, &arguments));
                }
                Change::Confirmed(outcome) => {
                    let arguments = uct_cm_ep_server_conn_notify_args_t {
                        field_mask: UCT_CM_EP_SERVER_CONN_NOTIFY_ARGS_FIELD_STATUS,
                        status: code(outcome),
                    };
                    callbacks
                        .confirmed
                        .inspect(|call| call(ep, callbacks.argument, &arguments));
                }
                Change::Left => _ = callbacks.left.inspect(|call| call(ep, callbacks.argument)),
            }
        }
    }

    /// Sends a client's request, or leaves that to the application.
    unsafe fn go_on(&self, device: &str) -> Result {
        let arguments = uct_cm_ep_resolve_args_t {
            field_mask: UCT_CM_EP_RESOLVE_ARGS_FIELD_DEV_NAME | UCT_CM_EP_RESOLVE_ARGS_FIELD_STATUS,
            dev_name: fixed_name(device),
            status: UCS_OK,
        };
        // SAFETY: the promise of the caller of `report`.
        unsafe {
            if let Some(routed) = self.callbacks.routed {
                return result_of(routed(self.callbacks.argument, &arguments));
            }
            let data = self.callbacks.packed(device)?.unwrap_or_default();
            self.cm.manager()?.ask(self.id, data[..].into())
        }
    }
}

unsafe extern "C" fn connect(ep: uct_ep_h, params: *const uct_ep_connect_params_t) -> ucs_status_t {
    // SAFETY: only a connection has this table, and `uct_ep_connect` describes the rest.
    status(|| unsafe {
        required(params)?;
        let data = private_data(
            field!(params.private_data if UCT_EP_CONNECT_PARAM_FIELD_PRIVATE_DATA),
            field!(params.private_data_length if UCT_EP_CONNECT_PARAM_FIELD_PRIVATE_DATA_LENGTH),
        )?;
        let connection = hold::<Connection, _>(ep)?;
        connection.cm.manager()?.ask(connection.id, data)
    })
}

unsafe extern "C" fn confirm(ep: uct_ep_h) -> ucs_status_t {
    status(|| {
        // SAFETY: only a connection has this table.
        let connection = unsafe { hold::<Connection, _>(ep) }?;
        connection.cm.manager()?.confirm(connection.id)
    })
}

unsafe extern "C" fn disconnect(ep: uct_ep_h, _flags: c_uint) -> ucs_status_t {
    in_progress_unless(|| {
        // SAFETY: only a connection has this table.
        let connection = unsafe { hold::<Connection, _>(ep) }?;
        connection.cm.manager()?.disconnect(connection.id)
    })
}

unsafe extern "C" fn destroy(ep: uct_ep_h) {
    quietly(|| {
        // SAFETY: only a connection has this table.
        let connection = unsafe { hold::<Connection, _>(ep) }?;
        connection.is_destroyed.set(true);
        connection
            .cm
            .connections
            .borrow_mut()
            .remove(&connection.id);
        connection.cm.manager()?.hang_up(connection.id);
        Ok(())
    });
}
