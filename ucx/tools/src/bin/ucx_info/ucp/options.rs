//! The flags of the UCP reports.

use std::net::IpAddr;

use clap::{Args, ValueEnum};
use ucx_abi::*;

#[derive(Args)]
#[group(skip)]
pub struct Options {
    /// Show a UCP context
    #[arg(short = 'p', group = "topic", requires = "features")]
    pub context: bool,
    /// Show a worker
    #[arg(short = 'w', group = "topic", requires = "features")]
    pub worker: bool,
    /// Show an endpoint and its protocols
    #[arg(short = 'e', group = "topic", requires = "features")]
    pub endpoint: bool,
    /// Show how memory of this size and type is allocated
    #[arg(
        short = 'm',
        value_name = "SIZE[,TYPE]",
        group = "topic",
        requires = "features"
    )]
    pub memory: Option<String>,
    /// The context's features: a(tomics), r(emote memory), t(ags), s(treams), active m(essages),
    /// e(x)ported handles; and with those, w(ake-up) and e(rror handling)
    #[arg(short = 'u', value_name = "LETTERS", value_parser = Features::parse)]
    pub features: Option<Features>,
    /// How many endpoints the context expects
    #[arg(short = 'n', value_name = "COUNT", default_value_t = 1)]
    pub endpoints: usize,
    /// How many processes it expects on each host
    #[arg(short = 'N', value_name = "COUNT", default_value_t = 1)]
    pub neighbours: usize,
    /// The devices that it uses, in place of UCX_TLS
    #[arg(short = 'D', value_name = "TYPE", default_value = "all")]
    pub device_type: DeviceType,
    /// Where the endpoint's peer is
    #[arg(short = 'P', value_name = "PLACE", default_value = "self")]
    pub peer: Peer,
    /// Make the endpoint as the client of a listener at this address of the host
    #[arg(short = 'A', value_name = "IP")]
    pub listener: Option<IpAddr>,
    /// Accepted with -A, which knows an IPv6 address by its form
    #[arg(short = '6', requires = "listener")]
    ipv6: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Features {
    pub bits: u64,
    pub handles_errors: bool,
}

impl Features {
    fn parse(letters: &str) -> Result<Self, String> {
        let bit = |letter| match letter {
            'a' => Ok(UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64),
            'r' => Ok(UCP_FEATURE_RMA),
            't' => Ok(UCP_FEATURE_TAG),
            's' => Ok(UCP_FEATURE_STREAM),
            'm' => Ok(UCP_FEATURE_AM),
            'x' => Ok(UCP_FEATURE_EXPORTED_MEMH),
            'w' => Ok(UCP_FEATURE_WAKEUP),
            'e' => Ok(0),
            'd' => Err("operations that a GPU starts are not implemented in ucx-rs".to_owned()),
            _ => Err(format!(
                "{letter:?} is no feature; choose from a r t s m x w e"
            )),
        };
        let bits = letters
            .chars()
            .try_fold(0, |bits, letter| bit(letter).map(|bit| bits | bit))?;
        if bits & !UCP_FEATURE_WAKEUP == 0 {
            return Err("choose at least one of a r t s m x".to_owned());
        }
        let handles_errors = letters.contains('e');
        Ok(Self {
            bits,
            handles_errors,
        })
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum DeviceType {
    All,
    Shm,
    Net,
    #[value(name = "self")]
    Loopback,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Peer {
    /// The same worker
    #[value(name = "self")]
    Itself,
    /// On this host
    Intra,
    /// On another host
    Inter,
}
