//! The C table over a driver.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{NonNull, null_mut};

use ucx_module::accelerator::{self, DmaBuf, Kind, Location, Share};
use ucx_module::{Accelerator, Head, Settings, Status, Writer};
use ucx_ucs::Error;
use ucx_ucs::config::Config;
use ucx_ucs::status::status;

use crate::queue::Queue;
use crate::{Driver, Failure, lock};

/// The table of the module whose driver is `D`.
pub const fn table<D: Driver>() -> Accelerator {
    Accelerator {
        head: Head::of::<Accelerator>(),
        configure: configure::<D>,
        wake: wake::<D>,
        describe: describe::<D>,
        locate: locate::<D>,
        allocate: allocate::<D>,
        free: free::<D>,
        open_queue: open_queue::<D>,
        close_queue: close_queue::<D>,
        copy: copy::<D>,
        poll: poll::<D>,
        share: share::<D>,
        attach: attach::<D>,
        detach: detach::<D>,
        trim: trim::<D>,
        select: select::<D>,
        symbol: symbol::<D>,
        stream: stream::<D>,
        export: export::<D>,
        holds: holds::<D>,
        flush: flush::<D>,
    }
}

extern "C" fn configure<D: Driver>(settings: Settings<'_>) -> Status {
    status(|| {
        let config = Config::from_values(|name| settings.get(name));
        lock(&D::state().imports).most_idle = config.gpu_ipc_cache as usize;
        Ok(())
    })
}

extern "C" fn wake<D: Driver>(devices: &mut u32, mut why_not: Writer<'_>) -> Status {
    status(|| {
        let woken = D::state().wake().inspect_err(|why| why_not.write(why));
        *devices = woken.map_err(|_| Error::NoDevice)?.1;
        Ok(())
    })
}

extern "C" fn describe<D: Driver>(
    device: u32,
    mut name: Writer<'_>,
    mut bus: Writer<'_>,
    bytes: &mut u64,
) -> Status {
    status(|| {
        let (driver, device) = D::state().resolve(device)?;
        let device = driver.describe(device).map_err(Failure::report)?;
        name.write(&device.name);
        bus.write(&device.bus.to_ascii_lowercase());
        *bytes = device.bytes;
        Ok(())
    })
}

extern "C" fn locate<D: Driver>(address: usize, location: &mut Location) -> Status {
    status(|| {
        *location = D::state().locate(address);
        Ok(())
    })
}

extern "C" fn allocate<D: Driver>(
    kind: Kind,
    device: u32,
    len: usize,
    to: &mut Location,
) -> Status {
    status(|| {
        D::state()
            .allocate(kind, device, len)
            .map(|location| *to = location)
    })
}

unsafe extern "C" fn free<D: Driver>(location: &Location) -> Status {
    // SAFETY: the core passes what `allocate` gave, and uses it no more.
    status(|| unsafe { D::state().free(location) })
}

extern "C" fn open_queue<D: Driver>(device: u32, queue: &mut *mut accelerator::Queue) -> Status {
    status(|| {
        let (driver, device) = D::state().resolve(device)?;
        *queue = Box::into_raw(Box::new(Queue::new(driver, device))).cast();
        Ok(())
    })
}

unsafe extern "C" fn close_queue<D: Driver>(queue: *mut accelerator::Queue) -> Status {
    status(|| {
        // SAFETY: the queue came from `open_queue`, and this is its last use.
        drop(unsafe { Box::from_raw(queue.cast::<Queue<D>>()) });
        Ok(())
    })
}

unsafe extern "C" fn copy<D: Driver>(
    queue: *mut accelerator::Queue,
    to: usize,
    from: usize,
    len: usize,
    ticket: &mut u64,
) -> Status {
    // SAFETY: the queue came from `open_queue`, and the caller vouches for the ranges.
    status(|| unsafe { (*queue.cast::<Queue<D>>()).copy(to, from, len) }.map(|it| *ticket = it))
}

unsafe extern "C" fn poll<D: Driver>(
    queue: *mut accelerator::Queue,
    awaited: u64,
    reached: &mut u64,
) -> Status {
    // SAFETY: the queue came from `open_queue`.
    let queue = unsafe { &mut *queue.cast::<Queue<D>>() };
    status(|| queue.poll(awaited).map(|it| *reached = it))
}

unsafe extern "C" fn stream<D: Driver>(
    queue: *mut accelerator::Queue,
    to: &mut *mut c_void,
) -> Status {
    // SAFETY: the queue came from `open_queue`.
    let queue = unsafe { &mut *queue.cast::<Queue<D>>() };
    status(|| queue.native().map(|it| *to = it))
}

extern "C" fn share<D: Driver>(address: usize, to: &mut Share) -> Status {
    status(|| D::state().share(address).map(|share| *to = share))
}

extern "C" fn attach<D: Driver>(share: &Share, len: usize, device: u32, at: &mut usize) -> Status {
    status(|| D::state().attach(share, len, device).map(|it| *at = it))
}

unsafe extern "C" fn detach<D: Driver>(at: usize) -> Status {
    // SAFETY: the core passes what `attach` gave, and no copy uses it any more.
    status(|| unsafe { D::state().detach(at) })
}

extern "C" fn trim<D: Driver>() -> Status {
    status(|| {
        if let Some(driver) = D::state().driver() {
            lock(&D::state().imports).keep_idle(driver, 0);
        }
        Ok(())
    })
}

extern "C" fn select<D: Driver>(device: u32) -> Status {
    status(|| {
        let (driver, device) = D::state().resolve(device)?;
        driver.select(device).map_err(Failure::report)
    })
}

unsafe extern "C" fn symbol<D: Driver>(name: *const c_char) -> *mut c_void {
    // SAFETY: the caller passes a C string.
    let name = unsafe { CStr::from_ptr(name) };
    let found = D::state().library().and_then(|it| it.symbol(name));
    found.map_or(null_mut(), NonNull::as_ptr)
}

extern "C" fn export<D: Driver>(address: usize, len: usize, pages: &mut DmaBuf) -> Status {
    status(|| D::state().export(address, len).map(|it| *pages = it))
}

extern "C" fn holds<D: Driver>(location: &Location) -> bool {
    D::state().holds(location)
}

extern "C" fn flush<D: Driver>(device: u32) -> Status {
    status(|| D::state().flush(device))
}
