//! How this process was started: which rank it is, and how the others find rank 0.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::{pmi, pmix};
use crate::machine::host_name;
use crate::output::log;
use crate::settings::catalog::*;
use crate::settings::{Settings, environment};

/// The variables in which each launcher puts the rank, the number of ranks, and the number on this
/// host. Slurm's come last, because an `mpirun` within a job step inherits them.
const LAUNCHERS: [[&str; 3]; 3] = [
    [
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        "OMPI_COMM_WORLD_LOCAL_SIZE",
    ],
    ["PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"],
    SLURM,
];

/// The last is a plain number only in a step on one host.
const SLURM: [&str; 3] = [
    "SLURM_PROCID",
    "SLURM_STEP_NUM_TASKS",
    "SLURM_STEP_TASKS_PER_NODE",
];

/// Passes rank 0's text to every rank, through the launcher.
type Broadcast = fn(rank: usize, text: &str) -> Result<String>;

#[derive(Default)]
pub struct Launch {
    pub rank: usize,
    pub ranks: usize,
    pub timeout: Duration,
    pub delay: Duration,
    is_by_hand: bool,
    /// Where rank 0 is, if that is known beforehand.
    address: Option<String>,
    port: u16,
    interface: Option<String>,
    broadcast: Option<Broadcast>,
}

impl Launch {
    pub fn detect(settings: &Settings) -> Result<Self> {
        let number = |name: &str| environment(name)?.parse::<usize>().ok();
        let by_hand = settings.optional_number(&TB_NUM_RANKS)?;
        let by_launcher = LAUNCHERS.iter().find_map(|[rank, ranks, here]| {
            // `srun --mpi=pmi2` has PMI's names for the first two, and only its own for the third.
            let is_srun = number(SLURM[1]) == number(ranks);
            let here = number(here).or(number(SLURM[2]).filter(|_| is_srun));
            Some((number(rank)?, number(ranks)?, here))
        });
        let (rank, ranks, ranks_here) = match by_hand {
            Some(ranks) => (settings.number(&TB_RANK)?, ranks, None),
            None => by_launcher.unwrap_or((0, 1, None)),
        };
        ensure!(
            by_hand.is_some() || by_launcher.is_some() || settings.number::<usize>(&TB_RANK)? == 0,
            "TB_RANK needs TB_NUM_RANKS, the number of ranks"
        );
        ensure!(
            rank < ranks,
            "there is no rank {rank} in a job of {ranks}; ranks count from 0"
        );
        if ranks == 1 {
            return Ok(Self {
                ranks,
                ..Self::default()
            });
        }

        let mut launch = Self {
            rank,
            ranks,
            timeout: Duration::from_secs(settings.number(&TB_JOIN_SECONDS)?),
            delay: Duration::from_micros(settings.number(&TB_SEND_USLEEP)?),
            is_by_hand: by_hand.is_some(),
            address: settings.text(&TB_MASTER_ADDR)?,
            port: settings.number(&TB_MASTER_PORT)?,
            interface: settings.text(&TB_MASTER_IFACE)?,
            broadcast: None,
        };
        if !launch.is_by_hand && launch.address.is_none() {
            launch.broadcast = match () {
                () if pmi::is_offered() => Some(pmi::broadcast),
                () if pmix::is_offered() => Some(pmix::broadcast),
                () => None,
            };
            if launch.broadcast.is_some() && !settings.is_given(&TB_MASTER_PORT) {
                launch.port = 0;
            }
            if ranks_here == Some(ranks) && launch.interface.is_none() {
                launch.address = Some(Ipv4Addr::LOCALHOST.to_string());
            } else if launch.broadcast.is_none() {
                let nodes = environment("SLURM_STEP_NODELIST");
                let nodes = nodes.context(
                    "the launcher does not say where rank 0 is; set TB_MASTER_ADDR to its host",
                )?;
                launch.address = Some(first_node(&nodes));
            }
        }
        Ok(launch)
    }

    /// Opens rank 0's port, and makes it known.
    pub fn listen(&self) -> Result<TcpListener> {
        let ip = match self
            .address
            .as_deref()
            .and_then(|address| address.parse::<IpAddr>().ok())
        {
            Some(ip) if ip.is_loopback() => ip,
            Some(IpAddr::V6(_)) => Ipv6Addr::UNSPECIFIED.into(),
            _ => Ipv4Addr::UNSPECIFIED.into(),
        };
        let listener = TcpListener::bind((ip, self.port)).with_context(|| {
            format!(
                "cannot listen on port {}; choose another with TB_MASTER_PORT",
                self.port
            )
        })?;
        let port = listener.local_addr()?.port();
        let host = match (&self.address, &self.interface) {
            (Some(address), _) => address.clone(),
            (None, Some(interface)) => address_of(interface)?.to_string(),
            (None, None) => host_name(),
        };
        if let Some(broadcast) = self.broadcast {
            broadcast(0, &format!("{host}:{port}"))?;
        } else if self.is_by_hand {
            let (ranks, last) = (self.ranks, self.ranks - 1);
            log(&format!(
                "Waiting for the other ranks. Start each, with N from 1 to {last}, as:\n  \
                 TB_NUM_RANKS={ranks} TB_RANK=N TB_MASTER_ADDR={host} TB_MASTER_PORT={port} ucx_transferbench"
            ));
        }
        Ok(listener)
    }

    /// Where rank 0 listens.
    pub fn find_rank_0(&self) -> Result<(String, u16)> {
        match (self.broadcast, &self.address) {
            (Some(broadcast), _) => {
                let text = broadcast(self.rank, "")?;
                let parsed = text
                    .rsplit_once(':')
                    .and_then(|(host, port)| Some((host.to_owned(), port.parse().ok()?)));
                parsed
                    .with_context(|| format!("the launcher gave {text:?} as the address of rank 0"))
            }
            _ if self.port == 0 => bail!(
                "rank {} needs TB_MASTER_PORT, the port of rank 0",
                self.rank
            ),
            (None, Some(address)) => Ok((address.clone(), self.port)),
            (None, None) => bail!(
                "rank {} needs TB_MASTER_ADDR, the host of rank 0",
                self.rank
            ),
        }
    }
}

fn address_of(name: &str) -> Result<IpAddr> {
    let interfaces = ucx_uct::interface_addresses()?.into_iter();
    let mut own = interfaces.filter_map(|(interface, ip)| (interface == name).then_some(ip));
    own.find(IpAddr::is_ipv4).with_context(|| {
        format!("TB_MASTER_IFACE: no interface {name} is up and has an IPv4 address")
    })
}

/// The first name of a Slurm host list, such as `rack[2-3]n[07-12,15],login`.
fn first_node(list: &str) -> String {
    let (mut name, mut rest) = (String::new(), list);
    loop {
        let (plain, after) = rest.split_at(rest.find([',', '[']).unwrap_or(rest.len()));
        name += plain;
        let Some((ranges, after)) = after.strip_prefix('[').and_then(|it| it.split_once(']'))
        else {
            return name;
        };
        name.extend(ranges.chars().take_while(char::is_ascii_alphanumeric));
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn slurm_lists_start_with_rank_0() {
        let lists = ["gpu-7", "a,b[1-2]", "rack[2-3]n[07-12,15]-ib,login"];
        assert_eq!(lists.map(super::first_node), ["gpu-7", "a", "rack2n07-ib"]);
    }
}
