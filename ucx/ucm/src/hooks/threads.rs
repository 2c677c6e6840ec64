//! Waiting for the other threads to get past the few instructions that they may be in.
//!
//! Linux does not say where a running thread is, and stopping it would take a signal. But one that
//! sleeps is in a system call, and one that has used 10 ms of CPU time has moved on.
//! Nothing here allocates, because the allocator may be held up meanwhile.

use std::ffi::CStr;
use std::io::Write;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags, RawDir};
use rustix::io::{Errno, Result};

const PATIENCE: Duration = Duration::from_secs(10);

/// Returns once each other thread has been asleep, has ended or has run for a while.
pub fn wait_for_others() -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let dir = rustix::fs::open(c"/proc/self/task", flags, Mode::empty())?;
    // The link gives this thread's number in the namespace that the directory shows.
    let mut link = [0; 64];
    let len = rustix::fs::readlinkat_raw(&dir, c"/proc/thread-self", &mut link[..])?;
    let own = link[..len]
        .rsplit(|&byte| byte == b'/')
        .next()
        .and_then(number);

    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut entries = RawDir::new(&dir, &mut buffer);
    let (mut batch, mut len) = ([(0, 0); 256], 0);
    while let Some(entry) = entries.next() {
        let Some(id) = number(entry?.file_name().to_bytes()).filter(|&id| Some(id) != own) else {
            continue;
        };
        if let Some(ticks) = ticks_if_awake(dir.as_fd(), id)? {
            batch[len] = (id, ticks);
            len += 1;
        }
        if len == batch.len() {
            wait_for(dir.as_fd(), &batch, deadline)?;
            len = 0;
        }
    }
    wait_for(dir.as_fd(), &batch[..len], deadline)
}

fn wait_for(dir: BorrowedFd<'_>, threads: &[(u64, u64)], deadline: Instant) -> Result<()> {
    for &(id, before) in threads {
        // The two counts are rounded down separately, so three more ticks mean at least one whole.
        while ticks_if_awake(dir, id)?.is_some_and(|now| now < before + 3) {
            if Instant::now() > deadline {
                return Err(Errno::TIMEDOUT);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    Ok(())
}

/// The CPU time that a thread has used, in hundredths of a second, unless it sleeps or has
/// ended.
fn ticks_if_awake(dir: BorrowedFd<'_>, id: u64) -> Result<Option<u64>> {
    let mut path = [0; 32];
    write!(&mut path[..], "{id}/stat").map_err(|_| Errno::NAMETOOLONG)?;
    let path = CStr::from_bytes_until_nul(&path).map_err(|_| Errno::NAMETOOLONG)?;
    let mut text = [0; 512];
    let read = rustix::fs::openat(dir, path, OFlags::CLOEXEC, Mode::empty())
        .and_then(|file| rustix::io::read(file, &mut text[..]));
    match read {
        Ok(len) => parse(&text[..len]).ok_or(Errno::BADMSG),
        Err(Errno::NOENT | Errno::SRCH) => Ok(None),
        Err(error) => Err(error),
    }
}

fn parse(stat: &[u8]) -> Option<Option<u64>> {
    // The thread's name comes before, in parentheses, and may hold anything.
    let rest = stat.rsplit(|&byte| byte == b')').next()?;
    let mut fields = rest.trim_ascii().split(|&byte| byte == b' ');
    if let b"S" | b"Z" | b"X" = fields.next()? {
        return Some(None);
    }
    let (user, system) = (fields.nth(10)?, fields.next()?);
    Some(Some(number(user)? + number(system)?))
}

fn number(digits: &[u8]) -> Option<u64> {
    std::str::from_utf8(digits).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

    use super::*;

    #[test]
    fn a_busy_thread_is_waited_for_until_it_has_run() {
        static BUSY: AtomicI32 = AtomicI32::new(0);
        let thread = std::thread::spawn(|| {
            BUSY.store(rustix::thread::gettid().as_raw_nonzero().get(), SeqCst);
            while BUSY.load(SeqCst) != 0 {}
        });
        while BUSY.load(SeqCst) == 0 {
            std::thread::yield_now();
        }
        let dir = std::fs::File::open("/proc/self/task").unwrap();
        let ticks = || ticks_if_awake(dir.as_fd(), BUSY.load(SeqCst) as u64).unwrap();
        // An emulator can put even a spinning thread to sleep for a moment.
        let has_run = (0..3).any(|_| {
            let before = ticks();
            wait_for_others().unwrap();
            before
                .zip(ticks())
                .is_some_and(|(before, after)| after >= before + 3)
        });
        BUSY.store(0, SeqCst);
        thread.join().unwrap();
        assert!(has_run);
    }

    #[test]
    fn a_name_cannot_pass_for_a_state() {
        let stat = |state| format!("7 (a) S (b) {state} 1 7 7 0 -1 64 9 0 0 0 30 12 5 5 20 0");
        assert_eq!(parse(stat('R').as_bytes()), Some(Some(42)));
        assert_eq!(parse(stat('D').as_bytes()), Some(Some(42)));
        assert_eq!(parse(stat('S').as_bytes()), Some(None));
        assert_eq!(parse(b"7 (a) R 1"), None);
    }
}
