//! Whether this machine, with these credentials, has what the driver needs.

use std::collections::BTreeMap;

use super::Finding;
use crate::{
    ec2::{Action, Ec2, Permission, Subjects, is_denied_by_policy, metadata::Identity},
    model::{
        Error, Map, Result, Zone, ZoneId, listed,
        tags::{self, Owner, Tagging, UserTags},
    },
    node::tools,
};

/// A node can learn its identity from flags or from Kubernetes instead, so missing metadata is only a
/// warning.
pub fn metadata(identity: &Result<Identity>) -> Finding {
    match identity {
        Ok(Identity { instance_id, instance_type, zone, .. }) => {
            Finding::ok("metadata", format!("This is {instance_id}, of type {instance_type}, in {zone}."))
        }
        Err(error) => Finding::warning("metadata", format!("Cannot read {error}.")).fix(
            "Without it, a controller needs AWS_REGION and credentials of its own, and a node needs Kubernetes \
             or --node-id and --zone.",
            None,
        ),
    }
}

pub fn tools() -> Vec<Finding> {
    let (found, absent): (Vec<_>, Vec<_>) =
        tools::ALL.into_iter().partition(|tool| tools::locate(tool).is_some());
    let mut by_package = BTreeMap::<_, Vec<_>>::new();
    for tool in absent {
        let package = match tool {
            "blkid" => ("util-linux", None),
            _ if tool.contains("xfs") => ("xfsprogs", Some("XFS")),
            _ if tool.contains("btrfs") => ("btrfs-progs", Some("Btrfs")),
            _ => ("e2fsprogs", None),
        };
        by_package.entry(package).or_default().push(tool);
    }
    let lacking = by_package.into_iter().map(|((package, only_for), absent)| {
        let finding = match only_for {
            Some(fs) => {
                Finding::warning("tools", format!("Missing, and needed for {fs}: {}.", listed(absent)))
            }
            None => Finding::problem("tools", format!("Missing: {}.", listed(absent))),
        };
        finding.fix(format!("Install {package} where the node plugin runs."), None)
    });
    let found = (!found.is_empty()).then(|| Finding::ok("tools", format!("Found {}.", listed(found))));
    found.into_iter().chain(lacking).collect()
}

/// Credentials, zones and permissions. `ec2` is an error if no client could even be made.
pub async fn account(ec2: Result<Ec2>, tagging: &Tagging, identity: Option<&Identity>) -> Vec<Finding> {
    let unusable = |error: Error| vec![Finding::problem("credentials", format!("Cannot call EC2: {error}."))];
    let ec2 = match ec2 {
        Ok(ec2) => ec2,
        Err(error) => return unusable(error),
    };
    let zones = match ec2.zones(|_| false).await {
        Ok(zones) => zones,
        // A denial by IAM shows that EC2 has accepted the credentials.
        Err(error) if is_denied_by_policy(&error) => BTreeMap::new(),
        Err(error) => return unusable(error),
    };
    let mut findings =
        vec![Finding::ok("credentials", "EC2 accepts the credentials."), self::zones(&zones, identity)];
    let mut answers = ec2.read_permissions().await;
    let subjects = subjects(&ec2, tagging, zones.into_values().min(), identity).await;
    let writes = ec2.write_permissions(&subjects).await;
    answers.extend(writes.iter().flatten().cloned());
    findings.extend(permissions(answers));
    if writes.is_none() {
        let summary = "No write was tried, because a dry run of DescribeVolumes did not pass.";
        findings.push(Finding::warning("permissions", summary));
    }
    findings
}

fn zones(zones: &BTreeMap<ZoneId, Zone>, identity: Option<&Identity>) -> Finding {
    let mut names: Vec<_> = zones.iter().map(|(id, name)| format!("{name} ({id})")).collect();
    names.sort();
    match identity {
        _ if zones.is_empty() => Finding::problem("zones", "EC2 lists none for these credentials."),
        Some(Identity { zone, region, .. }) if !zones.values().any(|listed| listed == zone) => {
            Finding::problem("zones", format!("This machine is in {zone}, but EC2 lists {}.", listed(names)))
                .fix(format!("Set AWS_REGION to {region}."), None)
        }
        _ => Finding::ok("zones", format!("{}.", listed(names))),
    }
}

/// Chooses resources for the dry runs. If a listing fails, the calls that need it stay untested, and the
/// listing's own dry run says why.
async fn subjects(ec2: &Ec2, tagging: &Tagging, zone: Option<Zone>, identity: Option<&Identity>) -> Subjects {
    const NAME: &str = "zonal-csi-doctor";
    let filter = format!("tag:{}", tags::MANAGED);
    let managed = Some((filter.as_str(), "true"));
    let is_ours = |tags: &Map| tagging.cluster_id.is_none() || tagging.owner(tags) == Owner::Us;
    let volumes = ec2.list_volumes(managed).await.map(|reading| reading.value).unwrap_or_default();
    let snapshots = ec2.list_snapshots(managed).await.map(|reading| reading.value).unwrap_or_default();
    let volumes = volumes.into_iter().filter(|volume| volume.is_ready() && is_ours(&volume.tags));
    let volume = volumes.max_by_key(|volume| volume.attachments.len());
    let holder = volume.as_ref().and_then(|volume| volume.attachments.first()).map(|held| &held.instance);
    let snapshot_name = Map::from([(tags::SNAPSHOT_NAME.to_owned(), NAME.to_owned())]);
    Subjects {
        zone: identity.map(|identity| identity.zone.clone()).or(zone),
        instance: holder.or(identity.map(|identity| &identity.instance_id)).cloned(),
        volume,
        snapshot: snapshots.into_iter().find(|snapshot| is_ours(&snapshot.tags)).map(|snapshot| snapshot.id),
        volume_tags: tagging.for_volume(NAME, &Map::new(), &UserTags::default()).unwrap_or_default(),
        snapshot_tags: tagging.for_snapshot(NAME, snapshot_name, &UserTags::default()).unwrap_or_default(),
    }
}

fn permissions(answers: Vec<(&'static str, Permission)>) -> Vec<Finding> {
    let (mut allowed, mut denied, mut untested) =
        (0, BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    for (action, answer) in answers {
        let only_for = Action::named(action).and_then(Action::needed_for);
        match answer {
            Permission::Allowed => allowed += 1,
            Permission::Denied => denied.entry(only_for).or_default().push(format!("ec2:{action}")),
            Permission::Untested(why) => untested.entry(why).or_default().push(action),
        }
    }
    let denied = denied.into_iter().map(|(only_for, actions)| match only_for {
        Some(feature) => {
            Finding::warning("permissions", format!("Denied, and needed for {feature}: {}.", listed(actions)))
        }
        None => Finding::problem("permissions", format!("Denied: {}.", listed(actions))).fix(
            "Allow these in the controller's IAM policy. If it is scoped to a cluster, pass --cluster-id.",
            None,
        ),
    });
    let untested = untested.into_iter().map(|(why, actions)| {
        Finding::warning("permissions", format!("Not tested, as {why}: {}.", listed(actions)))
    });
    let allowed = (allowed > 0).then(|| {
        Finding::ok("permissions", format!("{allowed} calls pass a dry run, which tests no KMS key."))
    });
    allowed.into_iter().chain(denied).chain(untested).collect()
}
