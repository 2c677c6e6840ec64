//! The tree in the terms of FUSE.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use fuser::{
    Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, Generation, INodeNo, LockOwner,
    OpenFlags, ReplyAttr, ReplyData, ReplyDirectory, ReplyEntry, ReplyOpen, ReplyWrite, Request,
    SetAttr, WriteFlags,
};
use ucx_inspect::channel::File;

use crate::tree::Tree;

/// The kernel keeps nothing: processes and their objects come and go.
const TTL: Duration = Duration::ZERO;

#[derive(Default)]
struct State {
    tree: Tree,
    /// The path of each inode that the kernel knows, and how often it has looked that up.
    inodes: HashMap<INodeNo, (Vec<String>, u64)>,
}

#[derive(Default)]
pub struct Mount(Mutex<State>);

fn inode_of(path: &[String]) -> INodeNo {
    let mut hasher = DefaultHasher::new();
    path.hash(&mut hasher);
    if path.is_empty() {
        INodeNo::ROOT
    } else {
        INodeNo(hasher.finish() | 2)
    }
}

fn attributes(path: &[String], file: &File) -> FileAttr {
    let (kind, perm, size) = match file {
        File::Directory => (FileType::Directory, 0o500, 0),
        File::Text(text) => (FileType::RegularFile, 0o400, text.len()),
        File::Setting(text) => (FileType::RegularFile, 0o600, text.len()),
        File::Link(target) => (FileType::Symlink, 0o777, target.len()),
    };
    let now = SystemTime::now();
    FileAttr {
        ino: inode_of(path),
        size: size as u64,
        blocks: 0,
        atime: now,
        mtime: now,
        ctime: now,
        crtime: now,
        kind,
        perm,
        nlink: 1,
        uid: rustix::process::getuid().as_raw(),
        gid: rustix::process::getgid().as_raw(),
        rdev: 0,
        blksize: 4096,
        flags: 0,
    }
}

impl Mount {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    fn path_of(&self, inode: INodeNo) -> Option<Vec<String>> {
        let known = self.state().inodes.get(&inode).map(|it| it.0.clone());
        known.or((inode == INodeNo::ROOT).then(Vec::new))
    }

    fn find(&self, inode: INodeNo) -> Option<(Vec<String>, File)> {
        let path = self.path_of(inode)?;
        let file = self.state().tree.find(&path)?;
        Some((path, file))
    }
}

impl Filesystem for Mount {
    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let found = self.path_of(parent).and_then(|mut path| {
            path.push(name.to_str()?.to_owned());
            let mut state = self.state();
            let attributes = attributes(&path, &state.tree.find(&path)?);
            state.inodes.entry(attributes.ino).or_insert((path, 0)).1 += 1;
            Some(attributes)
        });
        match found {
            Some(attributes) => reply.entry(&TTL, &attributes, Generation(0)),
            None => reply.error(Errno::ENOENT),
        }
    }

    fn forget(&self, _: &Request, inode: INodeNo, lookups: u64) {
        let inodes = &mut self.state().inodes;
        if let Some((path, count)) = inodes.remove(&inode).filter(|it| it.1 > lookups) {
            inodes.insert(inode, (path, count - lookups));
        }
    }

    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        match self.find(inode) {
            Some((path, file)) => reply.attr(&TTL, &attributes(&path, &file)),
            None => reply.error(Errno::ENOENT),
        }
    }

    /// A shell truncates a file before it writes it.
    fn setattr(
        &self,
        request: &Request,
        inode: INodeNo,
        _: SetAttr,
        _: Option<FileHandle>,
        _: bool,
        reply: ReplyAttr,
    ) {
        match self.find(inode) {
            Some((_, File::Setting(_))) => self.getattr(request, inode, None, reply),
            _ => reply.error(Errno::EACCES),
        }
    }

    fn readlink(&self, _: &Request, inode: INodeNo, reply: ReplyData) {
        match self.find(inode) {
            Some((_, File::Link(target))) => reply.data(target.as_bytes()),
            _ => reply.error(Errno::ENOENT),
        }
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        reply.opened(FileHandle(0), FopenFlags::FOPEN_DIRECT_IO);
    }

    fn read(
        &self,
        _: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let Some((_, File::Text(text) | File::Setting(text))) = self.find(inode) else {
            return reply.error(Errno::ENOENT);
        };
        let rest = &text.as_bytes()[offset.min(text.len() as u64) as usize..];
        reply.data(&rest[..rest.len().min(size as usize)]);
    }

    fn write(
        &self,
        _: &Request,
        inode: INodeNo,
        _: FileHandle,
        _: u64,
        data: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let Some((path, File::Setting(_))) = self.find(inode) else {
            return reply.error(Errno::EACCES);
        };
        match std::str::from_utf8(data)
            .ok()
            .and_then(|text| self.state().tree.write(&path, text))
        {
            Some(()) => reply.written(data.len() as u32),
            None => reply.error(Errno::EINVAL),
        }
    }

    fn readdir(
        &self,
        _: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        let listed = self
            .path_of(inode)
            .and_then(|path| Some((self.state().tree.list(&path)?, path)));
        let Some((children, path)) = listed else {
            return reply.error(Errno::ENOENT);
        };
        for (next, (name, file)) in (1..).zip(children).skip(offset as usize) {
            let child = attributes(&[&path[..], std::slice::from_ref(&name)].concat(), &file);
            if reply.add(child.ino, next, child.kind, name) {
                break;
            }
        }
        reply.ok();
    }
}
