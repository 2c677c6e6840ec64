//! A profile's file. It has version 3 of upstream's layout, so either library's reader opens it.
//!
//! Numbers are in the writer's byte order, and texts are padded with zeros to a fixed length.

use super::Kind;
use crate::config::ProfileMode;

const VERSION: u32 = 3;
const HEADER_LEN: usize = 2184;
const LOCATION_LEN: usize = 165;
/// The bytes of an event.
pub const RECORD_LEN: usize = 24;

/// What one process has recorded.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct Profile {
    pub library: String,
    pub command: String,
    pub host: String,
    pub pid: u32,
    pub mode: ProfileMode,
    /// In the unit of its times. It is not zero.
    pub one_second: u64,
    pub locations: Vec<Location>,
    pub threads: Vec<Thread>,
}

/// A place in a program.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Location {
    pub file: String,
    pub function: String,
    pub name: String,
    pub line: u32,
    pub kind: Kind,
}

/// One thread's part.
#[derive(Debug)]
pub struct Thread {
    /// The kernel's id of it.
    pub id: u32,
    /// When its recording began and ended.
    pub times: (u64, u64),
    /// One for each location.
    pub totals: Vec<Total>,
    /// Its events, oldest first.
    pub records: Vec<Record>,
}

/// How often a location was reached, and the time of the scopes that ended there.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct Total {
    pub time: u64,
    pub count: u64,
}

/// An event. Its location is the index of one that the profile has.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Record {
    pub time: u64,
    pub large: u64,
    pub small: u32,
    pub location: u32,
}

/// Why a file cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Damage {
    /// It ends too soon.
    #[error("it is cut off; a profile is written when its process exits normally")]
    CutOff,
    /// It starts with another number than the version.
    #[error("it is no profile of version {VERSION} from a machine of this byte order")]
    Version,
    /// A field has an impossible value.
    #[error("it is damaged: {0}")]
    Invalid(&'static str),
}

fn put_text(bytes: &mut Vec<u8>, text: &str, len: usize) {
    let end = bytes.len() + len;
    bytes.extend(text.bytes().take(len - 1));
    bytes.resize(end, 0);
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Damage> {
        let (first, rest) = self.0.split_first_chunk().ok_or(Damage::CutOff)?;
        self.0 = rest;
        Ok(*first)
    }

    fn small(&mut self) -> Result<u32, Damage> {
        self.array().map(u32::from_ne_bytes)
    }

    fn large(&mut self) -> Result<u64, Damage> {
        self.array().map(u64::from_ne_bytes)
    }

    fn text<const N: usize>(&mut self) -> Result<String, Damage> {
        let bytes = self.array::<N>()?;
        let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
        Ok(String::from_utf8_lossy(text).trim().to_owned())
    }

    /// The part of `file` whose offset and size come next.
    fn block<'f>(&mut self, file: &'f [u8]) -> Result<Reader<'f>, Damage> {
        let [start, len] = [self.large()?, self.large()?].map(|it| usize::try_from(it).ok());
        let block = start
            .zip(len)
            .and_then(|(at, len)| file.get(at..)?.get(..len));
        block.map(Reader).ok_or(Damage::CutOff)
    }

    fn each<T>(mut self, read: impl Fn(&mut Self) -> Result<T, Damage>) -> Result<Vec<T>, Damage> {
        std::iter::from_fn(|| (!self.0.is_empty()).then(|| read(&mut self))).collect()
    }

    fn location(&mut self) -> Result<Location, Damage> {
        Ok(Location {
            file: self.text::<64>()?,
            function: self.text::<64>()?,
            name: self.text::<32>()?,
            line: self.small()?,
            kind: Kind::of(self.array::<1>()?[0].into())
                .ok_or(Damage::Invalid("an unknown event"))?,
        })
    }

    fn total(&mut self) -> Result<Total, Damage> {
        Ok(Total {
            time: self.large()?,
            count: usize::from_ne_bytes(self.array()?) as u64,
        })
    }

    fn record(&mut self, locations: usize) -> Result<Record, Damage> {
        let record = Record {
            time: self.large()?,
            large: self.large()?,
            small: self.small()?,
            location: self.small()?,
        };
        let is_known = (record.location as usize) < locations;
        is_known
            .then_some(record)
            .ok_or(Damage::Invalid("an event has no location"))
    }

    fn thread(&mut self, locations: usize) -> Result<Thread, Damage> {
        let (id, times, records) = (self.small()?, (self.large()?, self.large()?), self.large()?);
        Ok(Thread {
            id,
            times,
            totals: (0..locations)
                .map(|_| self.total())
                .collect::<Result<_, _>>()?,
            records: (0..records)
                .map(|_| self.record(locations))
                .collect::<Result<_, _>>()?,
        })
    }
}

impl Profile {
    /// Reads a file's contents.
    pub fn parse(file: &[u8]) -> Result<Self, Damage> {
        let mut header = Reader(file);
        // Later versions only add to the header, whose blocks are found by their offsets.
        if !(VERSION..256).contains(&header.small()?) {
            return Err(Damage::Version);
        }
        let _features = header.small()?;
        let (library, command) = (header.text::<1024>()?, header.text::<1024>()?);
        let (host, pid, mode) = (header.text::<64>()?, header.small()?, header.small()?);
        let _environment = header.block(file)?;
        let locations = header.block(file)?.each(Reader::location)?;
        let threads = header.block(file)?.each(|it| it.thread(locations.len()))?;
        let one_second = Some(header.large()?).filter(|&it| it > 0);
        Ok(Self {
            library,
            command,
            host,
            pid,
            mode: ProfileMode(mode),
            one_second: one_second.ok_or(Damage::Invalid("its clock has no rate"))?,
            locations,
            threads,
        })
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let mut blocks = Vec::new();
        for location in &self.locations {
            put_text(&mut blocks, &location.file, 64);
            put_text(&mut blocks, &location.function, 64);
            put_text(&mut blocks, &location.name, 32);
            blocks.extend(location.line.to_ne_bytes());
            blocks.push(location.kind as u8);
        }
        for thread in &self.threads {
            blocks.extend(thread.id.to_ne_bytes());
            let words = [thread.times.0, thread.times.1, thread.records.len() as u64];
            blocks.extend(words.into_iter().flat_map(u64::to_ne_bytes));
            for index in 0..self.locations.len() {
                let total = thread.totals.get(index).copied().unwrap_or_default();
                blocks.extend(total.time.to_ne_bytes());
                blocks.extend((total.count as usize).to_ne_bytes());
            }
            for record in &thread.records {
                blocks.extend(
                    [record.time, record.large]
                        .into_iter()
                        .flat_map(u64::to_ne_bytes),
                );
                blocks.extend(
                    [record.small, record.location]
                        .into_iter()
                        .flat_map(u32::to_ne_bytes),
                );
            }
        }

        let mut bytes = Vec::from_iter([VERSION, 0].into_iter().flat_map(u32::to_ne_bytes));
        put_text(&mut bytes, &self.library, 1024);
        put_text(&mut bytes, &self.command, 1024);
        put_text(&mut bytes, &self.host, 64);
        bytes.extend(
            [self.pid, self.mode.0]
                .into_iter()
                .flat_map(u32::to_ne_bytes),
        );
        // The environment may hold secrets, so its block is empty.
        let locations = self.locations.len() * LOCATION_LEN;
        for (offset, len) in [
            (0, 0),
            (0, locations),
            (locations, blocks.len() - locations),
        ] {
            bytes.extend(
                [HEADER_LEN + offset, len]
                    .into_iter()
                    .flat_map(|it| (it as u64).to_ne_bytes()),
            );
        }
        bytes.extend(self.one_second.to_ne_bytes());
        bytes.append(&mut blocks);
        bytes
    }
}
