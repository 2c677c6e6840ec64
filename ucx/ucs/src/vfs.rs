//! The files that a program adds with `ucs_vfs_obj_*`, for `ucx_vfs` to show.
//!
//! A directory stands for an *object*, which is any address that its owner chooses. Paths have no
//! leading slash.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::config::LogLevel;
use crate::identity::PerProcess;
use crate::{Error, Result, log};

/// Makes a file's text.
pub type Read = Box<dyn Fn() -> String + Send + Sync>;
/// Takes a file's new text.
pub type Write = Box<dyn Fn(&str) -> Result + Send + Sync>;
/// Brings an object's files up to date. It may add and remove nodes.
pub type Refresh = Box<dyn FnOnce() + Send>;

/// What a path leads to.
#[derive(Clone)]
pub enum Node {
    /// A directory that exists for as long as it has something in it.
    Parent,
    /// The directory of an object.
    Object(usize),
    /// A file.
    File(Arc<(Read, Option<Write>)>),
    /// A symbolic link to the directory with this path.
    Link(String),
}

struct Tree {
    nodes: BTreeMap<String, Node>,
    objects: BTreeMap<usize, String>,
    stale: BTreeMap<usize, Refresh>,
    /// The paths of the links to each directory.
    links: BTreeMap<String, Vec<String>>,
}

impl Default for Tree {
    fn default() -> Self {
        let read: Read = Box::new(|| format!("{}\n", log::level().name()));
        let write: Write = Box::new(set_log_level);
        let nodes = [
            ("ucs", Node::Parent),
            ("ucs/global_opts", Node::Parent),
            (
                "ucs/global_opts/log_level",
                Node::File(Arc::new((read, Some(write)))),
            ),
        ];
        let (objects, stale, links) = Default::default();
        Self {
            nodes: nodes.map(|(path, node)| (path.to_owned(), node)).into(),
            objects,
            stale,
            links,
        }
    }
}

#[derive(Default)]
struct State {
    tree: Mutex<Tree>,
    /// It is held during a callback, so that no object is removed under one.
    callbacks: Mutex<()>,
}

static STATE: PerProcess<State> = PerProcess::new();

std::thread_local!(static IS_IN_CALLBACK: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });

fn tree() -> MutexGuard<'static, Tree> {
    STATE.get().tree.lock().unwrap()
}

fn excluding_callbacks<T>(work: impl FnOnce() -> T) -> T {
    let is_nested = IS_IN_CALLBACK.replace(true);
    let _guard = (!is_nested).then(|| STATE.get().callbacks.lock());
    let result = work();
    IS_IN_CALLBACK.set(is_nested);
    result
}

fn parents(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(at, _)| &path[..at])
}

impl Tree {
    fn below<'t>(&'t self, path: &str) -> impl Iterator<Item = (&'t String, &'t Node)> + use<'t> {
        let prefix = if path.is_empty() {
            String::new()
        } else {
            format!("{path}/")
        };
        let later = self.nodes.range(prefix.clone()..);
        later.take_while(move |(path, _)| path.starts_with(&prefix))
    }

    /// `owner` is an object, or 0 for the root.
    fn add(&mut self, owner: usize, relative: &str, node: Node) -> Result<String> {
        let base = match owner {
            0 => "",
            _ => self.objects.get(&owner).ok_or(Error::InvalidParam)?,
        };
        let names = base.split('/').chain(relative.split('/'));
        let names = Vec::from_iter(names.filter(|name| !name.is_empty()));
        let path = names.join("/");
        if path.is_empty() || self.nodes.contains_key(&path) {
            return Err(Error::AlreadyExists);
        }
        let is_leaf = |path| matches!(self.nodes.get(path), Some(Node::File(_) | Node::Link(_)));
        if names.iter().any(|&name| name == "." || name == "..") || parents(&path).any(is_leaf) {
            return Err(Error::InvalidParam);
        }
        for parent in parents(&path) {
            self.nodes.entry(parent.to_owned()).or_insert(Node::Parent);
        }
        self.nodes.insert(path.clone(), node);
        Ok(path)
    }

    fn remove(&mut self, path: &str) {
        let mut doomed = Vec::from_iter(self.below(path).map(|(path, _)| path.clone()));
        doomed.push(path.to_owned());
        while let Some(path) = doomed.pop() {
            match self.nodes.remove(&path) {
                Some(Node::Object(object)) => {
                    self.objects.remove(&object);
                    self.stale.remove(&object);
                    doomed.extend(self.links.remove(&path).unwrap_or_default());
                }
                Some(Node::Link(target)) => {
                    (self.links.get_mut(&target).into_iter())
                        .for_each(|it| it.retain(|it| *it != path));
                }
                _ => {}
            }
            for parent in parents(&path) {
                let is_parent = matches!(self.nodes.get(parent), Some(Node::Parent));
                if is_parent && self.below(parent).next().is_none() {
                    self.nodes.remove(parent);
                }
            }
        }
    }
}

/// Writes the file of the log level. It reads no other setting, so any thread may.
pub fn set_log_level(text: &str) -> Result {
    LogLevel::named(text)
        .map(log::set_level)
        .ok_or(Error::InvalidParam)
}

/// Adds the directory of `object` inside that of `owner`, or with 0, at the root.
pub fn add_directory(owner: usize, object: usize, path: &str) -> Result {
    let mut tree = tree();
    if object == 0 || tree.objects.contains_key(&object) {
        return Err(Error::InvalidParam);
    }
    let path = tree.add(owner, path, Node::Object(object))?;
    tree.objects.insert(object, path);
    Ok(())
}

/// Adds a file likewise.
pub fn add_file(owner: usize, path: &str, read: Read, write: Option<Write>) -> Result {
    let file = Node::File(Arc::new((read, write)));
    tree().add(owner, path, file).map(drop)
}

/// Adds a link to the directory of `target`. It goes when that does.
pub fn add_link(owner: usize, target: usize, path: &str) -> Result {
    let mut tree = tree();
    let target = tree
        .objects
        .get(&target)
        .ok_or(Error::InvalidParam)?
        .clone();
    let path = tree.add(owner, path, Node::Link(target.clone()))?;
    tree.links.entry(target).or_default().push(path);
    Ok(())
}

/// Removes the directory of an object, with all in it. None of its callbacks runs afterwards.
pub fn remove(object: usize) {
    excluding_callbacks(|| {
        let mut tree = tree();
        if let Some(path) = tree.objects.get(&object).cloned() {
            tree.remove(&path);
        }
    });
}

/// Has `refresh` run before the next look.
pub fn mark_stale(object: usize, refresh: Refresh) {
    let mut tree = tree();
    if tree.objects.contains_key(&object) {
        tree.stale.insert(object, refresh);
    }
}

fn refreshed() -> MutexGuard<'static, Tree> {
    excluding_callbacks(|| {
        let objects = Vec::from_iter(tree().stale.keys().copied());
        for object in objects {
            let refresh = tree().stale.remove(&object);
            refresh.into_iter().for_each(|refresh| refresh());
        }
    });
    tree()
}

/// The node at `path`, which may have slashes at its ends.
pub fn find(path: &str) -> Result<Node> {
    match path.trim_matches('/') {
        "" => Ok(Node::Parent),
        path => refreshed().nodes.get(path).cloned().ok_or(Error::NoElem),
    }
}

/// The path of everything below a directory.
pub fn paths_below(path: &str) -> Vec<String> {
    let tree = refreshed();
    let below = tree.below(path.trim_matches('/'));
    below.map(|(path, _)| path.clone()).collect()
}

/// The text of a file.
pub fn read(path: &str) -> Result<String> {
    excluding_callbacks(|| match find(path)? {
        Node::File(file) => Ok(file.0()),
        _ => Err(Error::NoElem),
    })
}

/// Gives a file that takes it this text.
pub fn write(path: &str, text: &str) -> Result {
    excluding_callbacks(|| match find(path)? {
        Node::File(file) => file.1.as_ref().ok_or(Error::NoElem)?(text),
        _ => Err(Error::NoElem),
    })
}

/// What the link at `path` says, to lead to `target` wherever the tree is mounted.
pub fn relative_target(path: &str, target: &str) -> String {
    "../".repeat(parents(path.trim_matches('/')).count()) + target
}
