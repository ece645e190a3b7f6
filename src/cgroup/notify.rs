//! inotify on the directories of a cgroup tree, and on the links that name pods.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ffi::OsStr,
    mem::MaybeUninit,
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
};

use rustix::{
    fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags},
    io::Errno,
};

use super::walk::below;

const CHANGES: WatchFlags =
    WatchFlags::CREATE.union(WatchFlags::DELETE).union(WatchFlags::MOVE).union(WatchFlags::ONLYDIR);

pub struct Notifier {
    pub descriptor: OwnedFd,
    by_path: BTreeMap<PathBuf, i32>,
    pub by_watch: HashMap<i32, PathBuf>,
}

impl Notifier {
    pub fn new() -> Result<Self, Errno> {
        let descriptor = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Self { descriptor, by_path: BTreeMap::new(), by_watch: HashMap::new() })
    }

    /// Makes a change in `directory` wake the watcher, and nothing more.
    pub fn wake_on(&self, directory: &Path) -> bool {
        inotify::add_watch(&self.descriptor, directory, CHANGES).is_ok()
    }

    /// Ends the watches at and below `start`, but for those of the directories that are still `entered`.
    pub fn prune(&mut self, start: &Path, entered: &BTreeSet<PathBuf>) {
        let stale: Vec<_> =
            below(&self.by_path, start).filter(|path| !entered.contains(*path)).cloned().collect();
        stale.iter().for_each(|path| self.forget(path));
    }

    pub fn watch(&mut self, root: &Path, path: &Path) -> Result<(), Errno> {
        let watch = match inotify::add_watch(&self.descriptor, root.join(path), CHANGES) {
            // Gone again, or closed to us: there is nothing in it to find.
            Err(Errno::NOENT | Errno::ACCESS | Errno::NOTDIR) => return Ok(()),
            result => result?,
        };
        if self.by_path.get(path).is_some_and(|&old| old != watch) {
            self.forget(path);
        }
        self.by_path.insert(path.to_owned(), watch);
        self.by_watch.insert(watch, path.to_owned());
        Ok(())
    }

    /// cgroupfs does not end the watch of a removed directory by itself.
    fn forget(&mut self, path: &Path) {
        // A renamed directory keeps its watch, under the new path.
        if let Some(watch) =
            self.by_path.remove(path).filter(|watch| self.by_watch.get(watch).is_some_and(|p| p == path))
        {
            self.by_watch.remove(&watch);
            let _ = inotify::remove_watch(&self.descriptor, watch);
        }
    }

    /// The paths that changed, each with whether it was removed at some point; and whether anything else did.
    pub fn drain(&self) -> (BTreeMap<PathBuf, bool>, bool) {
        let mut elsewhere = false;
        let mut dirty = BTreeMap::<PathBuf, bool>::new();
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut reader = inotify::Reader::new(&self.descriptor, &mut buffer);
        while let Ok(event) = reader.next() {
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                dirty.entry(PathBuf::new()).or_default();
            }
            elsewhere |= !event.events().intersects(ReadFlags::ISDIR | ReadFlags::IGNORED);
            let Some((parent, name)) = self.by_watch.get(&event.wd()).zip(event.file_name()) else {
                continue;
            };
            if event.events().contains(ReadFlags::ISDIR) {
                let path = parent.join(OsStr::from_bytes(name.to_bytes()));
                *dirty.entry(path).or_default() |= event.events().contains(ReadFlags::DELETE);
            }
        }
        (dirty, elsewhere)
    }
}
