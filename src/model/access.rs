//! How a workload uses a volume: as a filesystem or a raw device, and with whom it shares it.

use std::{fmt, str::FromStr};

use super::{Error, Result, quoted};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capability {
    pub access: Access,
    pub mode: AccessMode,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    Block,
    Mount { fs_type: FsType, flags: Vec<String> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessMode {
    SingleNodeWriter,
    SingleNodeReaderOnly,
    SingleNodeSingleWriter,
    SingleNodeMultiWriter,
    MultiNodeReaderOnly,
    MultiNodeSingleWriter,
    MultiNodeMultiWriter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FsType {
    Ext4,
    Ext3,
    Xfs,
    Btrfs,
}

impl Capability {
    /// Refuses a filesystem that one node would write while another has it mounted.
    pub fn new(access: Access, mode: AccessMode) -> Result<Self> {
        if let Access::Mount { fs_type, .. } = &access
            && mode.is_multi_node()
            && !mode.is_read_only()
        {
            return Err(Error::invalid(format!(
                "{fs_type} is not a cluster filesystem, and would be corrupted if several nodes shared it; \
                 use a single-node access mode, or a raw block io2 volume"
            )));
        }
        Ok(Self { access, mode })
    }
}

impl AccessMode {
    pub fn is_read_only(self) -> bool {
        matches!(self, Self::SingleNodeReaderOnly | Self::MultiNodeReaderOnly)
    }

    pub fn is_multi_node(self) -> bool {
        matches!(self, Self::MultiNodeReaderOnly | Self::MultiNodeSingleWriter | Self::MultiNodeMultiWriter)
    }
}

impl FsType {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ext4 => "ext4",
            Self::Ext3 => "ext3",
            Self::Xfs => "xfs",
            Self::Btrfs => "btrfs",
        }
    }
}

impl FromStr for FsType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "" | "ext4" => Ok(Self::Ext4),
            "ext3" => Ok(Self::Ext3),
            "xfs" => Ok(Self::Xfs),
            "btrfs" => Ok(Self::Btrfs),
            "ntfs" => Err(Error::invalid("ntfs needs a Windows node, and Windows is not supported")),
            _ => Err(Error::invalid(format!(
                "filesystem type {} is not supported; use ext4, ext3, xfs or btrfs",
                quoted(text)
            ))),
        }
    }
}

impl fmt::Display for FsType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
