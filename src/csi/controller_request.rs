//! Converts the Controller service's requests to the types that the `controller` module takes.

use super::{
    pb::{self, volume_content_source},
    preferred_filesystem,
    request::{self, required},
};
use crate::{
    controller::{CreateVolume, check_sharing},
    model::{
        Capability, Error, InstanceId, Result, SnapshotId, Source, VolumeContext, VolumeId,
        parameters::VolumeParameters, placement::Requirement, quoted, tags,
    },
};

pub fn create_volume(request: &pb::CreateVolumeRequest) -> Result<CreateVolume> {
    let name = name(&request.name)?;
    let capabilities =
        capabilities(&preferred_filesystem::applied(&request.volume_capabilities, &request.parameters)?)?;
    let parameters = VolumeParameters::new(&request.parameters, &request.mutable_parameters)?;
    let topology = request.accessibility_requirements.clone().unwrap_or_default();
    let segments =
        |entries: Vec<pb::Topology>| entries.into_iter().map(|entry| entry.segments).collect::<Vec<_>>();
    Ok(CreateVolume {
        name,
        range: request::capacity(request.capacity_range)?,
        is_shared: check_use(&capabilities, &parameters.context)?,
        parameters,
        topology: Requirement::new(&segments(topology.requisite), &segments(topology.preferred))?,
        source: request.volume_content_source.as_ref().map(source).transpose()?,
    })
}

/// A name is stored in a tag, which limits its length and its characters.
pub fn name(text: &str) -> Result<String> {
    request::about(required("name", text)?);
    let is_banned = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    if text.chars().count() > tags::LONGEST_VALUE || text.contains(is_banned) || text.trim() != text {
        return Err(Error::invalid(format!(
            "the name {} must be at most {} printable characters, with no space at either end",
            quoted(text),
            tags::LONGEST_VALUE
        )));
    }
    Ok(text.to_owned())
}

pub fn capabilities(given: &[pb::VolumeCapability]) -> Result<Vec<Capability>> {
    if given.is_empty() {
        return Err(Error::invalid("volume_capabilities is required"));
    }
    given.iter().map(|capability| request::capability(Some(capability))).collect()
}

/// Checks that a volume can have these capabilities, and returns whether several nodes will share it.
pub fn check_use(capabilities: &[Capability], context: &VolumeContext) -> Result<bool> {
    capabilities.iter().try_for_each(|capability| context.format.check(&capability.access))?;
    check_sharing(capabilities)
}

/// Parses the id of a volume that must exist. Callers return its error after checking the other fields,
/// because INVALID_ARGUMENT for a missing field takes precedence over NOT_FOUND.
pub fn existing_volume(text: &str) -> Result<VolumeId> {
    request::volume_id(text)?.ok_or_else(|| request::no_such_volume(text))
}

pub fn existing_snapshot(text: &str) -> Result<SnapshotId> {
    required("snapshot_id", text)?.parse().map_err(|error: Error| Error::not_found(error.message))
}

/// Returns `None` if the text is not an instance id, which means that the node does not exist.
pub fn node_id(text: &str) -> Result<Option<InstanceId>> {
    if text.starts_with("hyperpod-") {
        return Err(Error::invalid(format!("{} is a HyperPod node; these are not supported", quoted(text))));
    }
    Ok(text.parse().ok())
}

/// Checks text that a call is about to treat as the id of something that is gone. If the text only contains an
/// id, as a URL or an ARN does, success would leave that resource as it is.
pub(super) fn check_no_id_in(field: &str, text: &str) -> Result<()> {
    let text_in_lower_case = text.to_ascii_lowercase();
    let starts =
        ["vol-", "snap-", "i-", "group-"].into_iter().flat_map(|it| text_in_lower_case.match_indices(it));
    let mut ids = starts.filter_map(|(start, prefix)| {
        let (before, rest) = text_in_lower_case.split_at_checked(start)?;
        let digits = rest.bytes().skip(prefix.len()).take_while(u8::is_ascii_hexdigit).count();
        let is_word = !before.ends_with(|last: char| last.is_ascii_alphanumeric());
        let is_id = is_word && if prefix == "group-" { digits == 32 } else { matches!(digits, 8 | 17) };
        rest.get(..prefix.len() + digits).filter(|_| is_id)
    });
    match ids.next() {
        Some(id) if id == text => {
            Err(Error::invalid(format!("{field} is {id}, which is the id of another kind of resource")))
        }
        Some(id) => Err(Error::invalid(format!(
            "{field} {} is not a plain id; if it means {id} in the controller's region, give exactly that",
            quoted(text)
        ))),
        None => Ok(()),
    }
}

fn source(source: &pb::VolumeContentSource) -> Result<Source> {
    match &source.r#type {
        Some(volume_content_source::Type::Snapshot(from)) => {
            existing_snapshot(&from.snapshot_id).map(Source::Snapshot)
        }
        Some(volume_content_source::Type::Volume(from)) => source_volume(&from.volume_id).map(Source::Volume),
        None => Err(Error::invalid("volume_content_source names neither a snapshot nor a volume")),
    }
}

pub fn source_volume(text: &str) -> Result<VolumeId> {
    required("the source volume's id", text)?.parse().map_err(|_| request::no_such_volume(text))
}
