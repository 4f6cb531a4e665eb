//! Advice for a call that IAM denied. The policies for this driver allow most calls only on tagged resources,
//! so the cause is more often a missing tag than a missing action.

use std::time::Duration;

use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};

use super::{Action, Ec2, Failure};
use crate::model::{
    InstanceId, Map, SnapshotId, VolumeId, quoted,
    tags::{CLUSTER_NAME, MANAGED},
};

/// The denial is the answer in any case, so it waits only this long for better advice.
const READ_TIMEOUT: Duration = Duration::from_secs(2);

/// What IAM refused the call on.
#[derive(Clone, Debug, PartialEq)]
enum Target {
    /// A volume or a snapshot, and its tags if they could be read.
    Existing(String, Option<Map>),
    Instance(InstanceId),
    /// The volume or snapshot that the call would have made.
    New,
    Unknown,
}

impl Ec2 {
    /// Like [`Self::call`], for a call that a policy may allow or deny by the tags of `resource`.
    pub(super) async fn call_on<T, E, F>(
        &self,
        resource: Option<&str>,
        action: &Action,
        request: impl Fn() -> F,
    ) -> Result<T, Failure>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
        F: Future<Output = Result<T, SdkError<E>>>,
    {
        self.explaining_denial(resource, self.call_about(resource, action, request).await).await
    }

    pub(super) async fn explaining_denial<T>(
        &self,
        resource: Option<&str>,
        outcome: Result<T, Failure>,
    ) -> Result<T, Failure> {
        let failure = match outcome {
            Err(failure) if failure.is_denied_by_policy() => failure,
            outcome => return outcome,
        };
        let target = Box::pin(self.target(named_resource(&failure.message).or(resource))).await;
        let advice = advice(&failure, &target);
        Err(failure.advising(advice))
    }

    async fn target(&self, resource: Option<&str>) -> Target {
        let Some(resource) = resource else { return Target::Unknown };
        if resource == "*" {
            return Target::New;
        }
        if let Ok(instance) = resource.parse() {
            return Target::Instance(instance);
        }
        let tags = async {
            match (resource.parse::<VolumeId>(), resource.parse::<SnapshotId>()) {
                (Ok(id), _) => Some(self.volume(&id).await.ok()?.value?.tags),
                (_, Ok(id)) => Some(self.snapshot(&id).await.ok()?.value?.tags),
                _ => None,
            }
        };
        Target::Existing(resource.to_owned(), tokio::time::timeout(READ_TIMEOUT, tags).await.ok().flatten())
    }
}

/// Returns the id, or `*`, that ends the ARN in EC2's message. Not every denial has one.
fn named_resource(message: &str) -> Option<&str> {
    let arn = message.split_once("on resource: ")?.1.split_whitespace().next()?;
    let (kind, id) = arn.rsplit_once(':')?.1.trim_end_matches('.').split_once('/')?;
    let is_plain = id == "*" || id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    (is_plain && ["volume", "snapshot", "instance"].contains(&kind)).then_some(id)
}

/// Returns the action in EC2's message, which is CreateTags if it was the tags of a new resource that IAM
/// refused.
fn named_action(message: &str) -> Option<&str> {
    let mut names = message.split_whitespace().filter_map(|word| word.strip_prefix("ec2:"));
    names.find_map(Action::named).map(|action| action.name)
}

fn advice(failure: &Failure, target: &Target) -> String {
    let action = named_action(&failure.message).unwrap_or(failure.action);
    let allow = format!("allow ec2:{action} in the controller's IAM policy");
    let if_scoped = "if that policy is scoped to a cluster";
    match target {
        _ if failure.says("explicit deny") => {
            format!("a policy denies ec2:{action} explicitly, so have that statement changed")
        }
        _ if failure.says("service control policy") || failure.says("permissions boundary") => {
            format!("have ec2:{action} allowed in the policy that this message names")
        }
        Target::Existing(id, Some(tags)) if tags.get(MANAGED).is_none_or(|value| value != "true") => format!(
            "the usual IAM policies cover only tagged resources, so tag {id} with {MANAGED}=true, and under a \
             policy that is scoped to a cluster, with {CLUSTER_NAME}=NAME"
        ),
        Target::Existing(id, Some(tags)) => {
            let allow = match action {
                "CreateTags" if id.starts_with("vol-") => {
                    format!("{allow} (AmazonEBSCSIDriverPolicyV2 does, but not AmazonEBSCSIDriverPolicy)")
                }
                _ => allow,
            };
            match tags.get(CLUSTER_NAME) {
                None => format!("{allow}, or {if_scoped}, tag {id} with {CLUSTER_NAME}=NAME"),
                Some(name) => format!("{allow}, for the resources of cluster {}", quoted(name)),
            }
        }
        Target::Existing(id, None) => {
            format!("{allow}, or if that policy covers only tagged resources, tag {id} with {MANAGED}=true")
        }
        Target::Instance(id) => format!("{allow}, or {if_scoped}, tag {id} with {CLUSTER_NAME}=NAME"),
        Target::New => {
            format!(
                "{allow}, or {if_scoped}, have the new resource tagged {CLUSTER_NAME}=NAME, as --cluster-id=NAME does"
            )
        }
        Target::Unknown => allow,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ec2::Class;

    #[test]
    fn the_advice_follows_what_ec2_says_was_denied() {
        let untagged = Target::Existing("vol-1".to_owned(), Some(Map::new()));
        for (action, arn, reason, resource, target, words) in [
            (
                "CreateVolume",
                "::snapshot/snap-1",
                "",
                Some("snap-1"),
                &Target::Unknown,
                "allow ec2:CreateVolume",
            ),
            ("CreateTags", ":1:volume/*", "", Some("*"), &Target::New, "allow ec2:CreateTags"),
            ("CreateVolume", ":1:volume/vol-1", "", Some("vol-1"), &untagged, "tag vol-1 with"),
            (
                "CreateVolume",
                ":1:volume/vol-1",
                "with an explicit deny",
                Some("vol-1"),
                &untagged,
                "explicitly",
            ),
            (
                "CreateVolume",
                ":1:key/k",
                "because no permissions boundary allows it",
                None,
                &untagged,
                "names",
            ),
        ] {
            let message = format!(
                "User: arn:aws:sts::1:assumed-role/r/s is not authorized to perform: ec2:{action} on resource: \
                 arn:aws:ec2:us-east-1{arn} {reason}"
            );
            assert_eq!(named_resource(&message), resource);
            let failure = Failure::new("CreateVolume", Class::Denied, "UnauthorizedOperation", message);
            assert!(advice(&failure, target).contains(words), "{}", advice(&failure, target));
        }
    }
}
