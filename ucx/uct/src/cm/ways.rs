//! The ways in which a client can reach a listener, and which of them are tried.

use std::net::IpAddr;
use std::sync::{Arc, Once};
use std::time::Duration;
use std::{fmt, io};

use rustix::io::Errno;
use ucx_module::Cm;
use ucx_ucs::config::{Config, ConnectionManager};

use crate::module::{Off, RDMACM};
use crate::sys::host;

#[derive(Clone, Copy)]
pub(super) enum Way {
    Tcp,
    Rdmacm(&'static Cm),
}

impl Way {
    /// The cause of a failure on this way, and the remedy.
    pub(super) fn explain(self, error: &io::Error) -> String {
        let remedy = match (self, Errno::from_io_error(error)) {
            (Self::Rdmacm(_), Some(Errno::NODEV)) => {
                "rdmacm needs an RDMA device's address; use one that `ucx_info -d` lists, or add tcp to UCX_SOCKADDR_TLS_PRIORITY"
            }
            (Self::Rdmacm(_), Some(Errno::NOMEM)) => "check `ulimit -l`",
            _ => return host::explain(error),
        };
        format!("{error}; {remedy}")
    }
}

impl fmt::Debug for Way {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tcp => "tcp",
            Self::Rdmacm(_) => "rdmacm",
        })
    }
}

/// What a context's settings say of them. The module is opened by the first listener or client.
#[derive(Clone, Debug)]
pub(crate) struct Ways {
    /// Nothing if there is only TCP.
    config: Option<Arc<Config>>,
}

impl Ways {
    /// A context without verbs would move to TCP anyway, so it uses rdmacm only if it has to.
    pub(crate) fn new(config: &Config, has_verbs: bool) -> Self {
        let is_listed = |manager| config.sockaddr_tls_priority.contains(&manager);
        let wants_rdmacm = is_listed(ConnectionManager::Rdmacm)
            && (has_verbs || !is_listed(ConnectionManager::Tcp));
        Self {
            config: wants_rdmacm.then(|| Arc::new(config.clone())),
        }
    }

    /// The first way to or at `ip`, and the second if there is one.
    pub(super) fn at(&self, ip: IpAddr) -> (Way, Option<Way>) {
        // A loopback address is no RDMA device's.
        let config = self.config.as_ref();
        let Some(config) = config.filter(|_| !ip.to_canonical().is_loopback()) else {
            return (Way::Tcp, None);
        };
        let mut ways = (config.sockaddr_tls_priority.iter()).filter_map(|manager| match manager {
            ConnectionManager::Tcp => Some(Way::Tcp),
            ConnectionManager::Rdmacm => rdmacm(config).map(Way::Rdmacm),
        });
        (ways.next().unwrap_or(Way::Tcp), ways.next())
    }

    /// How often the other host of a meeting over rdmacm is probed.
    pub(super) fn probe_interval(&self) -> Duration {
        let set = (self.config.as_ref()).and_then(|config| config.keepalive_interval.0);
        let interval = set.unwrap_or(Duration::from_secs(20));
        interval.clamp(Duration::from_millis(10), Duration::from_secs(24 * 3600))
    }
}

fn rdmacm(config: &Config) -> Option<&'static Cm> {
    static WARNING: Once = Once::new();
    let is_alone = config.sockaddr_tls_priority.len() == 1;
    if !is_alone && !RDMACM.has_hardware() {
        return None;
    }
    let report = |off: &Off| match is_alone {
        true => WARNING.call_once(|| {
            tracing::warn!(
                "UCX_SOCKADDR_TLS_PRIORITY=rdmacm: the rdmacm module is off: {off}. TCP is used"
            );
        }),
        false => tracing::debug!("the rdmacm module is off: {off}"),
    };
    RDMACM.load(config).inspect_err(report).ok()?.cm
}
