//! Reads a part of the cgroup tree, going only where a wanted cgroup could be.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::{DirEntryExt, MetadataExt},
    path::{Path, PathBuf},
};

use super::select::{Selector, Wish};
use crate::config::pattern::Pattern;

/// Each wanted cgroup, by its path below the root.
pub type Found = BTreeMap<PathBuf, Wish>;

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
        if let Some(wish) = selector.wish(&path, inode) {
            found.insert(path, wish);
        }
    }
    found
}

/// The keys at and below `start`.
pub fn below<'a, T>(map: &'a BTreeMap<PathBuf, T>, start: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
    map.range(start.to_owned()..).map(|(path, _)| path).take_while(move |path| path.starts_with(start))
}

/// Every cgroup, by its path below the root.
pub fn everything(root: &Path) -> Vec<PathBuf> {
    let include = [Pattern::exactly(Path::new(""))].into_iter().chain(Pattern::parse("**")).collect();
    walk(root, Path::new(""), &Selector { include, ..Selector::default() }, |_| {}).into_keys().collect()
}
