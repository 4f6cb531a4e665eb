//! What keeps a volume that has opted in from growing.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Warning {
    pub cause: Cause,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Cause {
    Ceiling,
    Quota,
    VolumeType,
    ModificationLimit,
    Resize,
    Move,
    Refused,
    NoUsage,
    Settings,
    DryRun,
    OtherAutoscaler,
}

impl Cause {
    pub fn word(self) -> &'static str {
        match self {
            Self::Ceiling => "ceiling",
            Self::Quota => "quota",
            Self::VolumeType => "volume-type",
            Self::ModificationLimit => "modification-limit",
            Self::Resize => "resize",
            Self::Move => "move",
            Self::Refused => "refused",
            Self::NoUsage => "no-usage",
            Self::Settings => "settings",
            Self::DryRun => "dry-run",
            Self::OtherAutoscaler => "other-autoscaler",
        }
    }

    pub fn with(self, message: impl Into<String>) -> Warning {
        Warning { cause: self, message: message.into() }
    }

    /// The claim's owner has chosen this, so it is no reason for an alert.
    pub fn is_chosen(self) -> bool {
        matches!(self, Self::DryRun | Self::OtherAutoscaler)
    }

    /// Whether growing the volume by hand would get past this.
    pub fn spares_people(self) -> bool {
        self.is_chosen() || matches!(self, Self::Ceiling | Self::NoUsage | Self::Settings)
    }
}
