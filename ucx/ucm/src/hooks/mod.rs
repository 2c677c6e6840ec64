//! Installing the hooks, once, in the way that the settings ask for. They are never removed.
#![allow(unsafe_code)]

mod bistro;
mod elf;
mod reloc;
mod text;
mod threads;

use std::cell::Cell;
use std::io;
use std::sync::{Mutex, MutexGuard, Once};

use ucx_ucs::config::{Config, HookMode};
use ucx_ucs::{Error, Result};

use crate::Kernel;

/// Why the hooks cannot be installed.
#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("hooks need glibc as a shared library, on x86_64, aarch64, ppc64, rv64 or s390x")]
    Platform,
    #[error(
        "{0} differs from the C library's file, so another library or a debugger has hooked it"
    )]
    Taken(&'static str),
    #[error("cannot read the C library's file: {0}")]
    Unreadable(io::Error),
    #[error("{0} starts with an instruction that cannot be replaced")]
    Prologue(&'static str),
    #[error("another library replaces only some of free, realloc and malloc_usable_size")]
    Allocator,
    #[error("cannot patch {0}: {1}")]
    Write(&'static str, io::Error),
    #[error("cannot tell from /proc that the other threads have moved on: {0}")]
    Threads(io::Error),
    #[error("another thread neither sleeps nor runs; it may be stopped, or waiting for a disk")]
    Stuck,
}

fn wait_for_threads() -> Result<(), Refusal> {
    threads::wait_for_others().map_err(|cause| match cause {
        rustix::io::Errno::TIMEDOUT => Refusal::Stuck,
        _ => Refusal::Threads(cause.into()),
    })
}

struct State {
    /// The program's choice, which overrides the settings.
    chosen: Option<HookMode>,
    is_installed: bool,
    stubs: text::Stubs,
    /// Kept from the first attempt, after which the symbols no longer name the originals.
    relocations: Vec<reloc::Hook>,
}

static STATE: Mutex<State> = Mutex::new(State {
    chosen: None,
    is_installed: false,
    stubs: text::Stubs::new(),
    relocations: Vec::new(),
});

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap()
}

/// Overrides `UCX_MEM_EVENTS` and `UCX_MEM_MMAP_HOOK_MODE`, unless hooks are installed already.
pub fn choose_mode(mode: HookMode) {
    state().chosen = Some(mode);
}

/// Makes sure that the hooks are installed, or logs why they cannot be.
pub fn install() -> Result {
    let chosen = match &*state() {
        State {
            is_installed: true, ..
        } => return Ok(()),
        state => state.chosen,
    };
    ucx_ucs::log::init();
    let (outcome, name, other) = match chosen.map_or_else(configured_mode, Ok)? {
        HookMode::None => {
            tracing::info!("memory hooks are turned off, so only external events can be had");
            return Err(Error::Unsupported);
        }
        HookMode::Reloc => (install_relocations(), "reloc", "bistro"),
        HookMode::Bistro => (install_instrumentation(), "bistro", "reloc"),
    };
    match &outcome {
        Ok(()) => tracing::info!("memory hooks are installed, by {name}"),
        Err(refusal) => tracing::warn!(
            "cannot install memory hooks by {name}: {refusal}; \
             try UCX_MEM_MMAP_HOOK_MODE={other}, or none to do without them"
        ),
    }
    outcome.map_err(|_| Error::Unsupported)
}

fn configured_mode() -> Result<HookMode> {
    match Config::read(None, None) {
        Ok(config) if config.mem_events => Ok(config.mem_mmap_hook_mode),
        Ok(_) => Ok(HookMode::None),
        Err(error) => {
            tracing::error!("{error}");
            Err(Error::InvalidParam)
        }
    }
}

fn install_instrumentation() -> Result<(), Refusal> {
    prepare()?;
    let mut state = state();
    if !state.is_installed {
        bistro::install(&mut state.stubs)?;
        state.is_installed = true;
    }
    Ok(())
}

fn install_relocations() -> Result<(), Refusal> {
    prepare()?;
    {
        let mut state = state();
        if state.relocations.is_empty() {
            state.relocations = reloc::plan(&mut state.stubs)?;
        }
        reloc::redefine(&state.relocations)?;
    }
    reloc::wait_for_lookups()?;
    let mut state = state();
    reloc::rebind(&state.relocations)?;
    state.is_installed = true;
    Ok(())
}

fn prepare() -> Result<(), Refusal> {
    if !ucx_arch::patch::IS_SUPPORTED {
        return Err(Refusal::Platform);
    }
    let curbrk = elf::definition("__curbrk").ok_or(Refusal::Platform)?;
    // SAFETY: that is the variable.
    unsafe { Kernel::take_over_heap(curbrk.address) };
    hold_up_forks();
    Ok(())
}

/// A child that was forked in the middle of an installation would never see it finished.
fn hold_up_forks() {
    thread_local! {
        static HELD: Cell<Option<MutexGuard<'static, State>>> = const { Cell::new(None) };
    }
    extern "C" fn before() {
        // A thread that is ending has no variables left, and forks without waiting.
        let _ = HELD.try_with(|held| held.set(Some(state())));
    }
    extern "C" fn after() {
        let _ = HELD.try_with(Cell::take);
    }
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| {
        // SAFETY: the library is never unloaded.
        unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) };
    });
}
