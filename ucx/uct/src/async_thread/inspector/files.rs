//! Requests for a program's own virtual files.
//!
//! Their callbacks may be slow, or wait for the program's locks. So they run on a thread of their
//! own, for which nothing waits.

use std::io;
use std::sync::mpsc::{Receiver, channel};

use ucx_inspect::channel::{File, Reply};
use ucx_ucs::vfs::{self, Node};

/// Writes a path's text, or with `None` reads all the files. The result gets the reply.
pub(super) fn start(write: Option<(String, String)>) -> io::Result<Receiver<Reply>> {
    let (sender, receiver) = channel();
    let serve = move || match write.map(|(path, text)| vfs::write(&path, &text)) {
        None => Reply::Files(files()),
        Some(Ok(())) => Reply::Written,
        Some(Err(error)) => Reply::Failed(error.to_string()),
    };
    let thread = std::thread::Builder::new().name("ucx-vfs".into());
    thread.spawn(move || sender.send(serve()).is_ok())?;
    Ok(receiver)
}

fn files() -> Vec<(String, File)> {
    let describe = |path: String| {
        let file = match vfs::find(&path).ok()? {
            Node::Parent | Node::Object(_) => File::Directory,
            Node::Link(target) => File::Link(vfs::relative_target(&path, &target)),
            Node::File(file) if file.1.is_some() => File::Setting(vfs::read(&path).ok()?),
            Node::File(_) => File::Text(vfs::read(&path).ok()?),
        };
        Some((path, file))
    };
    vfs::paths_below("")
        .into_iter()
        .filter_map(describe)
        .collect()
}
