//! Reads a part of the cgroup tree, going only where a wanted cgroup could be.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::{DirEntryExt, MetadataExt},
    path::{Path, PathBuf},
};

use super::select::Selector;

/// The inode of each wanted cgroup, by its path below the root.
pub type Found = BTreeMap<PathBuf, u64>;

/// Walks `start` and what is below it. `entering` is called before a directory is listed.
pub fn walk(root: &Path, start: &Path, selector: &Selector, mut entering: impl FnMut(&Path)) -> Found {
    let mut found = Found::new();
    let first = fs::metadata(root.join(start)).ok().filter(fs::Metadata::is_dir);
    let mut pending: Vec<_> = first.map(|metadata| (start.to_owned(), metadata.ino())).into_iter().collect();
    while let Some((path, inode)) = pending.pop() {
        if selector.looks_below(&path) {
            entering(&path);
            let entries = fs::read_dir(root.join(&path)).into_iter().flatten().flatten();
            let directories = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            pending.extend(directories.map(|entry| (path.join(entry.file_name()), entry.ino())));
        }
        if selector.wants(&path) {
            found.insert(path, inode);
        }
    }
    found
}
