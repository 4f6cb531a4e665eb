//! CreateTags and DeleteTags.

use super::{ApiError, Request, Xml};
use crate::sandbox::resources::Tags;
use crate::sandbox::world::World;

pub fn check(tags: &Tags) -> Result<(), ApiError> {
    if tags.len() > 50 {
        return Err(ApiError::new("TagLimitExceeded", "A resource can have at most 50 tags."));
    }
    for (key, value) in tags {
        let problem = match key.chars().count() {
            0 => "is empty",
            129.. => "exceeds the maximum length of 128 characters",
            _ if key.to_ascii_lowercase().starts_with("aws:") => "begins with 'aws:', which is reserved",
            _ if value.chars().count() > 256 => {
                "has a value that exceeds the maximum length of 256 characters"
            }
            _ => continue,
        };
        return Err(ApiError::invalid(format!("Tag key '{key}' {problem}.")));
    }
    Ok(())
}

pub fn create_tags(world: &mut World, request: &Request, xml: &mut Xml) -> Result<(), ApiError> {
    request.required("Tag.1.Key")?;
    let added = request.tag_list("Tag");
    retag(world, request, xml, |tags| {
        tags.extend(added.iter().map(|&(key, value)| (key.into(), value.unwrap_or_default().into())));
    })
}

pub fn delete_tags(world: &mut World, request: &Request, xml: &mut Xml) -> Result<(), ApiError> {
    let removed = request.tag_list("Tag");
    let is_named = |key: &str, value: &str| {
        removed.iter().any(|&(named, only)| named == key && only.is_none_or(|only| only == value))
    };
    // A call that names no tag deletes them all.
    retag(world, request, xml, |tags| tags.retain(|key, value| !removed.is_empty() && !is_named(key, value)))
}

/// Changes the tags of all the resources or of none.
fn retag(
    world: &mut World,
    request: &Request,
    xml: &mut Xml,
    change: impl Fn(&mut Tags),
) -> Result<(), ApiError> {
    request.required("ResourceId.1")?;
    let mut changed = Vec::new();
    for id in request.list("ResourceId") {
        let mut tags = world.tags(id)?.clone();
        change(&mut tags);
        check(&tags)?;
        changed.push((id, tags));
    }
    for (id, tags) in changed {
        match id.split('-').next() {
            Some("vol") => world.update_volume(id, |volume| volume.tags = tags),
            Some("snap") => world.update_snapshot(id, |snapshot| snapshot.tags = tags),
            _ => world.update_instance(id, |instance| instance.tags = tags),
        }
    }
    xml.text("return", true);
    Ok(())
}

impl World {
    pub fn tags(&self, id: &str) -> Result<&Tags, ApiError> {
        match id.split('-').next() {
            Some("vol") => Ok(&self.volume(id)?.tags),
            Some("snap") => Ok(&self.snapshot(id)?.tags),
            Some("i") => Ok(&self.instance(id)?.tags),
            _ => Err(ApiError::new("InvalidID", format!("The ID '{id}' is not valid"))),
        }
    }
}
