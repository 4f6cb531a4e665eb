//! EBS volume types, their limits, and how requested IOPS are fitted to them.

use std::{fmt, ops::RangeInclusive, str::FromStr};

use super::{Error, Result, quoted};

/// A type that is not listed here goes to EC2 as it is, so that a new one needs no new driver.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VolumeType(String);

/// IOPS as a user asks for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Iops {
    Exactly(u32),
    PerGib(u32),
}

struct IopsLimits {
    least: u32,
    most: u32,
    per_gib: u32,
}

impl VolumeType {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn sizes_gib(&self) -> RangeInclusive<u32> {
        match self.as_str() {
            "gp2" => 1..=16_384,
            "io1" => 4..=16_384,
            "io2" | "io2a" => 4..=65_536,
            "st1" | "sc1" => 125..=16_384,
            "standard" => 1..=1_024,
            _ => 1..=65_536,
        }
    }

    /// io1 can be attached several times too, but without I/O fencing.
    pub fn can_multi_attach(&self) -> bool {
        matches!(self.as_str(), "io2" | "io2a")
    }

    pub fn requires_iops(&self) -> bool {
        matches!(self.as_str(), "io1" | "io2" | "io2a")
    }

    /// Whether IOPS can be chosen. EC2 reports derived ones for gp2, and refuses to be given them.
    pub fn takes_iops(&self) -> bool {
        !matches!(self.as_str(), "gp2" | "st1" | "sc1" | "standard")
    }

    pub fn takes_throughput(&self) -> bool {
        self.takes_iops() && !self.requires_iops()
    }

    pub(crate) fn is_known(&self) -> bool {
        !self.takes_iops() || self.iops_limits().is_some()
    }

    fn iops_limits(&self) -> Option<IopsLimits> {
        let (least, most, per_gib) = match self.as_str() {
            "gp3" => (3_000, 80_000, 500),
            "gp3a" => (1_000, 80_000, u32::MAX),
            "io1" => (100, 64_000, 50),
            "io2" => (100, 256_000, 1_000),
            "io2a" => (100, 256_000, u32::MAX),
            _ => return None,
        };
        Some(IopsLimits { least, most, per_gib })
    }

    /// The IOPS to ask EC2 for. Too many are cut to the type's limit. Too few are raised only where
    /// that is free or `may_raise` allows it.
    pub fn fit_iops(&self, asked: Iops, size_gib: u32, may_raise: bool) -> Result<Option<u32>> {
        let wanted = match asked {
            Iops::Exactly(iops) => iops,
            Iops::PerGib(_) if !self.takes_iops() => return Ok(None),
            Iops::PerGib(ratio) => ratio.saturating_mul(size_gib),
        };
        let Some(limits) = self.iops_limits() else { return Ok(Some(wanted)) };
        if wanted < limits.least && !may_raise && self.requires_iops() {
            return Err(Error::invalid(format!(
                "{wanted} IOPS is below the {} that {self} needs; ask for more, or set \
                 allowAutoIOPSPerGBIncrease: \"true\"",
                limits.least
            )));
        }
        let most = limits.per_gib.saturating_mul(size_gib).clamp(limits.least, limits.most);
        Ok(Some(wanted.clamp(limits.least, most)))
    }
}

impl Default for VolumeType {
    fn default() -> Self {
        Self("gp3".to_owned())
    }
}

impl FromStr for VolumeType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase();
        if (1..=16).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_alphanumeric()) {
            Ok(Self(name))
        } else {
            Err(Error::invalid(format!(
                "type {} is not an EBS volume type, such as gp3 or io2",
                quoted(text)
            )))
        }
    }
}

impl fmt::Display for VolumeType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::{Iops::*, *};

    fn fit(name: &str, asked: Iops, size_gib: u32, may_raise: bool) -> Option<Option<u32>> {
        name.parse::<VolumeType>().unwrap().fit_iops(asked, size_gib, may_raise).ok()
    }

    #[test]
    fn too_many_iops_are_cut_to_the_type_and_to_the_size() {
        assert_eq!(fit("io1", PerGib(50), 10_000, false), Some(Some(64_000)));
        assert_eq!(fit("io1", Exactly(5_000), 10, false), Some(Some(500)));
        assert_eq!(fit("io2", PerGib(u32::MAX), 65_536, false), Some(Some(256_000)));
        assert_eq!(fit("gp3", Exactly(3_000), 1, false), Some(Some(3_000)));
    }

    #[test]
    fn too_few_iops_are_raised_only_when_free_or_allowed() {
        assert_eq!(fit("gp3", PerGib(3), 10, false), Some(Some(3_000)));
        assert_eq!(fit("io2", PerGib(3), 10, false), None);
        assert_eq!(fit("io2", PerGib(3), 10, true), Some(Some(100)));
        assert_eq!(fit("gp2", PerGib(3), 10, false), Some(None));
    }
}
