//! The command line.

use std::net::IpAddr;

use clap::{Args, Parser, ValueEnum};
use rustix::thread::CpuSet;
use ucx_ucs::config::Size;

const MAX_MESSAGE_BYTES: usize = 4 << 30;
const MAX_PIECES: usize = 1024;

/// Measures latency and bandwidth. Start a server with no address, then a client with the
/// server's address and a test. UCX_TLS and UCX_NET_DEVICES choose the transport.
#[derive(Parser)]
#[command(name = "ucx_perftest", args_override_self = true)]
pub struct Options {
    /// The server's host name or address; without one, be the server
    #[arg(requires = "test")]
    pub server: Option<String>,
    /// Send to this process itself, with no server
    #[arg(short = 'l', conflicts_with = "server", requires = "test")]
    pub loopback: bool,
    /// The server's TCP port; with 0 the server picks one and prints it
    #[arg(short = 'p', default_value_t = 13337)]
    pub port: u16,
    /// Meet over IPv6
    #[arg(short = '6')]
    pub ipv6: bool,
    /// As the server, listen on this address only
    #[arg(long, value_name = "ADDRESS", conflicts_with_all = ["server", "loopback"])]
    pub bind: Option<IpAddr>,
    /// Run on these CPUs, as in 0,2
    #[arg(short = 'c', value_delimiter = ',', action = clap::ArgAction::Set)]
    #[arg(value_parser = clap::value_parser!(u16).range(..CpuSet::MAX_CPU as i64))]
    pub cpus: Vec<u16>,
    #[command(
        flatten,
        next_help_heading = "The test (a server takes these from its client)"
    )]
    pub plan: Plan,
    #[command(flatten, next_help_heading = "Output")]
    pub format: Format,
}

/// Upstream's other flags.
pub const MISSING: &[(&str, &str)] = &[
    ("-a", "accelerator devices"),
    ("-A", "UCT progress mode"),
    ("-b", "batch files"),
    ("-B", "non-blocking registration"),
    ("-d", "UCT device; set UCX_NET_DEVICES"),
    ("-e", "endpoint error handling"),
    ("-E", "wait mode"),
    ("-F", "device flow control"),
    ("-g", "local daemon"),
    ("-G", "remote daemon"),
    ("--daemon-local", "local daemon"),
    ("--daemon-remote", "remote daemon"),
    ("-H", "active message header"),
    ("-i", "stride of scatter-gather entries"),
    ("-I", "wake-up feature"),
    ("-K", "set-up over MAD"),
    ("-L", "device cooperation level"),
    ("-m", "memory types"),
    ("-o", "passive responder"),
    ("-q", "hiding errors"),
    ("-r", "stream receive mode"),
    ("-T", "threads"),
    ("-W", "active message window"),
    ("-x", "UCT transport; set UCX_TLS"),
    ("-X", "extra information"),
    ("-y", "active message copy"),
    ("-Y", "device channel selection"),
    ("-z", "registered memory handles"),
];

/// What both sides must agree on.
#[derive(Clone, Debug, PartialEq, Parser)]
#[command(about = None)]
pub struct Plan {
    /// The test to run
    #[arg(short = 't')]
    pub test: Option<Test>,
    /// The message size, or the sizes of its pieces: 64K, or 16,48,8192, or 1024:16 for 16 of 1024
    #[arg(short = 's', value_name = "SIZES", default_value = "8", value_parser = parse_pieces)]
    pub pieces: Pieces,
    /// Iterations to measure
    #[arg(short = 'n', default_value_t = 1_000_000)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    pub iterations: u64,
    /// Iterations before measuring [default: a tenth of -n, at most 10000]
    #[arg(short = 'w')]
    warm_up: Option<u64>,
    /// Operations in flight at most; 0 means 1 for latency and 32 for bandwidth
    #[arg(short = 'O', default_value_t = 0)]
    outstanding: u16,
    /// The datatype, or the sender's and the receiver's: contig or iov
    #[arg(short = 'D', value_name = "LAYOUTS", default_value = "contig")]
    #[arg(value_parser = parse_layouts)]
    pub layouts: (Layout, Layout),
    /// Receive with a wildcard tag
    #[arg(short = 'C')]
    pub wildcard: bool,
    /// Probe before receiving, so that every message is unexpected
    #[arg(short = 'U')]
    pub unexpected: bool,
    /// The worker's thread mode
    #[arg(short = 'M', default_value = "single")]
    pub thread_mode: ThreadMode,
}

impl Plan {
    pub fn warm_up(&self) -> u64 {
        self.warm_up
            .unwrap_or(self.iterations.div_ceil(10).min(10_000))
    }

    pub fn window(&self) -> usize {
        match self.outstanding {
            0 if self.is_ping_pong() => 1,
            0 => 32,
            chosen => chosen.into(),
        }
    }

    pub fn is_ping_pong(&self) -> bool {
        matches!(self.test, Some(Test::Lat | Test::SyncLat))
    }

    pub fn is_synchronous(&self) -> bool {
        matches!(self.test, Some(Test::SyncLat | Test::SyncBw))
    }

    pub fn message_size(&self) -> usize {
        self.pieces.0.iter().sum()
    }

    /// The plan as a command line, so that the server checks it as the client did.
    pub fn encode(&self) -> String {
        let sizes: Vec<_> = self.pieces.0.iter().map(usize::to_string).collect();
        let words = [
            self.test.map(|test| format!("-t{}", name(test))),
            Some(format!("-s{}", sizes.join(","))),
            Some(format!("-n{}", self.iterations)),
            self.warm_up.map(|count| format!("-w{count}")),
            Some(format!("-O{}", self.outstanding)),
            Some(format!(
                "-D{},{}",
                name(self.layouts.0),
                name(self.layouts.1)
            )),
            self.wildcard.then(|| "-C".to_owned()),
            self.unexpected.then(|| "-U".to_owned()),
            Some(format!("-M{}", name(self.thread_mode))),
        ];
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    pub fn decode(text: &str) -> Result<Self, clap::Error> {
        Self::try_parse_from(["client"].into_iter().chain(text.split(' ')))
    }
}

/// How a choice is spelt on the command line.
pub fn name(choice: impl ValueEnum) -> String {
    let value = choice.to_possible_value();
    value
        .map(|value| value.get_name().to_owned())
        .unwrap_or_default()
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Test {
    #[value(name = "tag_lat")]
    Lat,
    #[value(name = "tag_bw")]
    Bw,
    #[value(name = "tag_sync_lat")]
    SyncLat,
    #[value(name = "tag_sync_bw")]
    SyncBw,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Layout {
    Contig,
    Iov,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum ThreadMode {
    Single,
    Serialized,
    Multi,
}

/// The sizes of a message's consecutive pieces.
#[derive(Clone, Debug, PartialEq)]
pub struct Pieces(pub Vec<usize>);

#[derive(Args, Clone, Copy)]
pub struct Format {
    /// The percentile of the first latency column
    #[arg(short = 'R', value_name = "RANK", default_value_t = 50.0, value_parser = parse_rank)]
    pub percentile: f64,
    /// Separate thousands with commas
    #[arg(short = 'N')]
    pub grouped: bool,
    /// Print only the final numbers
    #[arg(short = 'f')]
    pub final_only: bool,
    /// Print CSV
    #[arg(short = 'v')]
    pub csv: bool,
}

fn parse_pieces(text: &str) -> Result<Pieces, String> {
    let mut pieces = Vec::new();
    for item in text.split(',') {
        let (size, count) = item.split_once(':').unwrap_or((item, "1"));
        let Size::Bytes(size) = size.trim().parse()? else {
            return Err("give a number of bytes".to_owned());
        };
        match count.trim().parse() {
            Ok(count) if (1..=MAX_PIECES - pieces.len()).contains(&count) => {
                pieces.extend(std::iter::repeat_n(size, count));
            }
            _ => return Err(format!("a message has from 1 to {MAX_PIECES} pieces")),
        }
    }
    if pieces
        .iter()
        .fold(0, |sum: usize, &size| sum.saturating_add(size))
        > MAX_MESSAGE_BYTES
    {
        return Err("a message has at most 4G bytes".to_owned());
    }
    Ok(Pieces(pieces))
}

fn parse_layouts(text: &str) -> Result<(Layout, Layout), String> {
    let layout = |name| Layout::from_str(name, true).map_err(|_| "the layouts are contig and iov");
    let (sender, receiver) = text.split_once(',').unwrap_or((text, text));
    Ok((layout(sender)?, layout(receiver)?))
}

fn parse_rank(text: &str) -> Result<f64, &'static str> {
    let rank = text
        .parse()
        .ok()
        .filter(|rank| (0.0..=100.0).contains(rank));
    rank.ok_or("a percentile lies between 0 and 100")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_server_gets_the_whole_plan() {
        for line in [
            "-t tag_lat",
            "-t tag_sync_bw -s 1k:3,5 -n 7 -w 0 -O 9 -D iov,contig -C -U -M multi",
        ] {
            let plan = Plan::decode(line).unwrap();
            assert_eq!(Plan::decode(&plan.encode()).unwrap(), plan);
        }
    }

    #[test]
    fn sizes() {
        assert_eq!(parse_pieces("1k:2,0,5"), Ok(Pieces(vec![1024, 1024, 0, 5])));
        for text in [
            "",
            "auto",
            "inf,inf",
            "5G",
            "1:0",
            "1:1024,1",
            "1:99999999999",
        ] {
            assert!(parse_pieces(text).is_err(), "{text}");
        }
    }
}
