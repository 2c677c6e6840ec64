//! An instance of the library.

use std::sync::Arc;

use ucx_abi as abi;
use ucx_ucp::{self as ucp, ContextParams, Features, Resource};
use ucx_ucs::config::Config;

use crate::{Multi, Result, Single, Worker};

/// The settings, devices and mapped memory that workers share. Any thread may use it, and a clone
/// is the same context.
#[derive(Clone, Debug)]
pub struct Context(pub(crate) Arc<ucp::Context>);

impl Context {
    /// A context with the settings of the environment and of `ucx.conf`.
    pub fn new() -> Result<Self> {
        Self::builder().build()
    }

    /// Starts describing a context.
    pub fn builder() -> ContextBuilder {
        ContextBuilder::default()
    }

    /// Opens a worker for this thread alone.
    pub fn worker(&self) -> Result<Worker<Single>> {
        Worker::new(self)
    }

    /// Opens a worker that threads can share.
    pub fn shared_worker(&self) -> Result<Worker<Multi>> {
        Worker::new(self)
    }

    /// Each transport on each device in use.
    pub fn resources(&self) -> Vec<Resource> {
        self.0.resources()
    }
}

/// What an application chooses for a [`Context`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ContextBuilder {
    prefix: Option<String>,
    settings: Vec<(String, String)>,
    wakeup: bool,
}

impl ContextBuilder {
    /// Overrides a setting, which is named without `UCX_`.
    pub fn set(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.push((name.into(), value.into()));
        self
    }

    /// Lets `PREFIX_UCX_NAME` in the environment override `UCX_NAME`.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.prefix = Some(prefix.into());
        self
    }

    /// Lets workers sleep while they wait, where they would otherwise spin. That costs their
    /// peers a little on each message.
    pub fn wakeup(mut self, wakeup: bool) -> Self {
        self.wakeup = wakeup;
        self
    }

    /// Reads the settings and finds the devices.
    pub fn build(self) -> Result<Context> {
        ucx_ucs::log::init();
        let mut config = Config::read(self.prefix.as_deref(), None)?;
        for (name, value) in &self.settings {
            config.modify(name, value)?;
        }
        let mut features = abi::UCP_FEATURE_TAG
            | abi::UCP_FEATURE_AM
            | abi::UCP_FEATURE_STREAM
            | abi::UCP_FEATURE_EXPORTED_MEMH
            | abi::UCP_FEATURE_RMA
            | abi::UCP_FEATURE_AMO32
            | abi::UCP_FEATURE_AMO64;
        if self.wakeup {
            features |= abi::UCP_FEATURE_WAKEUP;
        }
        let params = ContextParams {
            features: Features(features),
            is_shared: true,
            locks_regions: true,
            ..ContextParams::default()
        };
        Ok(Context(Arc::new(ucp::Context::new(params, config)?)))
    }
}
