//! `UCX_HANDLE_ERRORS`: a backtrace, or a pause for a debugger, when the process crashes.
//!
//! The heap may be broken by then, so the handler allocates nothing and takes no lock.
#![allow(unsafe_code)]

mod stack;

use std::ffi::{c_int, c_void};
use std::io::{Cursor, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::{fmt, mem, ptr};

use crate::config::{Config, CrashActions, Signal};

struct Plan {
    actions: CrashActions,
    host: String,
    /// What each signal did before.
    previous: Vec<(Signal, libc::sigaction)>,
}

static PLAN: OnceLock<Plan> = OnceLock::new();

/// A bit for each signal that the program wants for itself, from signal 1.
static LEFT_ALONE: AtomicU64 = AtomicU64::new(0);

fn bit(signal: Signal) -> u64 {
    1_u64
        .checked_shl(signal.0.wrapping_sub(1) as u32)
        .unwrap_or(0)
}

fn may_catch(signal: Signal) -> bool {
    LEFT_ALONE.load(SeqCst) & bit(signal) == 0
}

/// Gives a signal back its earlier action if it is being caught, and never catches it again.
pub fn leave_alone(number: c_int) {
    LEFT_ALONE.fetch_or(bit(Signal(number)), SeqCst);
    let mut caught = PLAN.get().into_iter().flat_map(|plan| &plan.previous);
    if let Some((signal, previous)) = caught.find(|(signal, _)| signal.0 == number) {
        // The program may have put its own handler there since.
        if swap_action(*signal, None).sa_sigaction == on_signal as *const () as usize {
            swap_action(*signal, Some(previous));
        }
    }
}

/// Catches the error signals, if the settings ask for it. Only the first such call counts.
pub(crate) fn watch(config: &Config) {
    if config.handle_errors == CrashActions::default() {
        return;
    }
    let signals = config.error_signals.iter();
    let plan = Plan {
        actions: config.handle_errors,
        host: crate::process::host_name(),
        previous: signals.map(|&s| (s, swap_action(s, None))).collect(),
    };
    if PLAN.set(plan).is_err() {
        return;
    }
    // The first backtrace loads the unwinder, which a signal handler must not do.
    stack::capture(&mut [ptr::null_mut()]);
    // SAFETY: all zeros is a valid action, with an empty mask.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    action.sa_sigaction = on_signal as *const () as usize;
    action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
    for &signal in config.error_signals.iter().filter(|&&it| may_catch(it)) {
        swap_action(signal, Some(&action));
    }
}

/// Returns the signal's action, and sets `new` if there is one.
fn swap_action(signal: Signal, new: Option<&libc::sigaction>) -> libc::sigaction {
    // SAFETY: the pointers are valid or null, and `new` is ours or was in force before.
    unsafe {
        let mut old = mem::zeroed();
        libc::sigaction(signal.0, new.map_or(ptr::null(), ptr::from_ref), &mut old);
        old
    }
}

fn say(plan: &Plan, text: fmt::Arguments<'_>) {
    let pid = std::process::id();
    print_line(format_args!("[{}:{pid}] UCX  {text}", plan.host));
}

fn print_line(text: fmt::Arguments<'_>) {
    let mut line = Cursor::new([0; 256]);
    let _ = writeln!(line, "{text}");
    let length = line.position() as usize;
    // SAFETY: that many bytes of the line exist.
    unsafe { libc::write(libc::STDERR_FILENO, line.get_ref().as_ptr().cast(), length) };
}

extern "C" fn on_signal(number: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let Some(plan) = PLAN.get() else { return };
    for (signal, previous) in plan.previous.iter().filter(|it| may_catch(it.0)) {
        swap_action(*signal, Some(previous));
    }
    // SAFETY: with SA_SIGINFO the kernel passes a whole record.
    let (code, address) = unsafe { ((*info).si_code, (*info).si_addr()) };
    let is_fault = code > 0 && matches!(number, libc::SIGSEGV | libc::SIGBUS);
    let name = Signal(number).name();
    match is_fault {
        true => say(plan, format_args!("caught SIG{name} at {address:p}")),
        false => say(plan, format_args!("caught SIG{name}")),
    }
    if plan.actions.backtrace {
        let mut frames = [ptr::null_mut(); 64];
        let count = stack::capture(&mut frames);
        stack::print(&frames[..count]);
    }
    if plan.actions.freeze {
        let pid = std::process::id();
        say(plan, format_args!("frozen; attach with gdb -p {pid}"));
        loop {
            // SAFETY: it takes nothing, and only waits.
            unsafe { libc::pause() };
        }
    }
    // A fault recurs on return, so the earlier action gets its original `siginfo_t`.
    if !is_fault {
        // SAFETY: it takes only a number.
        unsafe { libc::raise(number) };
    }
}
