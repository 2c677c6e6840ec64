//! The values of flags.

use std::{fmt, iter};

use clap::ValueEnum;
use ucx_ucs::config::Size;

use super::{Layout, MemoryType, name};

pub const MAX_BYTES: usize = (if usize::BITS == 64 { 4 } else { 1 }) << 30;
const TOO_LARGE: &str = "a message has at most 4G bytes";
const MAX_PIECES: usize = 1024;
const MAX_THREADS: u16 = 256;

/// A value that upstream has and we lack. A batch skips its line, where a mistake stops it.
#[derive(Debug)]
pub struct Unsupported(pub String);

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is not implemented in ucx-rs", self.0)
    }
}

impl std::error::Error for Unsupported {}

type Refusal = Box<dyn std::error::Error + Send + Sync>;

fn is_among(word: &str, words: &str) -> bool {
    words
        .split(' ')
        .any(|known| known.eq_ignore_ascii_case(word))
}

pub fn parse_bytes(text: &str) -> Result<usize, String> {
    match text.trim().parse()? {
        Size::Bytes(bytes @ ..=MAX_BYTES) => Ok(bytes),
        Size::Bytes(_) => Err(TOO_LARGE.to_owned()),
        Size::Auto => Err("give a number of bytes".to_owned()),
    }
}

/// The sizes of a message's consecutive pieces.
#[derive(Clone, Debug, PartialEq)]
pub struct Pieces(pub Vec<usize>);

pub fn parse_pieces(text: &str) -> Result<Pieces, String> {
    let mut pieces = Vec::new();
    for item in text.split(',') {
        let (size, count) = item.split_once(':').unwrap_or((item, "1"));
        let size = parse_bytes(size)?;
        match count.trim().parse() {
            Ok(count) if (1..=MAX_PIECES - pieces.len()).contains(&count) => {
                pieces.extend(std::iter::repeat_n(size, count));
            }
            _ => return Err(format!("a message has from 1 to {MAX_PIECES} pieces")),
        }
    }
    match pieces.iter().sum::<usize>() {
        0..=MAX_BYTES => Ok(Pieces(pieces)),
        _ => Err(TOO_LARGE.to_owned()),
    }
}

/// The sizes of a sweep, in rising order.
#[derive(Clone, Debug, PartialEq)]
pub struct Sweep(pub Vec<usize>);

pub fn parse_sweep(text: &str) -> Result<Sweep, String> {
    let (from, to, factor) = match text.split(':').collect::<Vec<_>>()[..] {
        [from, to] => (from, to, "2"),
        [from, to, factor] => (from, to, factor),
        _ => return Err("give the first and the last size, as in 8:4M".to_owned()),
    };
    let (from, to) = (parse_bytes(from)?, parse_bytes(to)?);
    let Ok(factor @ 2..) = factor.trim().parse::<usize>() else {
        return Err("the factor is a whole number from 2".to_owned());
    };
    if from > to {
        return Err("give the smaller size first".to_owned());
    }
    let next = |&size: &usize| (size < to).then(|| size.saturating_mul(factor).clamp(1, to));
    Ok(Sweep(iter::successors(Some(from), next).collect()))
}

/// The name of a transport or a device.
pub fn parse_name(text: &str) -> Result<String, &'static str> {
    let is_name = (1..32).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic());
    (is_name.then(|| text.to_owned())).ok_or("a name is one word of at most 31 characters")
}

/// The sender's value and the receiver's, or one for both.
fn parse_pair<'t, T, E>(
    text: &'t str,
    parse: impl Fn(&'t str) -> Result<T, E>,
) -> Result<(T, T), E> {
    let (sender, receiver) = text.split_once(',').unwrap_or((text, text));
    Ok((parse(sender)?, parse(receiver)?))
}

pub fn parse_layouts(text: &str) -> Result<(Layout, Layout), &'static str> {
    let layout = |name| {
        Layout::from_str(name, true).or(Err(
            "the layouts are contig and iov, and for UCT short, shortiov, bcopy and zcopy",
        ))
    };
    parse_pair(text, layout)
}

pub fn parse_memory_types(text: &str) -> Result<(MemoryType, MemoryType), Refusal> {
    let memory = |name| match MemoryType::from_str(name, true) {
        Ok(memory) => Ok(memory),
        Err(_) if is_among(name, "rdma ze-host ze-device ze-managed gaudi") => {
            Err(Refusal::from(Unsupported(format!("{name} memory"))))
        }
        Err(_) => {
            Err("the memory types are host, cuda, cuda-managed, rocm and rocm-managed".into())
        }
    };
    parse_pair(text, memory)
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Vendor {
    Cuda,
    Rocm,
}

/// One side's GPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Accelerator {
    pub vendor: Vendor,
    pub device: Option<u32>,
}

impl fmt::Display for Accelerator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&name(self.vendor))?;
        self.device.map_or(Ok(()), |device| write!(f, ":{device}"))
    }
}

pub fn parse_accelerators(text: &str) -> Result<(Accelerator, Accelerator), &'static str> {
    let accelerator = |text: &str| {
        let (vendor, device) = match text.split_once(':') {
            Some((vendor, device)) => (vendor, Some(device.parse().ok()?)),
            None => (text, None),
        };
        let vendor = Vendor::from_str(vendor, true).ok()?;
        Some(Accelerator { vendor, device })
    };
    let remedy = "give cuda or rocm, and a GPU's number if you like, as in cuda:0,cuda:1";
    parse_pair(text, |text| accelerator(text).ok_or(remedy))
}

pub fn parse_threads(text: &str) -> Result<u16, Refusal> {
    match text.parse() {
        Ok(threads @ 1..=MAX_THREADS) => Ok(threads),
        _ if text.contains(':') => Err(Unsupported("a count of device blocks".to_owned()).into()),
        _ => Err(format!("a test has from 1 to {MAX_THREADS} threads").into()),
    }
}

pub fn parse_rank(text: &str) -> Result<f64, &'static str> {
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

    #[test]
    fn a_sweep_has_both_of_its_ends() {
        assert_eq!(parse_sweep("0:5"), Ok(Sweep(vec![0, 1, 2, 4, 5])));
        assert_eq!(parse_sweep("1k:16K:4"), Ok(Sweep(vec![1024, 4096, 16384])));
        assert_eq!(parse_sweep("8:8"), Ok(Sweep(vec![8])));
        for text in ["8", "9:8", "1:8:1", "1:8:", "1:inf", "1:2:3:4"] {
            assert!(parse_sweep(text).is_err(), "{text}");
        }
    }
}
