//! The endpoints of a connection manager: clients and servers.

use std::cell::Cell;
use std::ffi::{c_uint, c_void};
use std::net::SocketAddr;
use std::ptr::{null, null_mut};
use std::rc::Rc;

use ucx_abi::*;
use ucx_ucp::Held;
use ucx_ucs::memory::admit;
use ucx_ucs::span::Span;
use ucx_ucs::status::result_of;
use ucx_ucs::{Error, Result};
use ucx_uct::cm::{self, ConnEvent, ConnId, DEVICE_ADDRESS_LEN, MAX_PRIVATE_DATA, Request};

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
        cm_ep_conn_notify: Some(notify),
        ep_disconnect: Some(disconnect),
        ep_destroy: Some(destroy),
        ..NOTHING
    },
};

struct Callbacks {
    argument: *mut c_void,
    pack: uct_cm_ep_priv_data_pack_callback_t,
    resolved: uct_cm_ep_resolve_callback_t,
    accepted: uct_cm_ep_client_connect_callback_t,
    notified: uct_cm_ep_server_conn_notify_callback_t,
    disconnected: uct_ep_disconnect_cb_t,
}

#[repr(C)]
pub(super) struct Connection {
    head: uct_ep,
    cm: Rc<Cm>,
    id: ConnId,
    callbacks: Callbacks,
    is_destroyed: Cell<bool>,
}

/// # Safety
/// `ep` must be an endpoint.
pub(super) unsafe fn is_connection(ep: uct_ep_h) -> bool {
    std::ptr::eq(unsafe { (*ep).iface }, &TABLE)
}

/// Takes the worker's lock, and another count of the connection, which has to be dropped first.
///
/// # Safety
/// `ep` must be a connection, whose worker outlives the result.
unsafe fn enter<'a>(ep: uct_ep_h) -> Result<(Option<Held<'a>>, Rc<Connection>)> {
    unsafe {
        let held = Cm::enter(Rc::as_ptr(&(*ep.cast::<Connection>()).cm));
        Ok((held, hold(ep)?))
    }
}

/// Points into the private data that the CM has received.
pub(super) fn remote_data(received: Option<&Vec<u8>>) -> uct_cm_remote_data_t {
    let parts = received.and_then(|bytes| bytes.split_at_checked(DEVICE_ADDRESS_LEN));
    let raw = |bytes: &[u8]| (bytes.as_ptr(), bytes.len());
    let [device, data] = parts.map_or([(null(), 0); 2], |parts| [parts.0, parts.1].map(raw));
    let all = UCT_CM_REMOTE_DATA_FIELD_DEV_ADDR
        | UCT_CM_REMOTE_DATA_FIELD_DEV_ADDR_LENGTH
        | UCT_CM_REMOTE_DATA_FIELD_CONN_PRIV_DATA
        | UCT_CM_REMOTE_DATA_FIELD_CONN_PRIV_DATA_LENGTH;
    uct_cm_remote_data_t {
        field_mask: parts.map_or(0, |_| all),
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
        // SAFETY: `start` is not null, so it points to `len` bytes that outlive `'a`.
        (Some(start), len) => Ok(unsafe { Span::from_raw(start.cast(), len) }),
        (None, _) => Err(Error::InvalidParam),
    }
}

impl Callbacks {
    /// What the application packs, if it has a function for that.
    unsafe fn packed(&self, local: SocketAddr) -> Result<Option<Vec<u8>>> {
        let Some(pack) = self.pack else {
            return Ok(None);
        };
        let arguments = uct_cm_ep_priv_data_pack_args_t {
            field_mask: UCT_CM_EP_PRIV_DATA_PACK_ARGS_FIELD_DEVICE_NAME,
            dev_name: fixed_name(&cm::device_at(local.ip())),
        };
        let mut data = vec![0; MAX_PRIVATE_DATA];
        // SAFETY: the callback writes at most `max_conn_priv` bytes, which is the length of `data`.
        let len = unsafe { pack(self.argument, &arguments, data.as_mut_ptr().cast()) };
        result_of(len.clamp(i8::MIN.into(), 0) as i8)?;
        let data = data.get(..len as usize).ok_or(Error::BufferTooSmall)?;
        Ok(Some(data.to_vec()))
    }
}

/// # Safety
/// `params` must be as `uct_ep_create` describes.
pub(super) unsafe fn create(params: *const uct_ep_params_t) -> Result<uct_ep_h> {
    // SAFETY: only the fields that the mask selects are read. `conn_request` is a `Box<Request>`
    // that a listener has passed to the application, which gives it up here.
    unsafe {
        let request = field!(params.conn_request if UCT_EP_PARAM_FIELD_CONN_REQUEST)
            .filter(|request| !request.is_null())
            .map(|request| *Box::from_raw(request.cast::<Request>()));
        let callbacks = Callbacks {
            argument: field!(params.user_data if UCT_EP_PARAM_FIELD_USER_DATA)
                .unwrap_or(null_mut()),
            pack: field!(params.sockaddr_pack_cb if UCT_EP_PARAM_FIELD_SOCKADDR_PACK_CB).flatten(),
            resolved: field!(params.cm_resolve_cb if UCT_EP_PARAM_FIELD_CM_RESOLVE_CB).flatten(),
            accepted:
                field!(params.sockaddr_cb_client if UCT_EP_PARAM_FIELD_SOCKADDR_CONNECT_CB_CLIENT)
                    .flatten(),
            notified:
                field!(params.sockaddr_cb_server if UCT_EP_PARAM_FIELD_SOCKADDR_NOTIFY_CB_SERVER)
                    .flatten(),
            disconnected: field!(params.disconnect_cb if UCT_EP_PARAM_FIELD_SOCKADDR_DISCONNECT_CB)
                .flatten(),
        };
        let cm = field!(params.cm if UCT_EP_PARAM_FIELD_CM);
        let _held = cm.and_then(|cm| Cm::enter(cm));
        let cm = cm.and_then(|cm| hold::<Cm, _>(cm).ok());
        let count = cm.as_ref().map_or(0, |cm| cm.connections.borrow().len());
        let admitted = admit("connections", count, MAX_PRIVATE_DATA);
        let server =
            field!(params.sockaddr if UCT_EP_PARAM_FIELD_SOCKADDR).and_then(|to| to.as_ref());
        let (id, cm) = match (cm, request, server) {
            (Some(cm), Some(request), _) => {
                let data = admitted.and_then(|()| {
                    let packed = callbacks.packed(request.local)?;
                    let data = match &packed {
                        Some(packed) => packed[..].into(),
                        None => private_data(
                            field!(params.private_data if UCT_EP_PARAM_FIELD_PRIV_DATA),
                            field!(params.private_data_length if UCT_EP_PARAM_FIELD_PRIV_DATA_LENGTH),
                        )?,
                    };
                    cm::with_device_address(cm.device_address, data)
                });
                // A client that gets no answer would ask again.
                let data = match data {
                    Ok(data) => data,
                    Err(error) => {
                        request.reject();
                        return Err(error);
                    }
                };
                let id = cm.manager()?.accept(request, &data)?;
                (id, cm)
            }
            (Some(cm), None, Some(&server)) => {
                admitted?;
                let from = field!(params.local_sockaddr if UCT_EP_PARAM_FIELD_LOCAL_SOCKADDR)
                    .and_then(|from| from.as_ref())
                    .map(|&from| socket_address::read(from));
                let (from, to) = (from.transpose()?, socket_address::read(server)?);
                let (id, _) = cm.manager()?.connect(from, to, None)?;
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
    /// The application's callbacks must be valid for their argument.
    pub(super) unsafe fn report(self: &Rc<Self>, event: ConnEvent) {
        let (ep, callbacks) = (Rc::as_ptr(self).cast_mut().cast(), &self.callbacks);
        // SAFETY: each callback has its declared type, and gets arguments that outlive the call. The
        // CM is not borrowed and `self` is counted, so a callback may destroy the endpoint.
        unsafe {
            match event {
                ConnEvent::Resolved(local) => match self.on_resolved(local) {
                    Err(error) if !self.is_destroyed.get() => {
                        let _ = self.cm.manager().map(|mut manager| manager.close(self.id));
                        self.report(ConnEvent::Accepted(Err(error)));
                    }
                    _ => {}
                },
                ConnEvent::Accepted(answer) => {
                    let arguments = uct_cm_ep_client_connect_args_t {
                        field_mask: UCT_CM_EP_CLIENT_CONNECT_ARGS_FIELD_REMOTE_DATA
                            | UCT_CM_EP_CLIENT_CONNECT_ARGS_FIELD_STATUS,
                        remote_data: &remote_data(answer.as_ref().ok()),
                        status: answer
                            .as_ref()
                            .map_or_else(|error| error.code(), |_| UCS_OK),
                    };
                    callbacks
                        .accepted
                        .inspect(|callback| callback(ep, callbacks.argument, &arguments));
                }
                ConnEvent::Notified(outcome) => {
                    let arguments = uct_cm_ep_server_conn_notify_args_t {
                        field_mask: UCT_CM_EP_SERVER_CONN_NOTIFY_ARGS_FIELD_STATUS,
                        status: code(outcome.map(drop)),
                    };
                    callbacks
                        .notified
                        .inspect(|callback| callback(ep, callbacks.argument, &arguments));
                }
                ConnEvent::Disconnected => {
                    _ = callbacks
                        .disconnected
                        .inspect(|callback| callback(ep, callbacks.argument))
                }
            }
        }
    }

    /// Sends a client's request, or leaves that to the application.
    unsafe fn on_resolved(&self, local: SocketAddr) -> Result {
        let arguments = uct_cm_ep_resolve_args_t {
            field_mask: UCT_CM_EP_RESOLVE_ARGS_FIELD_DEV_NAME | UCT_CM_EP_RESOLVE_ARGS_FIELD_STATUS,
            dev_name: fixed_name(&cm::device_at(local.ip())),
            status: UCS_OK,
        };
        // SAFETY: as in `report`.
        unsafe {
            if let Some(resolved) = self.callbacks.resolved {
                return result_of(resolved(self.callbacks.argument, &arguments));
            }
            let data = self.callbacks.packed(local)?.unwrap_or_default();
            self.send_request(data[..].into())
        }
    }

    fn send_request(&self, data: Span<'_>) -> Result {
        let data = cm::with_device_address(self.cm.device_address, data)?;
        self.cm.manager()?.send_request(self.id, data)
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
        let (_held, connection) = enter(ep)?;
        connection.send_request(data)
    })
}

unsafe extern "C" fn notify(ep: uct_ep_h) -> ucs_status_t {
    status(|| {
        // SAFETY: only a connection has this table.
        let (_held, connection) = unsafe { enter(ep) }?;
        connection.cm.manager()?.notify(connection.id, &[])
    })
}

unsafe extern "C" fn disconnect(ep: uct_ep_h, _flags: c_uint) -> ucs_status_t {
    in_progress_unless(|| {
        // SAFETY: only a connection has this table.
        let (_held, connection) = unsafe { enter(ep) }?;
        connection.cm.manager()?.disconnect(connection.id)
    })
}

unsafe extern "C" fn destroy(ep: uct_ep_h) {
    quietly(|| {
        // SAFETY: only a connection has this table.
        let (_held, connection) = unsafe { enter(ep) }?;
        connection.is_destroyed.set(true);
        connection
            .cm
            .connections
            .borrow_mut()
            .remove(&connection.id);
        connection.cm.manager()?.close(connection.id);
        Ok(())
    });
}
