//! Pod and container names, from the links that the kubelet makes to their logs. No log is opened.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use super::pod::{Kube, bare_uid, container_in};
use crate::machine::files;

/// Fewer digits of a cut id than this could be another container's.
const SHORTEST_ID: usize = 4;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub namespace: String,
    pub pod: String,
    pub container: Option<String>,
}

/// `<pod>_<namespace>_<container>-<id>.log`, which leads to `<namespace>_<pod>_<uid>/<container>/0.log`.
struct Link {
    name: Name,
    /// Only its start, where the kubelet cut the link's name to 255 bytes.
    id: String,
    uid: Option<String>,
}

#[derive(Default)]
pub struct Names {
    by_id: HashMap<String, Name>,
    by_uid: HashMap<String, Vec<Link>>,
}

fn name(namespace: &str, pod: &str, container: &str) -> Name {
    Name { namespace: namespace.into(), pod: pod.into(), container: Some(container.into()) }
}

fn parse_target(target: &Path) -> Option<(Name, String)> {
    let mut parts = target.parent()?.iter().rev().filter_map(|part| part.to_str());
    let container = parts.next()?;
    let [namespace, pod, uid] = parts.next()?.splitn(3, '_').collect::<Vec<_>>()[..] else { return None };
    Some((name(namespace, pod, container), bare_uid(uid)?))
}

impl Link {
    fn parse(file: &str, target: Option<PathBuf>) -> Option<Self> {
        let stem = file.strip_suffix(".log")?;
        let (in_target, uid) = target.as_deref().and_then(parse_target).unzip();
        let whole = stem.rsplit_once('-').filter(|(_, id)| container_in(id).is_some());
        let (names, id) = whole.unwrap_or_default();
        if let [pod, namespace, container] = names.split('_').collect::<Vec<_>>()[..] {
            return Some(Self { name: name(namespace, pod, container), id: id.to_owned(), uid });
        }
        let name = in_target?;
        let start = format!("{}_{}_{}-", name.pod, name.namespace, name.container.as_ref()?);
        Some(Self { id: stem.strip_prefix(&start).unwrap_or_default().to_owned(), name, uid })
    }
}

impl Names {
    pub fn read(directory: &Path) -> Self {
        let mut names = Self::default();
        for link in files::names(directory)
            .iter()
            .filter_map(|file| Link::parse(file, fs::read_link(directory.join(file)).ok()))
        {
            names.by_id.insert(link.id.clone(), link.name.clone());
            if let Some(uid) = link.uid.clone() {
                names.by_uid.entry(uid).or_default().push(link);
            }
        }
        names
    }

    /// The name of the cgroup at `directory`. The pause container has only its pod's.
    pub fn of(&self, kube: &Kube, directory: &Path) -> Option<Name> {
        let links = self.by_uid.get(&kube.uid).map_or(&[][..], Vec::as_slice);
        let of_container = |id: &str| {
            let cut = || links.iter().find(|link| link.id.len() >= SHORTEST_ID && id.starts_with(&link.id));
            self.by_id.get(id).or_else(|| cut().map(|link| &link.name))
        };
        if let Some(own) = kube.container.as_deref().and_then(of_container) {
            return Some(own.clone());
        }
        let of_a_child =
            || files::names(directory).iter().find_map(|child| of_container(container_in(child)?));
        let pod =
            links.first().map(|link| &link.name).or_else(|| kube.container.is_none().then(of_a_child)?)?;
        Some(Name { container: None, ..pod.clone() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_cut_to_255_bytes_still_names_its_container() {
        let (pod, id, uid) = ("p".repeat(220), "ab".repeat(32), "c".repeat(32));
        let file = format!("{}.log", &format!("{pod}_ns_my-app-{id}")[..251]);
        let tree = crate::testing::Tree::new();
        std::os::unix::fs::symlink(format!("/var/log/pods/ns_{pod}_{uid}/my-app/0.log"), tree.path(&file))
            .unwrap();
        let names = Names::read(&tree.path(""));
        let of = |id: String| {
            names.of(&Kube { uid: uid.clone(), counts_for_pod: false, container: Some(id) }, Path::new(""))
        };
        assert_eq!(of(id), Some(name("ns", &pod, "my-app")));
        assert_eq!(of("f".repeat(64)).unwrap().container, None);
    }
}
