//! Which cgroups are counted, and under what name.

use std::{
    fmt::Write,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::{
    names::{Name, Names},
    pod::{self, Kube},
};
use crate::{
    config::{Config, Kubernetes, pattern::Pattern, value::Scope},
    plan::layout::Audience,
};

#[derive(Debug, Clone, Default)]
pub struct Selector {
    pub include: Vec<Pattern>,
    pub exclude: Vec<Pattern>,
    /// Where names come from, if pods or containers are looked for.
    pub logs: Option<PathBuf>,
    pub pods: bool,
    pub containers: bool,
    pub kubernetes: Kubernetes,
}

/// Why a cgroup is counted.
#[derive(Debug, Clone, PartialEq)]
pub struct Wish {
    pub inode: u64,
    pub scopes: Vec<Scope>,
    pub kube: Option<Box<Kube>>,
    /// It is counted from the start, since its name comes later.
    pub name: Option<Box<Name>>,
}

impl Wish {
    pub fn audience(&self) -> Audience {
        let mut audience = Audience::default();
        self.scopes.iter().for_each(|&scope| audience.add(Audience::of(scope)));
        audience
    }

    pub fn lacks_a_name(&self) -> bool {
        let has = |scope| self.scopes.contains(&scope);
        self.name.as_ref().map_or(has(Scope::Pod) || has(Scope::Container), |name| {
            has(Scope::Container) && name.container.is_none()
        })
    }

    /// Its labels at one scope, once they are known.
    pub fn labels(&self, scope: Scope, path: &Path) -> Option<Vec<(&'static str, String)>> {
        if scope == Scope::Cgroup {
            return Some(vec![("cgroup", label(path))]);
        }
        let name = self.name.as_ref()?;
        let mut labels = vec![("namespace", name.namespace.clone()), ("pod", name.pod.clone())];
        if scope == Scope::Container {
            labels.push(("container", name.container.clone()?));
        }
        Some(labels)
    }
}

impl Selector {
    /// `None` if no scope of the config is made of cgroups.
    pub fn of(config: &Config) -> Option<Self> {
        let scopes = config.selection.scopes();
        let (pods, containers) = (scopes.contains(&Scope::Pod), scopes.contains(&Scope::Container));
        scopes.iter().any(|scope| !scope.is_host()).then(|| Self {
            include: if scopes.contains(&Scope::Cgroup) {
                config.cgroups.include.clone()
            } else {
                Vec::new()
            },
            exclude: config.cgroups.exclude.clone(),
            logs: config.kubernetes.logs().filter(|_| pods || containers),
            pods,
            containers,
            kubernetes: config.kubernetes.clone(),
        })
    }

    pub fn wish(&self, path: &Path, inode: u64) -> Option<Wish> {
        let matches = |globs: &[Pattern]| globs.iter().any(|glob| glob.matches(path));
        let kube = self.logs.as_ref().and_then(|_| pod::recognise(path));
        let roles = [
            (Scope::Cgroup, matches(&self.include) && !matches(&self.exclude)),
            (Scope::Pod, self.pods && kube.as_ref().is_some_and(|kube| kube.counts_for_pod)),
            (Scope::Container, self.containers && kube.as_ref().is_some_and(|kube| kube.container.is_some())),
        ];
        let scopes: Vec<_> = roles.into_iter().filter_map(|(scope, has)| has.then_some(scope)).collect();
        (!scopes.is_empty()).then(|| Wish { inode, scopes, kube: kube.map(Box::new), name: None })
    }

    /// Names the cgroup at `directory`, which leaves a filtered namespace's no scope but `cgroup`.
    pub fn name(&self, wish: &mut Wish, directory: &Path, names: &Names) {
        if let Some(name) = wish.kube.as_ref().and_then(|kube| names.of(kube, directory)) {
            wish.scopes.retain(|&scope| scope == Scope::Cgroup || self.kubernetes.admits(&name.namespace));
            wish.name = Some(name.into());
        }
    }

    /// Distributions put pods under prefixes of their own, so they are looked for everywhere.
    pub fn looks_below(&self, path: &Path) -> bool {
        self.logs.is_some() && !pod::is_inside_pod(path)
            || self.include.iter().any(|glob| glob.could_match_below(path))
    }
}

/// The `cgroup` label. A byte that is not UTF-8 becomes U+FFFD and its hex value, and so do the
/// bytes of a real U+FFFD, so that no two paths share a label.
pub fn label(path: &Path) -> String {
    let mut label = String::from("/");
    for chunk in path.as_os_str().as_bytes().utf8_chunks() {
        label += &chunk.valid().replace('\u{fffd}', "\u{fffd}EF\u{fffd}BF\u{fffd}BD");
        for byte in chunk.invalid() {
            let _ = write!(label, "\u{fffd}{byte:02X}");
        }
    }
    label
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;

    use super::*;

    #[test]
    fn labels_keep_text_and_never_collide() {
        let of = |bytes: &[u8]| label(Path::new(OsStr::from_bytes(bytes)));
        assert_eq!(of(br#"a\x2d"b/c"#), r#"/a\x2d"b/c"#);
        let labels =
            [&b"\xff"[..], b"\xfe", "\u{fffd}FF".as_bytes(), "\u{fffd}".as_bytes(), br"\xff"].map(of);
        assert_eq!(labels.iter().collect::<std::collections::HashSet<_>>().len(), labels.len());
    }
}
