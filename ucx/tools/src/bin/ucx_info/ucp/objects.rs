//! UCP's objects, and what their `print_info` functions say.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::marker::PhantomData;
use std::net::IpAddr;
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use ucx_abi::*;
use ucx_capi::*;
use ucx_ucs::status::result_of;

use super::options::{DeviceType, Features, Options};

const CONNECTION_LIMIT: Duration = Duration::from_secs(60);

fn printed(print: impl FnOnce(*mut libc::FILE)) -> Result<String> {
    let (mut buffer, mut length) = (null_mut(), 0);
    // SAFETY: the two variables outlive the stream, and closing it leaves a string to free.
    unsafe {
        let stream = libc::open_memstream(&raw mut buffer, &raw mut length);
        ensure!(!stream.is_null(), "there is no memory for the report");
        print(stream);
        libc::fclose(stream);
        ensure!(!buffer.is_null(), "there is no memory for the report");
        let text = CStr::from_ptr(buffer).to_string_lossy().into_owned();
        libc::free(buffer.cast());
        Ok(text)
    }
}

pub struct Context(ucp_context_h);

impl Context {
    pub fn new(options: &Options, features: Features) -> Result<Self> {
        let params = ucp_params_t {
            field_mask: UCP_PARAM_FIELD_FEATURES
                | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS
                | UCP_PARAM_FIELD_ESTIMATED_NUM_PPN,
            features: features.bits,
            estimated_num_eps: options.endpoints,
            estimated_num_ppn: options.neighbours,
            ..Default::default()
        };
        let transports = match options.device_type {
            DeviceType::All => None,
            DeviceType::Shm => Some(c"sm"),
            DeviceType::Net => Some(c"^self,sm"),
            DeviceType::Loopback => Some(c"self"),
        };
        let (mut config, mut context) = (null_mut(), null_mut());
        // SAFETY: the pointers are valid, and the configuration is released after its last use.
        let outcome = unsafe {
            result_of(ucp_config_read(null(), null(), &mut config))
                .context("cannot read the settings")?;
            let choose = |names: &CStr| ucp_config_modify(config, c"TLS".as_ptr(), names.as_ptr());
            let outcome = result_of(transports.map_or(UCS_OK, choose)).and_then(|()| {
                result_of(ucp_init_version(
                    UCP_API_MAJOR,
                    UCP_API_MINOR,
                    &params,
                    config,
                    &mut context,
                ))
            });
            ucp_config_release(config);
            outcome
        };
        outcome.context("cannot make a context")?;
        Ok(Self(context))
    }

    pub fn describe(&self) -> Result<String> {
        // SAFETY: the context is live.
        printed(|stream| unsafe { ucp_context_print_info(self.0, stream) })
    }

    pub fn describe_allocation(&self, size_and_type: &str) -> Result<String> {
        let spec = CString::new(size_and_type)?;
        // SAFETY: the context is live.
        printed(|stream| unsafe { ucp_mem_print_info(spec.as_ptr(), self.0, stream) })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: its workers borrow it, so they have gone.
        unsafe { ucp_cleanup(self.0) }
    }
}

/// Its endpoints and listeners end with it.
pub struct Worker<'c>(ucp_worker_h, PhantomData<&'c Context>);

impl<'c> Worker<'c> {
    pub fn new(context: &'c Context) -> Result<Self> {
        let (params, mut worker) = (ucp_worker_params_t::default(), null_mut());
        // SAFETY: the context is live and the pointers are valid.
        result_of(unsafe { ucp_worker_create(context.0, &params, &mut worker) })
            .context("cannot make a worker")?;
        Ok(Self(worker, PhantomData))
    }

    pub fn describe(&self) -> Result<String> {
        // SAFETY: the worker is live.
        printed(|stream| unsafe { ucp_worker_print_info(self.0, stream) })
    }

    /// Describes an endpoint that is made from the address of `peer`.
    pub fn describe_endpoint(
        &self,
        peer: &Self,
        network_only: bool,
        features: Features,
    ) -> Result<String> {
        let mut attributes = ucp_worker_attr_t {
            field_mask: UCP_WORKER_ATTR_FIELD_ADDRESS | UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS,
            address_flags: if network_only {
                UCP_WORKER_ADDRESS_FLAG_NET_ONLY
            } else {
                0
            },
            ..Default::default()
        };
        // SAFETY: both workers are live, and the address is released after its last use.
        unsafe {
            result_of(ucp_worker_query(peer.0, &mut attributes))
                .context("cannot get an address")?;
            let params = ucp_ep_params_t {
                field_mask: UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                address: attributes.address,
                ..Default::default()
            };
            let endpoint = self.connect(params, features);
            ucp_worker_release_address(peer.0, attributes.address);
            endpoint.and_then(|endpoint| printed(|stream| ucp_ep_print_info(endpoint, stream)))
        }
    }

    /// Describes an endpoint that is the client of a listener of `server`.
    pub fn describe_client(
        &self,
        server: &Self,
        host: IpAddr,
        features: Features,
    ) -> Result<String> {
        let address = server
            .listen(host)
            .with_context(|| format!("cannot listen at {host}"))?;
        let params = ucp_ep_params_t {
            field_mask: UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS,
            flags: UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
            sockaddr: borrowed(&address),
            ..Default::default()
        };
        let start = Instant::now();
        // SAFETY: both workers are live, and the request is freed after its last use.
        unsafe {
            let endpoint = self.connect(params, features)?;
            let flush = ucp_ep_flush_nbx(endpoint, &ucp_request_param_t::default());
            let mut status = flush.addr() as ucs_status_t;
            if !(UCS_ERR_LAST.into()..=0).contains(&(flush.addr() as isize)) {
                status = UCS_INPROGRESS;
                while status == UCS_INPROGRESS && start.elapsed() < CONNECTION_LIMIT {
                    ucp_worker_progress(server.0);
                    ucp_worker_progress(self.0);
                    status = ucp_request_check_status(flush);
                }
                ucp_request_free(flush);
            }
            ensure!(
                status != UCS_INPROGRESS,
                "the listener at {host} does not answer"
            );
            result_of(status).with_context(|| format!("cannot connect to {host}"))?;
            printed(|stream| ucp_ep_print_info(endpoint, stream))
        }
    }

    /// Accepts clients at a free port, and returns the whole address.
    fn listen(&self, host: IpAddr) -> Result<libc::sockaddr_storage> {
        unsafe extern "C" fn accepted(_: ucp_ep_h, _: *mut c_void) {}

        let (host, mut listener) = (CString::new(host.to_string())?, null_mut());
        let mut attributes = ucp_listener_attr_t {
            field_mask: UCP_LISTENER_ATTR_FIELD_SOCKADDR,
            ..Default::default()
        };
        // SAFETY: the worker is live and the pointers are valid.
        unsafe {
            result_of(ucs_sock_ipstr_to_sockaddr(
                host.as_ptr(),
                &mut attributes.sockaddr,
            ))?;
            let params = ucp_listener_params_t {
                field_mask: UCP_LISTENER_PARAM_FIELD_SOCK_ADDR
                    | UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER,
                sockaddr: borrowed(&attributes.sockaddr),
                accept_handler: ucp_listener_accept_handler_t {
                    cb: Some(accepted),
                    arg: null_mut(),
                },
                ..Default::default()
            };
            result_of(ucp_listener_create(self.0, &params, &mut listener))?;
            result_of(ucp_listener_query(listener, &mut attributes))?;
        }
        Ok(attributes.sockaddr)
    }

    /// # Safety
    /// What `params` points to must be valid.
    unsafe fn connect(&self, mut params: ucp_ep_params_t, features: Features) -> Result<ucp_ep_h> {
        if features.handles_errors {
            params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE;
            params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
        }
        let mut endpoint = null_mut();
        // SAFETY: the caller's promise, and the worker is live.
        result_of(unsafe { ucp_ep_create(self.0, &params, &mut endpoint) })
            .context("cannot make an endpoint")?;
        Ok(endpoint)
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        // SAFETY: this is the only handle.
        unsafe { ucp_worker_destroy(self.0) }
    }
}

fn borrowed(address: &libc::sockaddr_storage) -> ucs_sock_addr_t {
    ucs_sock_addr_t {
        addr: (&raw const *address).cast(),
        addrlen: size_of_val(address) as libc::socklen_t,
    }
}
