//! IAM: the permissions that a call needs, and whether a policy grants them.

mod document;
mod managed;

use std::collections::BTreeMap;

pub use document::Policy;

use super::ACCOUNT;
use super::api::{ApiError, Request};
use super::resources::Tags;
use super::world::World;

/// One action on one resource.
struct Access {
    action: String,
    resource: String,
    /// The values of the condition keys, by their names in lower case.
    context: BTreeMap<String, Vec<String>>,
}

impl Access {
    fn new(region: &str, action: &str, kind: &str, id: &str) -> Self {
        let account = if kind == "snapshot" { "" } else { ACCOUNT };
        let resource =
            if kind.is_empty() { "*".into() } else { format!("arn:aws:ec2:{region}:{account}:{kind}/{id}") };
        Self { action: format!("ec2:{action}"), resource, context: BTreeMap::new() }
    }

    fn with(mut self, key: &str, value: &str) -> Self {
        self.context.entry(key.to_lowercase()).or_default().push(value.into());
        self
    }

    fn with_tags(self, prefix: &str, tags: &Tags) -> Self {
        tags.iter().fold(self, |access, (key, value)| access.with(&format!("{prefix}/{key}"), value))
    }

    fn on_resource_with(self, tags: &Tags) -> Self {
        self.with_tags("aws:ResourceTag", tags).with_tags("ec2:ResourceTag", tags)
    }

    fn requesting(self, tags: &Tags) -> Self {
        tags.keys()
            .fold(self.with_tags("aws:RequestTag", tags), |access, key| access.with("aws:TagKeys", key))
    }
}

/// The ids of the existing resources that a call touches.
fn resource_ids<'a>(world: &'a World, request: &'a Request) -> Vec<&'a str> {
    let mut ids = request.resource_ids();
    ids.extend(request.list("SourceSnapshotId"));
    if let Some(instance) =
        request.get("InstanceSpecification.InstanceId").and_then(|id| world.instance(id).ok())
    {
        let excluded = request.list("InstanceSpecification.ExcludeDataVolumeId");
        ids.extend(instance.volume_ids.iter().map(String::as_str).filter(|id| !excluded.contains(id)));
    }
    ids
}

/// CopySnapshot also needs its source, which may be in the other region.
fn source_of_copy(world: &World, request: &Request) -> Option<Access> {
    let home = world.region(request.get("SourceRegion")?)?;
    let source = home.snapshot(request.get("SourceSnapshotId")?).ok()?;
    Some(Access::new(home.name, request.action(), "snapshot", &source.id).on_resource_with(&source.tags))
}

fn needs(world: &World, request: &Request) -> Result<Vec<Access>, ApiError> {
    let action = request.action();
    if request.is_read() {
        return Ok(vec![Access::new(world.name, action, "", "")]);
    }
    let named = request.tag_list("Tag").into_iter();
    let named: Tags = named.map(|(key, value)| (key.into(), value.unwrap_or_default().into())).collect();
    let mut needs = Vec::new();
    for id in resource_ids(world, request) {
        // Skip a resource that does not exist. The action then fails with "not found".
        let Ok(tags) = world.tags(id) else { continue };
        let kind = match id.split('-').next() {
            Some("vol") => "volume",
            Some("snap") => "snapshot",
            _ => "instance",
        };
        needs.push(Access::new(world.name, action, kind, id).on_resource_with(tags).requesting(&named));
    }
    needs.extend(source_of_copy(world, request));
    let made = match action {
        "CreateVolume" | "CopyVolumes" => "volume",
        "CreateSnapshot" | "CreateSnapshots" | "CopySnapshot" => "snapshot",
        _ => return Ok(needs),
    };
    let tags = request.creation_tags(made)?;
    needs.push(Access::new(world.name, action, made, "*").requesting(&tags));
    if !tags.is_empty() {
        needs.push(
            Access::new(world.name, "CreateTags", made, "*")
                .requesting(&tags)
                .with("ec2:CreateAction", action),
        );
    }
    Ok(needs)
}

impl Policy {
    pub(super) fn authorize(&self, world: &World, request: &Request) -> Result<(), ApiError> {
        let action = format!("ec2:{}", request.action());
        let mut needs = needs(world, request)?
            .into_iter()
            .map(|it| it.with("aws:RequestedRegion", world.name))
            .map(|it| it.with_tags("aws:PrincipalTag", &self.principal_tags));
        let (action, resource) = match needs.find(|access| !self.allows(access)) {
            Some(denied) => (denied.action, denied.resource),
            None if self.may_allow(&action) => return Ok(()),
            None => (action, "*".into()),
        };
        let message = format!(
            "You are not authorized to perform this operation. No identity-based policy allows {action} on \
             resource: {resource}"
        );
        Err(ApiError::new("UnauthorizedOperation", message))
    }
}
