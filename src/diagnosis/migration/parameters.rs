//! How the parameters of a class, or of a Nomad volume, would work out differently.

use super::{differs, unsupported};
use crate::{
    diagnosis::Finding,
    model::{
        Iops, Map, Result,
        parameters::{Attributes, SnapshotParameters, VolumeParameters},
    },
};

/// `owner` is such as "StorageClass gp3".
pub(super) fn of_volumes(owner: &str, parameters: &Map) -> Vec<Finding> {
    let parsed = VolumeParameters::new(&for_the_driver(parameters), &Map::new());
    let mut findings = Vec::from_iter(refusal(owner, &parsed));
    let is_ntfs =
        ["csi.storage.k8s.io/fstype", "fsType"].iter().any(|key| value(parameters, key) == Some("ntfs"));
    findings.extend(
        is_ntfs.then(|| unsupported(format!("{owner} makes ntfs volumes, and Windows is not supported."))),
    );
    if let Ok(parsed) = parsed {
        findings.extend(growth(owner, parameters, parsed.iops.filter(|_| parsed.volume_type.takes_iops())));
    }
    for (key, typed) in
        parameters.iter().filter(|(_, it)| *it != "true" && it.trim().eq_ignore_ascii_case("true"))
    {
        findings.push(differs(format!(
            "{owner} has {key}: {typed:?}, which aws-ebs-csi-driver takes as false, and zonal-csi as true."
        )));
    }
    findings
}

pub(super) fn of_attributes(owner: &str, parameters: &Map) -> Vec<Finding> {
    let parsed = Attributes::new(&for_the_driver(parameters));
    let iops = parsed.as_ref().ok().and_then(|it| it.iops);
    refusal(owner, &parsed).into_iter().chain(growth(owner, parameters, iops)).collect()
}

pub(super) fn of_snapshots(owner: &str, parameters: &Map) -> Vec<Finding> {
    Vec::from_iter(refusal(owner, &SnapshotParameters::new(&for_the_driver(parameters))))
}

pub(super) fn value<'a>(parameters: &'a Map, key: &str) -> Option<&'a str> {
    parameters.iter().find(|(own, _)| own.eq_ignore_ascii_case(key)).map(|(_, value)| value.trim())
}

/// The sidecars keep the other keys to themselves.
fn for_the_driver(parameters: &Map) -> Map {
    let mut parameters = parameters.clone();
    parameters.retain(|key, _| !key.starts_with("csi.storage.k8s.io/"));
    parameters
}

fn refusal<T>(owner: &str, parsed: &Result<T>) -> Option<Finding> {
    parsed
        .as_ref()
        .err()
        .map(|error| unsupported(format!("zonal-csi would create nothing with {owner}: {error}.")))
}

fn growth(owner: &str, parameters: &Map, iops: Option<Iops>) -> Option<Finding> {
    let Some(Iops::PerGib(ratio)) =
        iops.filter(|_| value(parameters, "allowAutoIOPSIncreaseOnModify").is_none())
    else {
        return None;
    };
    let summary = format!(
        "{owner} has iopsPerGB. When such a volume grows, zonal-csi adds {ratio} IOPS for each GiB, which AWS charges for, \
         and aws-ebs-csi-driver adds none."
    );
    let advice = "To keep the IOPS as they are, give new volumes allowAutoIOPSIncreaseOnModify: \"false\", and tag existing \
                  ones with ebs.csi.aws.com/AllowAutoIOPSIncreaseOnModify=false.";
    Some(Finding::warning("cost", summary).fix(advice, None))
}
