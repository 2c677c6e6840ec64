//! Binary instrumentation: the C library's own functions jump to ours, whoever calls them.
#![allow(unsafe_code)]

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use ucx_arch::patch::{self, Code, Site};
use ucx_ucs::signals::without_signals;

use super::elf::{Object, find_in_objects};
use super::text::{self, Stubs};
use super::{Refusal, wait_for_threads};
use crate::{Kernel, calls};

/// Another library's jump would be within this many bytes of a function's start.
const PROLOGUE: usize = 16;

struct Patch {
    site: Site,
    original: Vec<u8>,
    jump: Code,
}

/// Hooks the functions, after checking that all of them can be.
pub fn install(stubs: &mut Stubs) -> Result<(), Refusal> {
    let mut patches = Vec::new();
    for (name, replacement) in calls::table::<Kernel>() {
        let site = find_in_objects(|object| object.is_glibc().then(|| site_of(object, name)));
        let site = site.ok_or(Refusal::Platform)??;
        let stub = stubs.place(&site.stub(replacement), &site.reach);
        let jump = site.jump(stub.map_err(|cause| Refusal::Write(name, cause))?);
        // SAFETY: this is the function's code.
        let original = unsafe { text::read(site.address, jump.len()) }.to_vec();
        patches.push(Patch {
            site,
            original,
            jump,
        });
    }
    // A signal handler that ran into a gate would keep this thread from ever opening it.
    without_signals(|| apply(&patches).inspect_err(|_| reopen_gates(&patches)))
}

/// While a gate is closed, whoever calls its function spins there, perhaps with the allocator's
/// lock. So this must neither allocate nor call one of the functions.
fn apply(patches: &[Patch]) -> Result<(), Refusal> {
    let write = |patch: &Patch, code: &Code| {
        // SAFETY: the code either replaces one instruction, or follows a gate and the wait.
        let written = unsafe { text::write(patch.site.address, code) };
        written.map_err(|cause| Refusal::Write("the C library", cause))
    };
    let gates = patches.iter().filter_map(|p| Some((p, p.site.gate?)));
    for (patch, gate) in gates.clone() {
        write(patch, &gate)?;
    }
    if gates.count() > 0 {
        wait_for_threads()?;
    }
    patches.iter().try_for_each(|p| write(p, &p.jump))
}

/// A jump that is in place already stays, since a thread may be in the middle of it.
fn reopen_gates(patches: &[Patch]) {
    for Patch { site, original, .. } in patches {
        // SAFETY: this is the function's code, and only the gate's instruction changes.
        unsafe {
            if (site.gate).is_some_and(|gate| *gate == *text::read(site.address, gate.len())) {
                let _ = text::write(site.address, original);
            }
        }
    }
}

fn site_of(library: &Object<'_>, name: &'static str) -> Result<Site, Refusal> {
    let function = library.definitions(name).next().ok_or(Refusal::Platform)?;
    // SAFETY: the symbol is a function of the C library.
    let (start, site) = unsafe {
        let site = Site::of(function.address, function.st_other);
        (patch::code_address(function.address), site)
    };
    // Overwriting another library's hook would silently take its events away.
    match is_as_in_file(library, start) {
        Ok(true) => site.ok_or(Refusal::Prologue(name)),
        Ok(false) => Err(Refusal::Taken(name)),
        Err(cause) => Err(Refusal::Unreadable(cause)),
    }
}

fn is_as_in_file(library: &Object<'_>, address: usize) -> io::Result<bool> {
    let Some(offset) = library.file_offset(address) else {
        return Ok(false);
    };
    let mut in_file = [0; PROLOGUE];
    File::open(OsStr::from_bytes(library.path.to_bytes()))?.read_exact_at(&mut in_file, offset)?;
    // SAFETY: the library is loaded there.
    Ok(in_file == unsafe { text::read(address, PROLOGUE) })
}
