//! Which cgroups are counted, and under what name.

use std::{fmt::Write, os::unix::ffi::OsStrExt, path::Path};

use crate::config::pattern::Pattern;

#[derive(Debug, Clone, Default)]
pub struct Selector {
    pub include: Vec<Pattern>,
    pub exclude: Vec<Pattern>,
}

impl Selector {
    pub fn wants(&self, path: &Path) -> bool {
        self.include.iter().any(|glob| glob.matches(path))
            && !self.exclude.iter().any(|glob| glob.matches(path))
    }

    pub fn looks_below(&self, path: &Path) -> bool {
        self.include.iter().any(|glob| glob.could_match_below(path))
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
