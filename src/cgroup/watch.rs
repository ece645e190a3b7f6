//! Keeps the set of wanted cgroups and their names current: by inotify, or by polling where that is refused.

use std::{
    collections::BTreeSet,
    io,
    os::unix::{fs::MetadataExt, net::UnixStream},
    path::{Path, PathBuf},
    sync::mpsc,
    thread,
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
};

use super::{
    names::Names,
    notify::Notifier,
    pod,
    select::{Selector, Wish},
    walk::{Found, below, walk},
};

const POLLING: Timespec = Timespec { tv_sec: 0, tv_nsec: 500_000_000 };
/// Even with inotify, in case a change reached the tree by a way that sends no event.
const RESCAN: Timespec = Timespec { tv_sec: 300, tv_nsec: 0 };
/// Lets a burst of changes share one wake-up.
const SETTLING: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, PartialEq)]
pub enum Change {
    /// A new cgroup, which may have taken the path of an old one.
    Appeared(PathBuf, Wish),
    /// The same cgroup, with another name or other scopes.
    Renamed(PathBuf, Wish),
    Gone(PathBuf),
}

pub struct Watcher {
    root: PathBuf,
    selector: Selector,
    /// A pod that its namespace rules out stays here with no scope, so that it is not found again.
    known: Found,
    notifier: Option<Notifier>,
    hears_of_names: bool,
    /// `None` while the root is missing.
    root_inode: Option<u64>,
}

/// A watcher on its own thread, which ends when this is dropped.
pub struct Watch {
    pub changes: mpsc::Receiver<Vec<Change>>,
    _alive: UnixStream,
}

fn inode_of(path: &Path) -> Option<u64> {
    Some(path.metadata().ok()?.ino())
}

fn warn_of_polling(errno: Errno) {
    tracing::warn!(
        "inotify refused ({errno}), so cgroups are polled twice a second; raise fs.inotify.max_user_watches or \
         max_user_instances to save that work"
    );
}

impl Watcher {
    pub fn new(root: PathBuf, selector: Selector) -> Self {
        let notifier = Notifier::new().inspect_err(|&errno| warn_of_polling(errno)).ok();
        // A root below the mount can be removed and made again.
        notifier.iter().zip(root.parent()).for_each(|(notifier, parent)| _ = notifier.wake_on(parent));
        Self {
            root_inode: inode_of(&root),
            root,
            selector,
            known: Found::new(),
            notifier,
            hears_of_names: false,
        }
    }

    /// Walks `start` again. If it was `removed`, whatever is there now is new, even with an old inode number.
    fn refresh(&mut self, start: &Path, removed: bool) -> Vec<Change> {
        let mut entered = BTreeSet::new();
        let found = walk(&self.root, start, &self.selector, |path| {
            entered.insert(path.to_owned());
            if let Some(Err(errno)) = self.notifier.as_mut().map(|notifier| notifier.watch(&self.root, path))
            {
                warn_of_polling(errno);
                (self.notifier, self.hears_of_names) = (None, false);
            }
        });
        self.notifier.iter_mut().for_each(|notifier| notifier.prune(start, &entered));
        let gone: Vec<_> =
            below(&self.known, start).filter(|path| !found.contains_key(*path)).cloned().collect();
        let mut changes: Vec<_> =
            gone.into_iter().inspect(|path| _ = self.known.remove(path)).map(Change::Gone).collect();
        for (path, wish) in found {
            if removed || self.known.get(&path).is_none_or(|known| known.inode != wish.inode) {
                self.known.insert(path.clone(), wish.clone());
                changes.push(Change::Appeared(path, wish));
            }
        }
        changes
    }

    /// Names what has no name yet. A name, once given, stays.
    fn name(&mut self) -> Vec<Change> {
        let Some(logs) = &self.selector.logs else { return Vec::new() };
        self.hears_of_names = self.notifier.as_ref().is_some_and(|notifier| notifier.wake_on(logs));
        let mut names = None;
        let rename = |(path, wish): (&PathBuf, &mut Wish)| {
            let before = wish.clone();
            self.selector.name(wish, &self.root.join(path), names.get_or_insert_with(|| Names::read(logs)));
            let change = if wish.scopes.is_empty() {
                Change::Gone(path.clone())
            } else {
                Change::Renamed(path.clone(), wish.clone())
            };
            (*wish != before).then_some(change)
        };
        self.known.iter_mut().filter(|(_, wish)| wish.lacks_a_name()).filter_map(rename).collect()
    }

    /// Every wanted cgroup. Changes count from here.
    pub fn look(&mut self) -> Found {
        self.rescan();
        self.known
            .iter()
            .filter(|(_, wish)| !wish.scopes.is_empty())
            .map(|(path, wish)| (path.clone(), wish.clone()))
            .collect()
    }

    fn rescan(&mut self) -> Vec<Change> {
        [self.refresh(Path::new(""), false), self.name()].concat()
    }

    /// Waits for the next changes; `None` once `stop` is closed.
    fn wait(&mut self, stop: &UnixStream) -> Option<Vec<Change>> {
        let mut waiting = vec![PollFd::new(stop, PollFlags::IN)];
        waiting
            .extend(self.notifier.as_ref().map(|notifier| PollFd::new(&notifier.descriptor, PollFlags::IN)));
        let polls_for_names =
            waiting.len() > 1 && !self.hears_of_names && self.known.values().any(Wish::lacks_a_name);
        let timeout = if waiting.len() > 1 && !polls_for_names { RESCAN } else { POLLING };
        let timed_out = poll(&mut waiting, Some(&timeout)) == Ok(0);
        if !waiting[0].revents().is_empty() {
            return None;
        }
        if timed_out {
            return Some(if polls_for_names { self.name() } else { self.rescan() });
        }
        thread::sleep(SETTLING);
        let (mut dirty, has_new_names) = self.notifier.as_ref().map(Notifier::drain).unwrap_or_default();
        if std::mem::replace(&mut self.root_inode, inode_of(&self.root)) != self.root_inode {
            dirty.entry(PathBuf::new()).or_default();
        }
        let touches_a_pod = dirty.keys().any(|path| pod::is_inside_pod(path));
        let mut changes: Vec<_> =
            dirty.into_iter().flat_map(|(path, removed)| self.refresh(&path, removed)).collect();
        let has_new_pods =
            changes.iter().any(|change| matches!(change, Change::Appeared(_, wish) if wish.lacks_a_name()));
        if has_new_names || has_new_pods || touches_a_pod || polls_for_names {
            changes.extend(self.name());
        }
        Some(changes)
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
        fs::create_dir_all(tree.path("root")).unwrap();
        Watcher::new(
            tree.path("root"),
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
        fs::create_dir_all(tree.path("root/a/b.scope")).unwrap();
        assert!(
            matches!(&watcher.wait(&stop).unwrap()[..], [Change::Appeared(path, _)] if path == "a/b.scope")
        );
        fs::remove_dir_all(tree.path("root/a")).unwrap();
        assert_eq!(watcher.wait(&stop).unwrap(), [Change::Gone("a/b.scope".into())]);
        assert_eq!(watcher.notifier.unwrap().by_watch.len(), 1);
    }

    #[test]
    fn polls_six_thousand_scopes_when_watches_are_refused() {
        let tree = Tree::new();
        (0..6000).for_each(|n| fs::create_dir_all(tree.path(&format!("root/{n}.scope"))).unwrap());
        let mut watcher = watcher(&tree, "**/*.scope");
        // Not an inotify descriptor, so that every watch is refused.
        watcher.notifier.as_mut().unwrap().descriptor = fs::File::open(tree.path("")).unwrap().into();
        assert_eq!(watcher.rescan().len(), 6000);
        assert!(watcher.notifier.is_none());
        let watch = watcher.spawn(|| {}).unwrap();
        fs::remove_dir(tree.path("root/17.scope")).unwrap();
        assert_eq!(next(&watch), [Change::Gone("17.scope".into())]);
    }
}
