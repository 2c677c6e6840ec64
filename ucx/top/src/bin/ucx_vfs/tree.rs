//! The files of each process, which are kept for a moment so that a listing is one request.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use ucx_inspect::channel::{File, Reply, Request};
use ucx_inspect::tree;
use ucx_top::probe::{self, Channel, Probe};
use ucx_top::text::plain;

const LIFETIME: Duration = Duration::from_secs(1);

/// By the names on their paths.
type Files = BTreeMap<Vec<String>, File>;

/// The first name of a path is a process id.
#[derive(Default)]
pub struct Tree(HashMap<u32, (Instant, Files)>);

fn file_name(text: &str) -> String {
    match text {
        "" | "." | ".." => format!("_{text}"),
        _ => plain(text).replace('/', "_").chars().take(63).collect(),
    }
}

fn files_of(pid: u32) -> Option<Files> {
    let (process, mut files) = (Probe::new(vec![pid]).look().pop()?, Files::new());
    tree::walk(&process, &mut |path, text| {
        let file = text.map_or(File::Directory, |text| File::Text(format!("{text}\n")));
        let names = path.iter().enumerate();
        files.insert(
            names
                .map(|(at, name)| {
                    file_name(if at == 0 && name == "report" {
                        "ucp"
                    } else {
                        name
                    })
                })
                .collect(),
            file,
        );
    });
    let more = Channel::of(pid).filter(|_| process.trouble.is_none());
    if let Some(Ok(Reply::Files(more))) = more.map(|it| it.ask(&Request::Files)) {
        // A link must not lead root's reader out of the tree, nor to another process.
        let stays_inside = |path: &str, target: &str| {
            let rest = target.strip_prefix(&"../".repeat(path.matches('/').count()));
            rest.is_some_and(|rest| rest.split('/').all(|name| file_name(name) == name))
        };
        for (path, file) in more {
            if !matches!(&file, File::Link(target) if !stays_inside(&path, target)) {
                files
                    .entry(path.split('/').map(file_name).collect())
                    .or_insert(file);
            }
        }
    }
    Some(files)
}

impl Tree {
    fn files(&mut self, pid: &str) -> Option<&Files> {
        let pid = pid.parse().ok()?;
        self.0.retain(|_, (time, _)| time.elapsed() < LIFETIME);
        let known = match self.0.entry(pid) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(room) => {
                let files = files_of(pid)?;
                room.insert((Instant::now(), files))
            }
        };
        Some(&known.1)
    }

    pub fn find(&mut self, path: &[String]) -> Option<File> {
        match path {
            [] => Some(File::Directory),
            [pid] => Channel::of(pid.parse().ok()?).map(|_| File::Directory),
            [pid, rest @ ..] => self.files(pid)?.get(rest).cloned(),
        }
    }

    pub fn list(&mut self, path: &[String]) -> Option<Vec<(String, File)>> {
        let Some((pid, path)) = path.split_first() else {
            let processes = probe::channels().into_iter();
            return Some(
                processes
                    .map(|it| (it.pid().to_string(), File::Directory))
                    .collect(),
            );
        };
        let below = self
            .files(pid)?
            .range(path.to_vec()..)
            .take_while(|it| it.0.starts_with(path));
        let children = below.filter(|it| it.0.len() == path.len() + 1);
        Some(
            children
                .map(|(names, file)| (names[path.len()].clone(), file.clone()))
                .collect(),
        )
    }

    /// `None` if the process is gone, or has refused.
    pub fn write(&mut self, path: &[String], text: &str) -> Option<()> {
        let (pid, path) = path.split_first()?;
        let pid = pid.parse().ok()?;
        self.0.remove(&pid);
        Channel::of(pid)?.write(&path.join("/"), text).ok()
    }
}
