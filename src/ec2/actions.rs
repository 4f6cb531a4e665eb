//! Every EC2 action that the driver calls: its rate limit, its retry rule, and the feature that needs it.

use Feature::*;
use Rate::{Read, Write};
use Retry::{Always, IfThrottled};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Action {
    /// EC2's name, which is also IAM's after `ec2:`.
    pub name: &'static str,
    pub(super) rate: Rate,
    pub(super) retry: Retry,
    /// The features that are lost if IAM denies the action. There are none if the driver cannot work without it.
    pub(super) features: &'static [Feature],
}

macro_rules! features {
    ($($variant:ident = $name:literal, $meaning:literal;)*) => {
        /// What the driver can do without.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(crate) enum Feature { $($variant),* }

        impl Feature {
            pub const ALL: [Self; [$($name),*].len()] = [$($variant),*];

            /// As `zonal-csi iam-policy` takes it.
            pub fn name(self) -> &'static str {
                match self { $($variant => $name),* }
            }

            pub fn meaning(self) -> &'static str {
                match self { $($variant => $meaning),* }
            }
        }
    };
}

features! {
    Resizing = "resizing", "resizing";
    Snapshots = "snapshots", "snapshots";
    GroupSnapshots = "group-snapshots", "group snapshots";
    Schedules = "schedules", "scheduled snapshots";
    RegionCopies = "region-copies", "copies to another region";
    Restores = "restores", "restores";
    FastRestore = "fast-restore", "fast snapshot restore";
    SnapshotLocks = "snapshot-locks", "snapshot locks";
    Clones = "clones", "clones";
    Moves = "moves", "moves";
    Tags = "tags", "changes of tags";
    Health = "health", "volume health";
    EbsCards = "ebs-cards", "spreading volumes over EBS cards";
    MultiAz = "multi-az", "Multi-AZ volumes";
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Rate {
    /// All reads share the budget that `--describe-rate` sets.
    Read,
    /// AWS's default token bucket for this action.
    Write { burst: f64, per_second: f64 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Retry {
    /// The call is idempotent, so it is repeated after an unknown outcome too.
    Always,
    /// The call is repeated only if it certainly had no effect. Otherwise the workflow must read first.
    IfThrottled,
}

// Each burst is a little below AWS's, because calls can overtake each other on the way.
const CREATES_AND_DELETES: Rate = Write { burst: 98.0, per_second: 5.0 };
const TAGS: Rate = Write { burst: 98.0, per_second: 10.0 };
const OTHER_WRITES: Rate = Write { burst: 49.0, per_second: 5.0 };

macro_rules! actions {
    ($($constant:ident = $name:literal, $rate:ident, $retry:ident, [$($feature:ident),*];)*) => {
        $(pub(super) const $constant: Action =
            Action { name: $name, rate: $rate, retry: $retry, features: &[$($feature),*] };)*

        const ALL: &[Action] = &[$($constant),*];
    };
}

actions! {
    ATTACH_VOLUME = "AttachVolume", OTHER_WRITES, IfThrottled, [];
    COPY_SNAPSHOT = "CopySnapshot", OTHER_WRITES, IfThrottled, [RegionCopies];
    COPY_VOLUMES = "CopyVolumes", OTHER_WRITES, Always, [Clones];
    CREATE_SNAPSHOT = "CreateSnapshot", CREATES_AND_DELETES, IfThrottled, [Snapshots, Moves];
    CREATE_SNAPSHOTS = "CreateSnapshots", CREATES_AND_DELETES, IfThrottled, [GroupSnapshots, Schedules];
    CREATE_TAGS = "CreateTags", TAGS, Always, [Moves, Restores, Tags];
    CREATE_VOLUME = "CreateVolume", CREATES_AND_DELETES, Always, [];
    DELETE_SNAPSHOT = "DeleteSnapshot", CREATES_AND_DELETES, Always, [Snapshots, Moves];
    DELETE_TAGS = "DeleteTags", TAGS, Always, [Moves, Restores, Tags];
    DELETE_VOLUME = "DeleteVolume", CREATES_AND_DELETES, Always, [];
    DESCRIBE_ZONES = "DescribeAvailabilityZones", Read, Always, [];
    DESCRIBE_INSTANCES = "DescribeInstances", Read, Always, [];
    DESCRIBE_INSTANCE_TYPES = "DescribeInstanceTypes", Read, Always, [EbsCards];
    DESCRIBE_SNAPSHOTS = "DescribeSnapshots", Read, Always, [Snapshots, Moves];
    DESCRIBE_VOLUMES = "DescribeVolumes", Read, Always, [];
    DESCRIBE_MODIFICATIONS = "DescribeVolumesModifications", Read, Always, [Resizing];
    DESCRIBE_VOLUME_STATUS = "DescribeVolumeStatus", Read, Always, [Health];
    DETACH_VOLUME = "DetachVolume", OTHER_WRITES, IfThrottled, [];
    ENABLE_FAST_RESTORES = "EnableFastSnapshotRestores", OTHER_WRITES, Always, [FastRestore];
    FAILOVER_VOLUMES = "FailoverVolumes", OTHER_WRITES, IfThrottled, [MultiAz];
    LOCK_SNAPSHOT = "LockSnapshot", OTHER_WRITES, Always, [SnapshotLocks];
    MODIFY_VOLUME = "ModifyVolume", OTHER_WRITES, IfThrottled, [Resizing];
}

/// What the caller must be allowed on the KMS key of an encrypted volume.
pub(crate) const KEY_PERMISSIONS: &str =
    "kms:CreateGrant, kms:Decrypt, kms:DescribeKey, kms:GenerateDataKeyWithoutPlaintext, kms:ReEncrypt*";

impl Action {
    pub fn named(name: &str) -> Option<&'static Self> {
        ALL.iter().find(|action| action.name == name)
    }

    /// Says which features need it. `None` if the driver cannot work without it.
    pub fn needed_for(&self) -> Option<String> {
        let meanings: Vec<_> = self.features.iter().map(|feature| feature.meaning()).collect();
        (!meanings.is_empty()).then(|| meanings.join(" and "))
    }

    /// Whether a driver that has just these features needs it.
    pub(super) fn serves(&self, features: &[Feature]) -> bool {
        let builds_on_snapshots = |feature| {
            matches!(
                feature,
                GroupSnapshots | Schedules | RegionCopies | Restores | FastRestore | SnapshotLocks
            )
        };
        let needs = |own: &Feature| {
            features.iter().any(|it| it == own || (*own == Snapshots && builds_on_snapshots(*it)))
        };
        self.features.is_empty() || self.features.iter().any(needs)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_shipped_policy_allows_exactly_these_actions() {
        let policy: serde_json::Value =
            serde_json::from_str(include_str!("../../deploy/iam-policy.json")).unwrap();
        let lists = policy["Statement"].as_array().unwrap().iter().map(|statement| &statement["Action"]);
        let allowed: BTreeSet<_> = lists
            .flat_map(|list| list.as_array().unwrap())
            .map(|name| name.as_str().unwrap().to_owned())
            .collect();
        assert_eq!(allowed, ALL.iter().map(|action| format!("ec2:{}", action.name)).collect());
    }

    #[test]
    fn the_docs_say_what_each_action_is_needed_for() {
        let rows = include_str!("../../docs/iam.md").lines().filter_map(|line| line.strip_prefix("| `ec2:"));
        let cells = rows.map(|row| row.split('|').map(|cell| cell.trim_matches([' ', '`'])));
        let documented: BTreeSet<_> =
            cells.map(|mut row| (row.next().unwrap(), row.next().unwrap().to_owned())).collect();
        assert_eq!(
            documented,
            ALL.iter().map(|action| (action.name, action.needed_for().unwrap_or("always".into()))).collect()
        );
    }
}
