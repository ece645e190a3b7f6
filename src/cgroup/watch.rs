//! Keeps the set of wanted cgroups current: by inotify, or by polling where that is refused.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ffi::OsStr,
    io,
    mem::MaybeUninit,
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStrExt, net::UnixStream},
    },
    path::{Path, PathBuf},
    sync::mpsc,
    thread,
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags},
    io::Errno,
};

use super::{
    select::Selector,
    walk::{Found, walk},
};

const POLLING: Timespec = Timespec { tv_sec: 0, tv_nsec: 500_000_000 };
/// Even with inotify, in case a change reached the tree by a way that sends no event.
const RESCAN: Timespec = Timespec { tv_sec: 300, tv_nsec: 0 };
/// Lets a burst of changes share one wake-up.
const SETTLING: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, PartialEq)]
pub enum Change {
    /// A new cgroup, which may have taken the path of an old one.
    Appeared(PathBuf, u64),
    Gone(PathBuf),
}

struct Notifier {
    descriptor: OwnedFd,
    by_path: BTreeMap<PathBuf, i32>,
    by_watch: HashMap<i32, PathBuf>,
}

pub struct Watcher {
    root: PathBuf,
    selector: Selector,
    known: Found,
    notifier: Option<Notifier>,
}

/// A watcher on its own thread, which ends when this is dropped.
pub struct Watch {
    pub changes: mpsc::Receiver<Vec<Change>>,
    _alive: UnixStream,
}

fn below<'a, T>(map: &'a BTreeMap<PathBuf, T>, start: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
    map.range(start.to_owned()..).map(|(path, _)| path).take_while(move |path| path.starts_with(start))
}

fn warn_of_polling(errno: Errno) {
    tracing::warn!(
        "inotify refused ({errno}), so cgroups are polled twice a second; raise fs.inotify.max_user_watches or \
         max_user_instances to save that work"
    );
}

impl Notifier {
    fn watch(&mut self, root: &Path, path: &Path) -> Result<(), Errno> {
        let flags = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::ONLYDIR;
        let watch = match inotify::add_watch(&self.descriptor, root.join(path), flags) {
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

    /// The paths that changed, each with whether it was removed at some point.
    fn drain(&self) -> BTreeMap<PathBuf, bool> {
        let mut dirty = BTreeMap::<PathBuf, bool>::new();
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut reader = inotify::Reader::new(&self.descriptor, &mut buffer);
        while let Ok(event) = reader.next() {
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                dirty.entry(PathBuf::new()).or_default();
            }
            let Some((parent, name)) = self.by_watch.get(&event.wd()).zip(event.file_name()) else {
                continue;
            };
            if event.events().contains(ReadFlags::ISDIR) {
                let path = parent.join(OsStr::from_bytes(name.to_bytes()));
                *dirty.entry(path).or_default() |= event.events().contains(ReadFlags::DELETE);
            }
        }
        dirty
    }
}

impl Watcher {
    pub fn new(root: PathBuf, selector: Selector) -> Self {
        let descriptor =
            inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).inspect_err(|&e| warn_of_polling(e));
        let notifier = descriptor.ok().map(|descriptor| Notifier {
            descriptor,
            by_path: BTreeMap::new(),
            by_watch: HashMap::new(),
        });
        Self { root, selector, known: Found::new(), notifier }
    }

    /// Walks `start` again. If it was `removed`, whatever is there now is new, even with an old inode number.
    fn refresh(&mut self, start: &Path, removed: bool) -> Vec<Change> {
        let mut entered = BTreeSet::new();
        let found = walk(&self.root, start, &self.selector, |path| {
            entered.insert(path.to_owned());
            if let Some(Err(errno)) = self.notifier.as_mut().map(|notifier| notifier.watch(&self.root, path))
            {
                warn_of_polling(errno);
                self.notifier = None;
            }
        });
        if let Some(notifier) = &mut self.notifier {
            let stale: Vec<_> =
                below(&notifier.by_path, start).filter(|path| !entered.contains(*path)).cloned().collect();
            stale.iter().for_each(|path| notifier.forget(path));
        }
        let gone: Vec<_> =
            below(&self.known, start).filter(|path| !found.contains_key(*path)).cloned().collect();
        let mut changes: Vec<_> =
            gone.into_iter().inspect(|path| _ = self.known.remove(path)).map(Change::Gone).collect();
        for (path, inode) in found {
            if self.known.insert(path.clone(), inode) != Some(inode) || removed {
                changes.push(Change::Appeared(path, inode));
            }
        }
        changes
    }

    /// Every wanted cgroup. Changes count from here.
    pub fn look(&mut self) -> Found {
        self.rescan();
        self.known.clone()
    }

    fn rescan(&mut self) -> Vec<Change> {
        self.refresh(Path::new(""), false)
    }

    /// Waits for the next changes; `None` once `stop` is closed.
    fn wait(&mut self, stop: &UnixStream) -> Option<Vec<Change>> {
        let mut waiting = vec![PollFd::new(stop, PollFlags::IN)];
        waiting
            .extend(self.notifier.as_ref().map(|notifier| PollFd::new(&notifier.descriptor, PollFlags::IN)));
        let timeout = if waiting.len() > 1 { RESCAN } else { POLLING };
        let timed_out = poll(&mut waiting, Some(&timeout)) == Ok(0);
        if !waiting[0].revents().is_empty() {
            return None;
        }
        if timed_out {
            return Some(self.rescan());
        }
        thread::sleep(SETTLING);
        let dirty = self.notifier.as_ref().map(Notifier::drain).unwrap_or_default();
        Some(dirty.into_iter().flat_map(|(path, removed)| self.refresh(&path, removed)).collect())
    }

    /// Calls `wake` whenever there are changes to receive.
    pub fn spawn(mut self, wake: impl Fn() + Send + 'static) -> io::Result<Watch> {
        let (alive, stop) = UnixStream::pair()?;
        let (sender, changes) = mpsc::channel();
        thread::Builder::new().name("cgroups".into()).spawn(move || {
            while let Some(changes) = self.wait(&stop) {
                if !changes.is_empty() && sender.send(changes).is_ok() {
                    wake();
                }
            }
        })?;
        Ok(Watch { changes, _alive: alive })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::{config::pattern::Pattern, testing::Tree};

    fn watcher(tree: &Tree, glob: &str) -> Watcher {
        Watcher::new(
            tree.path(""),
            Selector { include: vec![Pattern::parse(glob).unwrap()], ..Selector::default() },
        )
    }

    fn next(watch: &Watch) -> Vec<Change> {
        watch.changes.recv_timeout(Duration::from_secs(20)).unwrap()
    }

    #[test]
    fn notices_cgroups_under_new_parents_and_releases_watches() {
        let tree = Tree::new();
        let mut watcher = watcher(&tree, "*/*.scope");
        let (_alive, stop) = UnixStream::pair().unwrap();
        assert_eq!(watcher.rescan(), []);
        fs::create_dir_all(tree.path("a/b.scope")).unwrap();
        assert!(
            matches!(&watcher.wait(&stop).unwrap()[..], [Change::Appeared(path, _)] if path == "a/b.scope")
        );
        fs::remove_dir_all(tree.path("a")).unwrap();
        assert_eq!(watcher.wait(&stop).unwrap(), [Change::Gone("a/b.scope".into())]);
        assert_eq!(watcher.notifier.unwrap().by_watch.len(), 1);
    }

    #[test]
    fn polls_six_thousand_scopes_when_watches_are_refused() {
        let tree = Tree::new();
        (0..6000).for_each(|n| fs::create_dir(tree.path(&format!("{n}.scope"))).unwrap());
        let mut watcher = watcher(&tree, "**/*.scope");
        // Not an inotify descriptor, so that every watch is refused.
        watcher.notifier.as_mut().unwrap().descriptor = fs::File::open(tree.path("")).unwrap().into();
        assert_eq!(watcher.rescan().len(), 6000);
        assert!(watcher.notifier.is_none());
        let watch = watcher.spawn(|| {}).unwrap();
        fs::remove_dir(tree.path("17.scope")).unwrap();
        assert_eq!(next(&watch), [Change::Gone("17.scope".into())]);
    }
}
