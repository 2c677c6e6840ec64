//! Hardware modules: finding them, loading them, and saying why one is off.
//!
//! A context opens a module's file only if the host shows a sign of its hardware or `UCX_TLS`
//! names it. So an installed module costs a host without the hardware a few `stat` calls.

mod catalog;
mod gpu;
mod loading;
mod search;
mod services;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use ucx_module::Module;
use ucx_ucs::config::Config;

pub use self::catalog::{ALL, CUDA, IB, RDMACM, ROCM};
pub use self::gpu::{Allocation, Attached, Gpu, Queue, Ticket};
pub use ucx_module::accelerator::{CURRENT_DEVICE, Device, Kind, Location, Share};

/// Up to this length, the CPU copies the local bytes of an HCA's transfer.
pub const MAX_COPIED: usize = ucx_module::transport::MAX_MESSAGE;

/// A module that may be installed.
pub struct Known {
    /// Its name, as in `libuct_NAME.so.0`.
    pub name: &'static str,
    /// The transports that it brings, as in `UCX_TLS`.
    pub transports: &'static [&'static str],
    /// Files of which one exists where the hardware does. A directory, with its slash, has an entry.
    signs: &'static [&'static str],
    /// The start of the name of a library whose presence in the process is a sign too.
    driver: Option<&'static str>,
    /// What to do if the module is there but cannot start.
    remedy: &'static str,
    /// Whether a module has the table for this one's job.
    has_its_table: fn(&Module) -> bool,
    /// A module is tried once, and never unloaded.
    table: OnceLock<Result<(PathBuf, &'static Module), Off>>,
}

/// Why a module is off. It displays as the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}; {remedy}")]
pub struct Off {
    cause: String,
    remedy: String,
}

impl Off {
    /// What is missing or wrong.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// What to do about it.
    pub fn remedy(&self) -> &str {
        &self.remedy
    }
}

impl Known {
    /// The module's table, if a context with these settings should use it. Nothing is said if not.
    pub fn for_context(&self, config: &Config) -> Option<&'static Module> {
        let is_allowed = self.transports.iter().any(|name| config.tls.allows(name));
        is_allowed.then(|| self.if_present(config))?
    }

    /// The same, also if `UCX_TLS` leaves its transports out.
    pub(crate) fn if_present(&self, config: &Config) -> Option<&'static Module> {
        if !(self.is_named(config) || self.has_hardware()) {
            return None;
        }
        let off = |off: &Off| tracing::debug!("the {} module is off: {off}", self.name);
        self.load(config).inspect_err(off).ok()
    }

    /// Loads and starts the module, whatever the host and `UCX_TLS` look like.
    pub fn load(&self, config: &Config) -> Result<&'static Module, Off> {
        if !config.modules.allows(self.name) {
            return Err(Off {
                cause: format!("UCX_MODULES={} leaves it out", config.modules),
                remedy: format!("let that allow {}", self.name),
            });
        }
        let outcome = self.table.get_or_init(|| self.load_first(config));
        outcome.as_ref().map(|loaded| loaded.1).map_err(Off::clone)
    }

    /// Like [`load`](Self::load), but a GPU module must also find its driver and a device.
    pub fn check(&self, config: &Config) -> Result<(), Off> {
        match self.load(config)?.accelerator {
            Some(_) => self.gpu(config).map(drop),
            None => Ok(()),
        }
    }

    /// The module's GPUs, with their driver initialised.
    pub fn gpu(&self, config: &Config) -> Result<Gpu, Off> {
        let gpu = self.dormant_gpu(config)?;
        gpu.wake().map_err(|cause| self.cannot_start(cause))?;
        Ok(gpu)
    }

    /// The module's GPUs, with their driver left as it is.
    pub(crate) fn dormant_gpu(&self, config: &Config) -> Result<Gpu, Off> {
        let gpu = Gpu::of(self.name, self.load(config)?, config);
        gpu.ok_or_else(|| self.cannot_start("it has no GPUs".to_owned()))
    }

    /// The file from which the module was loaded.
    pub fn path(&self) -> Option<&Path> {
        Some(&self.table.get()?.as_ref().ok()?.0)
    }

    /// Whether its file is where it is looked for, when `UCX_MODULE_DIR` is `module_dir`.
    pub fn is_installed(&self, module_dir: &str) -> bool {
        let directories = search::directories(module_dir);
        directories
            .iter()
            .any(|it| it.join(self.file_name()).is_file())
    }

    fn file_name(&self) -> String {
        format!("libuct_{}.so.0", self.name)
    }

    /// Whether the host shows a sign of the hardware.
    pub fn has_hardware(&self) -> bool {
        let shows = |sign: &&str| match sign.ends_with('/') {
            true => std::fs::read_dir(sign).is_ok_and(|mut entries| entries.next().is_some()),
            false => Path::new(sign).exists(),
        };
        self.signs.iter().any(shows) || self.driver.is_some_and(ucx_module::is_loaded)
    }

    /// Whether `UCX_TLS` asks for one of its transports by name.
    pub fn is_named(&self, config: &Config) -> bool {
        self.transports.iter().any(|name| config.tls.names(name))
    }

    /// Takes the first file that works. Otherwise the first that exists says why not.
    fn load_first(&self, config: &Config) -> Result<(PathBuf, &'static Module), Off> {
        let file = self.file_name();
        let directories = search::directories(&config.module_dir);
        let mut first_failure = None;
        for path in directories.iter().map(|directory| directory.join(&file)) {
            if !path.is_file() {
                continue;
            }
            match loading::open(&path, self.has_its_table) {
                Ok(module) => {
                    services::start(module).map_err(|cause| self.cannot_start(cause))?;
                    tracing::debug!("loaded {}", path.display());
                    return Ok((path, module));
                }
                Err(refusal) => first_failure.get_or_insert(self.refused(&path, refusal)),
            };
        }
        Err(first_failure.unwrap_or_else(|| {
            let directories: Vec<_> = directories
                .iter()
                .map(|it| it.display().to_string())
                .collect();
            Off {
                cause: format!("{file} is not in {}", directories.join(", ")),
                remedy: format!(
                    "install ucx-rs-{}, or add its directory to UCX_MODULE_DIR",
                    self.name
                ),
            }
        }))
    }

    fn refused(&self, path: &Path, refusal: loading::Refusal) -> Off {
        let path = path.display();
        match refusal {
            loading::Refusal::Unloadable(why) => {
                self.cannot_start(format!("{path} does not load: {why}"))
            }
            loading::Refusal::Mismatched(why) => Off {
                cause: format!("{path} {why}"),
                remedy: format!("install ucx-rs-{} {}", self.name, env!("CARGO_PKG_VERSION")),
            },
        }
    }

    fn cannot_start(&self, cause: String) -> Off {
        let remedy = self.remedy.to_owned();
        Off { cause, remedy }
    }
}

impl fmt::Debug for Known {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// The GPU modules that a context with these settings uses. Their drivers are left as they are.
pub fn gpus(config: &Config) -> Vec<Gpu> {
    let active = |known: &Known| Gpu::of(known.name, known.for_context(config)?, config);
    [&CUDA, &ROCM].into_iter().filter_map(active).collect()
}

/// A number that the processes of one host have in common, whatever their namespaces, or 0.
pub fn host_id() -> u64 {
    crate::sys::host::locality().kernel
}

/// A sentence for each module that `UCX_TLS` asks for by name, and that is off.
pub(crate) fn complaints(config: &Config) -> Vec<String> {
    let complaint = |known: &&Known| {
        // Waking a driver fixes which GPUs the process sees, and the application may not have
        // chosen yet. So it is only woken to learn why there is no sign of one.
        let outcome = match known.has_hardware() {
            true => known.load(config).map(drop),
            false => known.check(config),
        };
        let off = outcome.err()?;
        Some(format!("the {} module is off: {off}", known.name))
    };
    let named = ALL.iter().filter(|known| known.is_named(config));
    named.filter_map(complaint).collect()
}
