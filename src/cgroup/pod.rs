//! Recognises pods and containers by their cgroup paths, whatever stands above them.

use std::path::Path;

const ID_DIGITS: usize = 64;
const UID_DIGITS: usize = 32;

#[derive(Debug, Clone, PartialEq)]
pub struct Kube {
    /// The pod's UID, as bare hex digits.
    pub uid: String,
    /// Whether its count belongs to the pod and is in no other cgroup of the pod.
    pub counts_for_pod: bool,
    /// The runtime's id, if it is a container's cgroup. The pause container looks like any other.
    pub container: Option<String>,
}

/// A UID in any of its spellings, as bare digits.
pub fn bare_uid(text: &str) -> Option<String> {
    let digits: String = text.chars().filter(|c| !"-_".contains(*c)).collect();
    (digits.len() == UID_DIGITS && digits.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(digits)
}

/// From `pod<uid>`, or systemd's `...-pod<uid>.slice`.
fn uid_in(name: &str) -> Option<String> {
    let (before, uid) = name.strip_suffix(".slice").unwrap_or(name).rsplit_once("pod")?;
    bare_uid(uid).filter(|_| before.is_empty() || before.ends_with('-'))
}

/// From `<id>` or `<runtime>-<id>[.scope]`. Neither CRI-O's monitor nor a Kata VM (`kata_<id>`) is a container.
pub fn container_in(name: &str) -> Option<&str> {
    let name = name.strip_suffix(".scope").unwrap_or(name);
    let (runtime, id) = name.rsplit_once(['-', ':']).unwrap_or(("", name));
    (id.len() == ID_DIGITS && id.bytes().all(|byte| byte.is_ascii_hexdigit()) && !runtime.contains("conmon"))
        .then_some(id)
}

pub fn recognise(path: &Path) -> Option<Kube> {
    let name = path.file_name()?.to_str()?;
    if let Some(uid) = uid_in(name) {
        return Some(Kube { uid, counts_for_pod: true, container: None });
    }
    let container = Some(container_in(name)?.to_owned());
    // A runtime that is handed a systemd name without using systemd puts `slice:runtime:id` outside the pod.
    if let Some(uid) = name.split_once(':').and_then(|(slice, _)| uid_in(slice)) {
        return Some(Kube { uid, counts_for_pod: true, container });
    }
    Some(Kube { uid: uid_in(path.parent()?.file_name()?.to_str()?)?, counts_for_pod: false, container })
}

/// Whether `path` is inside a pod, where nothing more of this node's is to be found.
pub fn is_inside_pod(path: &Path) -> bool {
    path.parent().is_some_and(|parent| {
        parent.iter().filter_map(|name| name.to_str()).any(|name| uid_in(name).is_some())
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    const UID: &str = "0a1b2c3d-0000-4000-8000-123456789abc";

    fn kind(template: &str) -> &'static str {
        let path = template.replace("UID_", &UID.replace('-', "_")).replace("HASH", &UID.replace('-', ""));
        let found = recognise(Path::new(&path.replace("UID", UID).replace("ID", &"e".repeat(64))));
        assert!(found.as_ref().is_none_or(|kube| kube.uid == UID.replace('-', "")));
        match found.map(|kube| (kube.counts_for_pod, kube.container.is_some())) {
            Some((true, false)) => "pod",
            Some((true, true)) => "both",
            Some(_) => "container",
            None => "neither",
        }
    }

    #[test]
    fn every_runtime_driver_and_class_is_recognised() {
        for (path, expected) in [
            ("kubepods.slice/kubepods-podUID_.slice", "pod"),
            ("kubepods.slice/kubepods-podUID_.slice/cri-containerd-ID.scope", "container"),
            (
                "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podUID_.slice/crio-ID.scope",
                "container",
            ),
            ("kubepods.slice/kubepods-podUID_.slice/crio-conmon-ID.scope", "neither"),
            ("kubepods.slice/kubepods-podUID_.slice/crio-ID.scope/container", "neither"),
            (
                "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-podHASH.slice/docker-ID.scope",
                "container",
            ),
            ("kubepods/besteffort/podUID", "pod"),
            ("kubepods/podHASH/ID", "container"),
            ("kubepods/burstable/podUID/crio-ID", "container"),
            ("kubepods/burstable/podUID/kata_ID", "neither"),
            ("docker/ID/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-podUID_.slice", "pod"),
            ("system.slice/containerd.service/kubepods-burstable-podUID_.slice:cri-containerd:ID", "both"),
            ("kubepods.slice/kubepods-burstable.slice", "neither"),
            ("system.slice/docker-ID.scope", "neither"),
            ("machine.slice/machine-libpod_pod_ID.slice", "neither"),
            ("tripodUID", "neither"),
        ] {
            assert_eq!(kind(path), expected, "{path}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_prefix_hides_a_container(prefix in "([a-zé._:-]{1,9}x/){0,4}", runtime in "([a-m]{1,8}-){0,2}") {
            prop_assert_eq!(kind(&format!("{prefix}podUID/{runtime}ID")), "container");
        }
    }
}
