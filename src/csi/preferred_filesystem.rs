//! The parameter `fsType`. Kubernetes copies it into a volume's capability, but Nomad does not, so there it
//! reaches the node plugin in the volume context.

use super::pb::{self, volume_capability::AccessType};
use crate::model::{FsType, Map, Result};

pub(super) const KEY: &str = "fstype";

/// Returns the filesystem that parameters or a volume context name, if the capability leaves that open.
pub(super) fn of(capability: Option<&pb::VolumeCapability>, settings: &Map) -> Result<Option<FsType>> {
    let access = capability.and_then(|it| it.access_type.as_ref());
    if !matches!(access, Some(AccessType::Mount(mount)) if mount.fs_type.trim().is_empty()) {
        return Ok(None);
    }
    let named = settings.iter().find(|(key, _)| key.trim().eq_ignore_ascii_case(KEY));
    Ok(named.map(|(_, name)| name.parse()).transpose()?.filter(|fs_type| *fs_type != FsType::Ext4))
}

/// The context of a volume that somebody has registered may have any text under that key, and it must still mount.
pub(super) fn in_context(capability: Option<&pb::VolumeCapability>, context: &Map) -> Option<FsType> {
    of(capability, context).ok().flatten()
}

/// Returns the capabilities as they are once each has the filesystem that [`of`] finds for it.
pub(super) fn applied(
    capabilities: &[pb::VolumeCapability],
    settings: &Map,
) -> Result<Vec<pb::VolumeCapability>> {
    let mut capabilities = capabilities.to_vec();
    for capability in &mut capabilities {
        if let Some(fs_type) = of(Some(capability), settings)?
            && let Some(AccessType::Mount(mount)) = &mut capability.access_type
        {
            mount.fs_type = fs_type.to_string();
        }
    }
    Ok(capabilities)
}
