//! A context's RDMA ports, as the `ib` module offers them.

use std::sync::Arc;

use ucx_module::transport::{
    AnyDomain, IfaceAddress, Modes, PortFacts, PortSet, RC, Route, SRD, UD,
};
use ucx_module::{Handle, Settings, Transport, Writer};
use ucx_ucs::config::Config;

use crate::module;
use crate::transport::{MAX_MESSAGE, Resource, ResourceKind};

/// The transports' names, as in `UCX_TLS`.
pub(crate) const MODES: [(Modes, &str); 3] = [(RC, "rc_verbs"), (UD, "ud_verbs"), (SRD, "srd")];

/// An RDMA port that the settings allow.
#[derive(Clone, Debug)]
pub struct Port {
    /// As in `UCX_NET_DEVICES`.
    pub name: String,
    /// What it is, or why it is unusable.
    pub description: String,
    pub(super) facts: PortFacts,
}

impl Port {
    /// The transports that can use it. None if it is unusable.
    pub fn transports(&self) -> impl Iterator<Item = &'static str> {
        let modes = self.facts.modes;
        (MODES.into_iter()).filter_map(move |(mode, name)| (modes & mode != 0).then_some(name))
    }
}

#[derive(Debug)]
pub(crate) struct Domain {
    pub(super) table: &'static Transport,
    pub(super) handle: Handle<AnyDomain>,
    /// Those that are offered come first.
    pub(crate) ports: Vec<Port>,
}

impl Domain {
    /// `None` if the module is off. It may have no usable port.
    pub(crate) fn open(config: &Config) -> Option<Arc<Self>> {
        let table = module::IB.for_context(config)?.transport?;
        let handle = (table.open_domain)(Settings::of(config))?;
        let describe = |index| {
            let (mut name, mut description, mut facts) = Default::default();
            let texts = (Writer::to(&mut name), Writer::to(&mut description));
            let status = (table.describe_port)(&handle, index, &mut facts, texts.0, texts.1);
            (status == 0).then_some(Port {
                name,
                description,
                facts,
            })
        };
        let ports = (0..).map_while(describe).collect();
        Some(Arc::new(Self {
            table,
            handle,
            ports,
        }))
    }

    /// What its best port can do.
    pub(crate) fn modes(&self) -> Modes {
        self.ports.first().map_or(0, |port| port.facts.modes)
    }

    /// The ports with which the host's memory is registered.
    pub(super) fn rails(&self) -> PortSet {
        (1 << self
            .ports
            .iter()
            .take_while(|port| port.facts.is_rail)
            .count())
            - 1
    }

    pub(super) fn route(&self, address: &IfaceAddress) -> Option<Route> {
        Some((self.table.route)(&self.handle, address)).filter(|route| route.mode != 0)
    }

    /// Each transport on each usable port.
    pub(crate) fn resources(&self) -> impl Iterator<Item = Resource> {
        self.ports.iter().flat_map(|port| {
            let choice = match port.facts {
                PortFacts { is_rail: true, .. } => "yes",
                PortFacts {
                    is_offered: true, ..
                } => "where the chosen ones fail, or a GPU is nearer",
                _ => "no; others are nearer, faster or earlier",
            };
            port.transports().map(move |transport| Resource {
                transport,
                device: port.name.clone(),
                kind: ResourceKind::Network,
                details: vec![
                    (
                        "max message",
                        format!("{MAX_MESSAGE} bytes, and bulk data of any length"),
                    ),
                    ("port", port.description.clone()),
                    ("bandwidth", format!("{} MB/s", port.facts.bandwidth)),
                    ("chosen", choice.to_owned()),
                ],
            })
        })
    }
}

/// The RDMA ports that `config` allows, the best first. There are none if the module is off.
pub fn ports(config: &Config) -> Vec<Port> {
    Domain::open(config).map_or(Vec::new(), |domain| domain.ports.clone())
}

/// The names of the host's HCAs, whatever `config` allows of them. None is opened.
pub(crate) fn hca_names(config: &Config) -> Vec<String> {
    let mut names = String::new();
    if let Some(table) = module::IB.if_present(config).and_then(|it| it.transport) {
        (table.list_devices)(Writer::to(&mut names));
    }
    names.lines().map(str::to_owned).collect()
}
