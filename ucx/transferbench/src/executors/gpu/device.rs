//! One GPU, and a stream of it that times its work.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::{CStr, c_int, c_uint};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow};
use ucx_uct::module::Queue;

use super::compiler::Compiler;
use super::driver::{Copies, Driver, Handle, Vendor};
use crate::executors::Iteration;
use crate::job::KernelShape;

const CUDA_UNITS: c_int = 16;
const CUDA_CAPABILITY: [c_int; 2] = [75, 76];
const CUDA_MOST_SHARED_BYTES: c_int = 97;
const CUDA_FUNCTION_SHARED_BYTES: c_int = 8;
const HIP_UNITS: c_int = 63;

pub struct Device {
    pub driver: Arc<Driver>,
    pub number: u32,
    pub units: usize,
    /// NVIDIA's compute capability, such as 90.
    pub capability: Option<usize>,
    pub most_shared_bytes: usize,
    compiler: Arc<Result<Compiler>>,
    /// The kernels in each shape. They stay loaded.
    modules: Mutex<BTreeMap<KernelShape, Handle>>,
    /// For filling and checking memory.
    queue: Mutex<Option<Queue>>,
}

impl Device {
    /// It makes no context yet.
    pub fn new(
        driver: &Arc<Driver>,
        compiler: &Arc<Result<Compiler>>,
        number: u32,
    ) -> Result<Self> {
        let ask = |name| driver.attribute(number, name);
        let (units, capability, most_shared_bytes) = match driver.is_cuda() {
            true => (
                ask(CUDA_UNITS)?,
                Some(10 * ask(CUDA_CAPABILITY[0])? + ask(CUDA_CAPABILITY[1])?),
                ask(CUDA_MOST_SHARED_BYTES)?,
            ),
            false => (ask(HIP_UNITS)?, None, 0),
        };
        let (driver, compiler) = (driver.clone(), compiler.clone());
        Ok(Self {
            driver,
            number,
            units,
            capability,
            most_shared_bytes,
            compiler,
            modules: Mutex::default(),
            queue: Mutex::default(),
        })
    }

    pub fn select(&self) -> Result<()> {
        self.driver.select(self.number)
    }

    pub fn compiler(&self) -> Result<&Compiler> {
        (*self.compiler)
            .as_ref()
            .map_err(|error| anyhow!("{error:#}"))
    }

    fn new_queue(&self) -> Result<Queue> {
        self.driver
            .module
            .queue(self.number)
            .context("cannot make a stream")
    }

    /// Copies, and waits for that.
    ///
    /// # Safety
    /// Both ranges must be valid, and nothing else may use them.
    pub unsafe fn copy(&self, to: usize, from: usize, len: usize) -> Result<()> {
        let mut slot = self.queue.lock().unwrap();
        let queue = slot.take().map_or_else(|| self.new_queue(), Ok)?;
        let queue = slot.insert(queue);
        // SAFETY: the caller's promise holds until the wait is over.
        let started = unsafe { queue.copy(to, from, len) };
        started
            .and_then(|_| queue.wait())
            .context("cannot copy to or from a GPU")
    }

    /// A kernel that may use `shared_bytes`. It is compiled the first time.
    pub fn kernel(&self, name: &CStr, shape: KernelShape, shared_bytes: usize) -> Result<Kernel> {
        self.select()?;
        let (driver, mut function) = (&self.driver, 0);
        let module = match self.modules.lock().unwrap().entry(shape) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                // HIP may load lazily, so the image stays as long as the module.
                let (image, mut module) =
                    (self.compiler()?.compile(shape, self.capability)?.leak(), 0);
                // SAFETY: the image is what the vendor's compiler made.
                driver.check("load the kernels", unsafe {
                    (driver.calls.load)(&mut module, image.as_ptr())
                })?;
                *new.insert(module)
            }
        };
        // SAFETY: the module is loaded, and the name is a C string.
        unsafe {
            driver.check(
                "find a kernel",
                (driver.calls.function)(&mut function, module, name.as_ptr()),
            )?;
            if let (Vendor::Nvidia(cuda), 1..) = (&driver.vendor, shared_bytes) {
                driver.check(
                    "give a kernel shared memory",
                    (cuda.set_attribute)(
                        function,
                        CUDA_FUNCTION_SHARED_BYTES,
                        shared_bytes as c_int,
                    ),
                )?;
            }
        }
        Ok(Kernel {
            function,
            threads: shape.threads,
            shared_bytes,
        })
    }
}

#[derive(Clone, Copy)]
pub struct Kernel {
    function: Handle,
    threads: usize,
    shared_bytes: usize,
}

/// `Launch` in `kernels.cu`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Launch {
    pub parts: usize,
    pub results: usize,
    pub repeats: usize,
    pub staging_bytes: usize,
    pub tile_values: usize,
}

/// Dropping it waits for its work.
pub struct Stream {
    pub device: Arc<Device>,
    /// It owns `native`.
    _queue: Queue,
    native: Handle,
    events: Vec<Handle>,
}

impl Stream {
    /// It leaves the device current.
    pub fn new(device: &Arc<Device>, times_by_events: bool) -> Result<Self> {
        device.select()?;
        let (driver, mut queue) = (&device.driver, device.new_queue()?);
        let mut stream = Self {
            device: device.clone(),
            native: queue.native()? as Handle,
            _queue: queue,
            events: Vec::new(),
        };
        while times_by_events && stream.events.len() < 2 {
            let mut event = 0;
            // SAFETY: the call writes one handle.
            driver.check("make an event", unsafe {
                (driver.calls.new_event)(&mut event, 0)
            })?;
            stream.events.push(event);
        }
        Ok(stream)
    }

    /// Waits for what `enqueue` starts, and gives its start and its end on the iteration's clock.
    pub fn time(
        &mut self,
        iteration: &Iteration,
        enqueue: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<(f64, f64)> {
        self.device.select()?;
        let start = iteration.now();
        self.record(0)?;
        enqueue(self)?;
        self.record(1)?;
        self.wait()?;
        let (driver, mut milliseconds) = (&self.device.driver, 0.0);
        let [first, last] = self.events[..] else {
            return Ok((start, iteration.now()));
        };
        // SAFETY: both events exist.
        driver.check("read the events", unsafe {
            (driver.calls.elapsed)(&mut milliseconds, first, last)
        })?;
        Ok((start, start + f64::from(milliseconds) / 1e3))
    }

    fn record(&self, nth: usize) -> Result<()> {
        let (driver, Some(&event)) = (&self.device.driver, self.events.get(nth)) else {
            return Ok(());
        };
        // SAFETY: the event and the stream exist.
        driver.check("record an event", unsafe {
            (driver.calls.record)(event, self.native)
        })
    }

    pub fn wait(&mut self) -> Result<()> {
        let driver = &self.device.driver;
        // SAFETY: the stream exists.
        driver.check("finish a GPU's work", unsafe {
            (driver.calls.synchronize)(self.native)
        })
    }

    /// # Safety
    /// The memory must outlive the stream.
    pub unsafe fn copy(&mut self, copies: &Copies, as_batch: bool) -> Result<()> {
        // SAFETY: the stream exists, and the memory outlives it.
        unsafe {
            match as_batch {
                true => self.device.driver.copy_batch(copies, self.native),
                false => self.device.driver.copy_each(copies, self.native),
            }
        }
    }

    /// # Safety
    /// `launch` must suit the kernel and the blocks, and what it leads to must outlive the stream.
    pub unsafe fn launch(&self, kernel: Kernel, blocks: usize, launch: &Launch) -> Result<()> {
        let [blocks, threads, shared_bytes] =
            [blocks, kernel.threads, kernel.shared_bytes].map(|count| count as c_uint);
        let (driver, arguments) = (&self.device.driver, [std::ptr::from_ref(launch).cast()]);
        // SAFETY: the argument suits the kernel, and what it points to outlives the stream. The
        // driver copies the argument.
        let code = unsafe {
            (driver.calls.launch)(
                kernel.function,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                shared_bytes,
                self.native,
                arguments.as_ptr(),
                0,
            )
        };
        driver.check("launch a kernel", code)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.device.select().is_ok() {
            for &event in &self.events {
                // SAFETY: this is the event's last use.
                unsafe { (self.device.driver.calls.destroy_event)(event) };
            }
        }
    }
}
