//! How another process of the same user asks for a report.
//!
//! A process holds a pipe and a `memfd`, which others open through `/proc/PID/fd`. So the kernel
//! decides who may, nothing is left behind, and network namespaces are no obstacle. A reader writes
//! one line to the pipe, and polls the file for the reply. The process never waits for it.

use serde::{Deserialize, Serialize};

use crate::Report;

/// The `memfd` is called this, followed by the number of the pipe's descriptor. A change to the
/// protocol takes another name.
pub const FILE_NAME: &str = "ucx-rs-inspect-1:";

/// The file starts with the id of the request, and the length of the JSON that follows. Both are
/// little-endian words, and are written last.
pub const HEADER_LEN: usize = 16;

/// A pipe takes this much in one piece.
pub const MAX_REQUEST_LEN: usize = 4096;

/// The file of the log level, among those of [`Request::Files`].
pub const LOG_LEVEL_PATH: &str = "ucs/global_opts/log_level";

/// What a reader wants. It is sent as JSON, in a pair with an id that is not zero.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// A [`Reply::Report`].
    Report,
    /// [`Reply::Files`].
    Files,
    /// Gives one of those files this text.
    Write {
        /// Its path.
        path: String,
        /// The text.
        text: String,
    },
}

/// What it gets.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// The library's objects.
    Report(Report),
    /// What has been added with `ucs_vfs_obj_*`, by path.
    Files(Vec<(String, File)>),
    /// The write has been done.
    Written,
    /// Why not.
    Failed(String),
}

/// A node of the virtual file system.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum File {
    /// A directory.
    Directory,
    /// A file that can only be read.
    Text(String),
    /// One that can be written too.
    Setting(String),
    /// A symbolic link with this target.
    Link(String),
}
