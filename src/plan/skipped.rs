//! Why something is not counted.

use serde::Serialize;

/// The `reason` label of `pmu_exporter_unavailable`. Each is explained in docs/series.md.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Reason {
    UnknownName,
    InvalidDefinition,
    NoPmu,
    NotSupported,
    Rejected,
    NoTracefs,
    NoPermission,
    Blocked,
    DescriptorLimit,
    Busy,
    NotRunning,
    Implausible,
    ReadFailed,
    NoCgroups,
    WrongScope,
    NameClash,
}

impl Reason {
    pub fn label(self) -> &'static str {
        match self {
            Self::UnknownName => "unknown_name",
            Self::InvalidDefinition => "invalid_definition",
            Self::NoPmu => "no_pmu",
            Self::NotSupported => "not_supported",
            Self::Rejected => "rejected",
            Self::NoTracefs => "no_tracefs",
            Self::NoPermission => "no_permission",
            Self::Blocked => "blocked",
            Self::DescriptorLimit => "descriptor_limit",
            Self::Busy => "busy",
            Self::NotRunning => "not_running",
            Self::Implausible => "implausible",
            Self::ReadFailed => "read_failed",
            Self::NoCgroups => "no_cgroups",
            Self::WrongScope => "wrong_scope",
            Self::NameClash => "name_clash",
        }
    }

    /// Whether an open that failed for this reason may succeed later.
    pub fn may_pass(self) -> bool {
        matches!(self, Self::NoPermission | Self::DescriptorLimit | Self::Busy)
    }

    pub fn because(self, detail: impl Into<String>) -> Unavailable {
        Unavailable { reason: self, detail: detail.into(), unknown: None }
    }
}

impl Serialize for Reason {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.label())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct Unavailable {
    pub reason: Reason,
    /// The cause and its fix.
    pub detail: String,
    /// The bare name that this machine does not know, if that is the cause.
    #[serde(skip)]
    pub unknown: Option<String>,
}
