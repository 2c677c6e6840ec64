//! The data in the sources, and what it adds up to.
//!
//! Every fill repeats, so one tile of it serves to write and to check a buffer of any size.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::settings::Settings;
use crate::settings::catalog::{FILL_COMPRESS, FILL_PATTERN};
use crate::transfer::ELEMENT;

pub const LINE: usize = 64;

/// About the values in a tile.
const TILE: usize = 1 << 18;
const DEFAULT_PERIOD: usize = 383;
const MAX_PATTERN_BYTES: usize = 4096;

/// What a transfer with no source writes.
pub const FILL_BYTE: u8 = 0x4B;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fill {
    Default,
    Bytes(Vec<u8>),
    /// Percentages of lines: random, and with half of each of [`ZEROED_UNITS`] zero.
    Compressible(Vec<usize>),
}

const ZEROED_UNITS: [usize; 4] = [2, 4, 8, 64];

fn parse_hex(text: &str) -> Result<Vec<u8>, String> {
    let digits = text
        .strip_prefix("0x")
        .or(text.strip_prefix("0X"))
        .unwrap_or(text);
    let digits: Option<Vec<_>> = digits.chars().map(|digit| digit.to_digit(16)).collect();
    match digits {
        Some(digits)
            if digits.len() % 2 == 0 && (1..=MAX_PATTERN_BYTES).contains(&(digits.len() / 2)) =>
        {
            Ok(digits
                .chunks(2)
                .map(|pair| (pair[0] << 4 | pair[1]) as u8)
                .collect())
        }
        _ => Err(format!(
            "expected 1 to {MAX_PATTERN_BYTES} pairs of hexadecimal digits"
        )),
    }
}

impl Fill {
    pub fn read(settings: &Settings) -> Result<Self> {
        let pattern = settings.read(&FILL_PATTERN, parse_hex)?;
        let shares = settings.list(&FILL_COMPRESS)?;
        if shares.is_empty() {
            return Ok(pattern.map_or(Self::Default, Self::Bytes));
        }
        ensure!(
            shares.len() <= 1 + ZEROED_UNITS.len() && shares.iter().sum::<usize>() == 100,
            "FILL_COMPRESS must be up to five percentages that add up to 100"
        );
        Ok(Self::Compressible(shares))
    }

    /// A tile of the `nth` source of a transfer. All tiles of a fill are equally long.
    pub fn source(&self, nth: usize) -> Tile {
        let mut values = match self {
            Self::Default => {
                let period = (0..DEFAULT_PERIOD)
                    .map(|at| ((517 * at % DEFAULT_PERIOD + 31) * (nth + 1)) as f32);
                Vec::from_iter(period).repeat(TILE / DEFAULT_PERIOD)
            }
            Self::Bytes(pattern) => {
                let bytes = pattern.repeat(ELEMENT);
                Vec::from_iter(
                    bytes
                        .chunks(ELEMENT)
                        .map(bytemuck::pod_read_unaligned::<f32>),
                )
                .repeat(TILE / pattern.len())
            }
            Self::Compressible(_) => vec![0.0; TILE],
        };
        if let Self::Compressible(shares) = self {
            fill_compressibly(bytemuck::cast_slice_mut(&mut values), shares, nth as u64);
        }
        Tile {
            values,
            is_sum: false,
        }
    }

    /// A tile of what a transfer with this many sources writes. It uses no executor's code.
    pub fn sum(&self, sources: usize) -> Tile {
        let mut sum = self.source(0);
        if sources == 0 {
            sum.values.fill(f32::from_ne_bytes([FILL_BYTE; ELEMENT]));
        }
        for nth in 1..sources {
            let pairs = sum.values.iter_mut().zip(self.source(nth).values);
            pairs.for_each(|(total, value)| *total += value);
        }
        Tile {
            is_sum: sources > 1,
            ..sum
        }
    }
}

fn fill_compressibly(bytes: &mut [u8], shares: &[usize], seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let lines = bytes.len() / LINE;
    let by_percent = Vec::from_iter(
        (0..)
            .zip(shares)
            .flat_map(|(kind, &share)| vec![kind; share]),
    );
    let mut kinds: Vec<usize> = (0..lines)
        .map(|line| by_percent[line * 100 / lines])
        .collect();
    random.shuffle(&mut kinds);
    random.fill(bytes);
    for (line, kind) in bytes
        .chunks_mut(LINE)
        .zip(kinds)
        .filter(|(_, kind)| *kind > 0)
    {
        let unit = ZEROED_UNITS[kind - 1];
        line.chunks_mut(unit)
            .for_each(|bytes| bytes[unit / 2..].fill(0));
    }
}

/// Data that repeats through a buffer.
pub struct Tile {
    values: Vec<f32>,
    /// CPUs disagree on the bits of a sum that is not a number, so any such will do.
    pub is_sum: bool,
}

/// The first wrong byte of a buffer, and the values of which it is a part.
#[derive(Debug, PartialEq)]
pub struct Mismatch {
    pub offset: usize,
    pub expected: u32,
    pub actual: u32,
}

impl Tile {
    pub fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.values)
    }

    /// What a destination holds beforehand, so that a transfer that did nothing shows.
    pub fn blank(&self) -> u8 {
        if self.values.iter().all(|value| value.to_bits() == 0) {
            0xFF
        } else {
            0
        }
    }

    /// Compares `actual`, which starts at `offset` of a buffer and ends within the same tile.
    pub fn compare(&self, offset: usize, actual: &[u8]) -> Option<Mismatch> {
        let expected = &self.bytes()[offset % self.bytes().len()..][..actual.len()];
        if actual == expected {
            return None;
        }
        let mut pairs = expected
            .chunks(ELEMENT)
            .zip(actual.chunks(ELEMENT))
            .enumerate();
        pairs.find_map(|(nth, (expected, actual))| {
            let byte = expected
                .iter()
                .zip(actual)
                .position(|(one, other)| one != other)?;
            let [expected, actual] = [expected, actual].map(bytemuck::pod_read_unaligned::<u32>);
            let are_both_nan = [expected, actual]
                .iter()
                .all(|&bits| f32::from_bits(bits).is_nan());
            let offset = offset + nth * ELEMENT + byte;
            (!(self.is_sum && are_both_nan)).then_some(Mismatch {
                offset,
                expected,
                actual,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fills_are_those_of_transferbench() {
        assert_eq!(
            Fill::Default.source(0).values[..4],
            [31.0, 165.0, 299.0, 50.0]
        );
        assert_eq!(Fill::Default.sum(3).values[383..385], [186.0, 990.0]);
        assert_eq!(Fill::Default.sum(0).bytes()[..5], [0x4B; 5]);
        let three_bytes = Fill::Bytes(parse_hex("0xdeAD01").unwrap()).source(1);
        assert!(
            three_bytes
                .bytes()
                .chunks(3)
                .all(|bytes| bytes == [0xDE, 0xAD, 1])
        );
        assert!(
            ["ABC", "0x", "GG"]
                .iter()
                .all(|text| parse_hex(text).is_err())
        );
    }

    #[test]
    fn compressible_lines_come_in_the_shares_asked_for() {
        let tile = Fill::Compressible(vec![50, 25, 0, 0, 25]).source(0);
        let share = |unit: usize| {
            let is_half_zero = |line: &&[u8]| {
                line.chunks(unit)
                    .all(|it| it[unit / 2..].iter().all(|&byte| byte == 0))
            };
            tile.bytes().chunks(LINE).filter(is_half_zero).count() * 100
                / (tile.bytes().len() / LINE)
        };
        assert_eq!([2, 4, 64].map(share), [25, 0, 25]);
    }

    #[test]
    fn only_a_sum_may_differ_in_the_bits_of_a_nan() {
        let (fill, other_nan) = (Fill::Bytes(vec![0xFF]), f32::NAN.to_ne_bytes());
        assert_eq!(fill.sum(2).compare(8, &other_nan), None);
        assert!(fill.sum(1).compare(8, &other_nan).is_some());
        assert!(fill.sum(2).compare(8, &[0; 4]).is_some());
        assert_eq!(Fill::Bytes(vec![0]).sum(1).blank(), 0xFF);
    }
}
