//! One test, as both sides must agree on it.

use clap::{Parser, ValueEnum};

use super::catalog::{self, Operation, Shape, Test};
use super::values::{self, Accelerator, MAX_BYTES, Pieces};

/// With `--validate` each operation in flight has a buffer, and all of them get this much.
const MAX_WINDOW_BYTES: usize = 1 << 30;

/// What both sides must agree on.
#[derive(Clone, Debug, PartialEq, Parser)]
#[command(about = None, args_override_self = true)]
pub struct Plan {
    /// The test to run
    #[arg(short = 't', value_parser = catalog::parser(), ignore_case = true)]
    test: Option<&'static Test>,
    /// The message size, or the sizes of its pieces: 64K, or 16,48,8192, or 1024:16 for 16 of 1024
    #[arg(short = 's', value_name = "SIZES", default_value = "8")]
    #[arg(value_parser = values::parse_pieces)]
    pub pieces: Pieces,
    /// Iterations to measure [default: 1000000, or in a sweep what moves 1G, from 20 to 100000]
    #[arg(short = 'n', value_parser = clap::value_parser!(u64).range(1..))]
    iterations: Option<u64>,
    /// Iterations before measuring [default: a tenth of -n, at most 10000]
    #[arg(short = 'w')]
    warm_up: Option<u64>,
    /// Operations in flight at most; 0 means 32 for the bandwidth of tags, puts and active
    /// messages, and otherwise 1
    #[arg(short = 'O', default_value_t = 0)]
    outstanding: u16,
    /// The datatype, or the sender's and the receiver's: contig or iov. For UCT, the form of the
    /// operation: short (the default), shortiov, bcopy or zcopy
    #[arg(short = 'D', value_name = "LAYOUTS", default_value = "contig")]
    #[arg(value_parser = values::parse_layouts)]
    pub layouts: (Layout, Layout),
    /// The distance between the starts of an iov's pieces; with 0 they follow each other
    #[arg(short = 'i', default_value = "0", value_parser = values::parse_bytes)]
    pub stride: usize,
    /// The memory type, or the sender's and the receiver's: host, cuda, cuda-managed, rocm or
    /// rocm-managed
    #[arg(short = 'm', value_name = "TYPES", default_value = "host")]
    #[arg(value_parser = values::parse_memory_types)]
    pub memory: (MemoryType, MemoryType),
    /// The GPU for that memory, or the client's and the server's: cuda:0,cuda:1 [default: the
    /// client's is the second, where there is one]
    #[arg(short = 'a', value_name = "GPUS", value_parser = values::parse_accelerators)]
    pub accelerators: Option<(Accelerator, Accelerator)>,
    /// Threads on each side, each with a worker of its own
    #[arg(short = 'T', default_value = "1", value_parser = values::parse_threads)]
    pub threads: u16,
    /// The worker's thread mode
    #[arg(short = 'M', default_value = "single", ignore_case = true)]
    pub thread_mode: ThreadMode,
    /// Receive with a wildcard tag
    #[arg(short = 'C')]
    pub wildcard: bool,
    /// Probe before receiving, so that every message is unexpected
    #[arg(short = 'U')]
    pub unexpected: bool,
    /// How a stream is received: into a buffer, or from the library's
    #[arg(
        short = 'r',
        value_name = "MODE",
        default_value = "recv",
        ignore_case = true
    )]
    pub stream_receive: StreamReceive,
    /// The size of an active message's header, which only UCT's zcopy counts in its size
    #[arg(short = 'H', value_name = "SIZE", default_value = "0")]
    #[arg(value_parser = values::parse_bytes)]
    pub header_size: usize,
    /// Copy an active message's data in its handler
    #[arg(short = 'y')]
    pub copies_active: bool,
    /// Map the buffers beforehand, and pass their handles
    #[arg(short = 'z')]
    pub passes_handles: bool,
    /// Map memory with the non-blocking flag
    #[arg(short = 'B')]
    pub maps_lazily: bool,
    /// Do not progress the server while a one-sided test is measured
    #[arg(short = 'o')]
    pub passive: bool,
    /// Ask for wake-ups when creating the context
    #[arg(short = 'I')]
    pub wakeup: bool,
    /// How to wait; sleep implies -I
    #[arg(
        short = 'E',
        value_name = "MODE",
        default_value = "poll",
        ignore_case = true
    )]
    pub wait_mode: WaitMode,
    /// Create endpoints that handle the peer's failure
    #[arg(short = 'e')]
    pub handles_errors: bool,
    /// The transport of a UCT test: self, posix, sysv, cma or tcp
    #[arg(short = 'x', value_parser = values::parse_name)]
    pub transport: Option<String>,
    /// Its device
    #[arg(short = 'd', default_value = "memory", value_parser = values::parse_name)]
    pub device: String,
    /// How many messages of am_bw may be ahead of the receiver's last ack
    #[arg(short = 'W', value_name = "COUNT", default_value_t = 127)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub flow_window: u32,
    /// Upstream's kind of asynchronous progress. It has no effect
    #[arg(
        short = 'A',
        value_name = "MODE",
        default_value = "thread_spinlock",
        ignore_case = true
    )]
    async_mode: AsyncMode,
    /// Write every message afresh and check every byte of it, inside the measured time
    #[arg(long)]
    pub validate: bool,
}

impl Plan {
    pub fn test(&self) -> &'static Test {
        self.test.expect("only a plan that passed its check is run")
    }

    pub fn iterations(&self) -> u64 {
        self.iterations.unwrap_or(1_000_000)
    }

    pub fn warm_up(&self) -> u64 {
        self.warm_up
            .unwrap_or(self.iterations().div_ceil(10).min(10_000))
    }

    pub fn window(&self) -> usize {
        let wanted = match self.outstanding {
            0 => self.test().window,
            chosen => chosen.into(),
        };
        match self.validate {
            true => wanted
                .min(MAX_WINDOW_BYTES / self.footprint().max(1))
                .max(1),
            false => wanted,
        }
    }

    /// How many buffers each direction has.
    pub fn slots(&self) -> usize {
        match self.validate || self.test().operation.is_atomic() {
            true => self.window(),
            false => 1,
        }
    }

    pub fn message_size(&self) -> usize {
        self.pieces.0.iter().sum()
    }

    /// The most memory that one message spans.
    pub fn footprint(&self) -> usize {
        self.message_size().max(self.stride * self.pieces.0.len())
    }

    /// The datatypes of a UCP test, which takes the forms of UCT for contiguous data.
    pub fn ucp_layouts(&self) -> (Layout, Layout) {
        let of = |layout| match layout {
            Layout::Iov => Layout::Iov,
            _ => Layout::Contig,
        };
        (of(self.layouts.0), of(self.layouts.1))
    }

    pub fn names_transport(&self) -> bool {
        self.transport.is_some() || self.device != "memory"
    }

    /// The form of a UCT test's operation.
    #[inline]
    pub fn uct_layout(&self) -> Layout {
        match self.layouts.0 {
            Layout::Contig => Layout::Short,
            layout => layout,
        }
    }

    /// Whether the server leaves its worker alone during the measurement.
    pub fn has_passive_server(&self) -> bool {
        self.passive && self.test().shape == Shape::OneSided
    }

    /// The same test at one size of a sweep.
    pub fn at_size(&self, size: usize) -> Self {
        let enough = ((1 << 30) / size.max(1) as u64).clamp(20, 100_000);
        Self {
            pieces: Pieces(vec![size]),
            iterations: self.iterations.or(Some(enough)),
            ..self.clone()
        }
    }

    /// Refuses flags that do not go together.
    pub fn check(&self) -> Result<(), String> {
        let Test {
            name,
            operation,
            shape,
            ..
        } = self.test.ok_or("choose a test with -t")?;
        let size = self.message_size();
        let is_polled = (*operation, *shape) == (Operation::Put, Shape::PingPong);
        if operation.is_atomic() && !matches!(size, 4 | 8) {
            Err(format!("{name} needs -s 4 or -s 8, and not {size}"))
        } else if size == 0 && (is_polled || *operation == Operation::Stream) {
            Err(format!("{name} needs a size of at least 1"))
        } else if self.stride != 0 && self.pieces.0.iter().any(|&piece| piece > self.stride) {
            Err(format!(
                "-i {} is less than a piece, so pieces would overlap",
                self.stride
            ))
        } else if self.footprint() > MAX_BYTES {
            Err(format!(
                "with -i {} a message spans over 4G bytes",
                self.stride
            ))
        } else {
            (self.check_layer()).map_err(|need| format!("{name} {need}"))
        }
    }

    /// Refuses the flags of UCP in a test of UCT.
    fn check_layer(&self) -> Result<(), &'static str> {
        let (test, layout) = (self.test(), self.uct_layout());
        if !test.is_uct {
            return Ok(());
        }
        let is_active = test.operation == Operation::Active;
        if self.transport.is_none() {
            Err("is a UCT test, and needs a transport, as in -x posix")
        } else if self.memory != (MemoryType::Host, MemoryType::Host) {
            Err("is a UCT test, and needs -m host")
        } else if layout == Layout::Iov {
            Err("is a UCT test, and needs -D short, shortiov, bcopy or zcopy")
        } else if self.threads > 1 || self.wait_mode == WaitMode::Sleep {
            Err("is a UCT test, which has one thread and polls")
        } else if is_active && layout == Layout::Short && self.message_size() < 8 {
            Err("needs a size of at least 8 with -D short")
        } else if self.header_size > self.pieces.0[0] {
            Err("needs a header that is no longer than the first piece")
        } else if self.has_passive_server() && self.transport.as_deref() == Some("tcp") {
            Err("cannot have -o over tcp, where the server has to carry out each operation")
        } else {
            Ok(())
        }
    }

    /// The plan as a command line, so that the server checks it as the client did.
    pub fn encode(&self) -> String {
        let sizes: Vec<_> = self.pieces.0.iter().map(usize::to_string).collect();
        let mut words = vec![
            format!("-s{}", sizes.join(",")),
            format!("-O{}", self.outstanding),
            format!("-D{},{}", name(self.layouts.0), name(self.layouts.1)),
            format!("-m{},{}", name(self.memory.0), name(self.memory.1)),
            format!("-i{}", self.stride),
            format!("-T{}", self.threads),
            format!("-M{}", name(self.thread_mode)),
            format!("-r{}", name(self.stream_receive)),
            format!("-H{}", self.header_size),
            format!("-E{}", name(self.wait_mode)),
        ];
        let of_uct = [
            (self.transport.as_ref()).map(|transport| format!("-x={transport}")),
            (self.device != "memory").then(|| format!("-d={}", self.device)),
            (self.flow_window != 127).then(|| format!("-W{}", self.flow_window)),
            (self.async_mode != AsyncMode::ThreadSpinlock)
                .then(|| format!("-A{}", name(self.async_mode))),
        ];
        words.extend(of_uct.into_iter().flatten());
        words.extend((self.accelerators).map(|(client, server)| format!("-a{client},{server}")));
        words.extend(self.test.map(|test| format!("-t{}", test.name)));
        words.extend(self.iterations.map(|count| format!("-n{count}")));
        words.extend(self.warm_up.map(|count| format!("-w{count}")));
        let switches = [
            ("-C", self.wildcard),
            ("-U", self.unexpected),
            ("-y", self.copies_active),
            ("-z", self.passes_handles),
            ("-B", self.maps_lazily),
            ("-o", self.passive),
            ("-I", self.wakeup),
            ("-e", self.handles_errors),
            ("--validate", self.validate),
        ];
        words.extend(
            switches
                .iter()
                .filter(|(_, is_set)| *is_set)
                .map(|(flag, _)| (*flag).into()),
        );
        words.join(" ")
    }

    /// Of two flags of one kind, the later counts.
    pub fn decode(text: &str) -> Result<Self, clap::Error> {
        Self::try_parse_from(["test"].into_iter().chain(text.split_whitespace()))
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
pub enum Layout {
    Contig,
    Iov,
    Short,
    Shortiov,
    Bcopy,
    Zcopy,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
enum AsyncMode {
    #[value(alias = "thread")]
    ThreadSpinlock,
    ThreadMutex,
    Signal,
}

/// With the numbers of `UCS_MEMORY_TYPE_*`.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum MemoryType {
    Host = 0,
    Cuda = 1,
    CudaManaged = 2,
    Rocm = 3,
    RocmManaged = 4,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum ThreadMode {
    Single,
    Serialized,
    Multi,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum StreamReceive {
    Recv,
    RecvData,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum WaitMode {
    Poll,
    Sleep,
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_server_gets_the_whole_plan() {
        let everything = "-t stream_bw -s 1k:3,5 -n 7 -w 0 -O 9 -D iov,contig -i 2k -m cuda -T 2 \
                          -M multi -C -U -r recv_data -H 3 -y -z -B -o -I -E sleep -e --validate \
                          -x tcp -d lo -W 5 -A signal -a cuda,rocm:3";
        let flags = everything.split(' ').filter(|word| word.starts_with('-'));
        assert_eq!(flags.count(), Plan::command().get_arguments().count());
        for line in ["-t tag_lat", everything] {
            let plan = Plan::decode(line).unwrap();
            assert_eq!(Plan::decode(&plan.encode()).unwrap(), plan);
        }
    }
}
