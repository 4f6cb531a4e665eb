//! CreateVolume, CopyVolumes and DeleteVolume, with client tokens and quotas.

use sha2::{Digest, Sha256};

use super::volume_types::{Performance, check_on_outpost, has_provisioned_iops};
use super::{ApiError, Request, Xml, render};
use crate::sandbox::ACCOUNT;
use crate::sandbox::disks::Content;
use crate::sandbox::faults::Effect;
use crate::sandbox::model::{Model, OtherZoneToken, Zone};
use crate::sandbox::resources::{
    Millis, ModificationState, Settings, SnapshotState, Tags, Volume, VolumeState,
};
use crate::sandbox::transitions::Event;
use crate::sandbox::world::{HOUR, TokenUse, World};

const TOKEN_LIFETIME: Millis = 12 * HOUR;
pub const DEFAULT_KEY: &str = "alias/aws/ebs";
const LARGEST_NOISE_GIB: u32 = 4;
const MULTI_AZ: &str = "MultiAvailabilityZoneConfiguration";

impl Volume {
    /// An empty, unencrypted volume that has no id yet.
    pub(in crate::sandbox) fn draft(zone: &str, settings: Settings) -> Self {
        Self {
            id: String::new(),
            state: VolumeState::Creating,
            zone: zone.into(),
            standby_zone: None,
            failing_over: false,
            outpost_arn: None,
            settings,
            kms_key: None,
            snapshot_id: None,
            source_volume_id: None,
            initialization_rate: None,
            fast_restored: false,
            initializing: false,
            impaired: false,
            created_at: 0,
            unlisted_at: None,
            tags: Tags::new(),
            attachments: Vec::new(),
            modifications: Vec::new(),
        }
    }
}

pub fn create_volume(world: &mut World, request: &Request, xml: &mut Xml) -> Result<(), ApiError> {
    let volume = provide(world, request, plan_volume)?;
    render::volume(xml, &volume, &world.model);
    Ok(())
}

pub fn copy_volumes(world: &mut World, request: &Request, xml: &mut Xml) -> Result<(), ApiError> {
    let volume = provide(world, request, plan_copy)?;
    xml.list("volumeSet", [&volume], |xml, volume| render::volume(xml, volume, &world.model));
    Ok(())
}

pub fn delete_volume(world: &mut World, request: &Request, xml: &mut Xml) -> Result<(), ApiError> {
    let id = request.required("VolumeId")?;
    let volume = world.volume(id)?;
    if let Some(attachment) = volume.attachments.first() {
        let holder = &attachment.instance_id;
        return Err(ApiError::new("VolumeInUse", format!("Volume {id} is currently attached to {holder}")));
    }
    if !matches!(volume.state, VolumeState::Available | VolumeState::Error) {
        return Err(ApiError::incorrect_state(id, volume.state.as_str()));
    }
    world.update_volume(id, |volume| volume.state = VolumeState::Deleting);
    world.schedule(world.model.timing.delete, Event::Deleted(id.into()));
    xml.text("return", true);
    Ok(())
}

/// Returns the zone given by the parameter `name`, or by `name` with `Id` appended. The request must have
/// exactly one of the two.
pub fn named_zone<'a>(model: &'a Model, request: &Request, name: &str) -> Result<&'a Zone, ApiError> {
    let (found, asked) = match (request.get(name), request.get(&format!("{name}Id"))) {
        (Some(zone), None) => (model.zone(zone), zone),
        (None, Some(id)) => (model.zones.iter().find(|zone| zone.id == id), id),
        (None, None) => return Err(ApiError::missing(name)),
        (Some(_), Some(_)) => {
            return Err(ApiError::combination(format!("Specify {name} or {name}Id, not both.")));
        }
    };
    found.ok_or_else(|| ApiError::new("InvalidZone.NotFound", format!("The zone '{asked}' does not exist.")))
}

/// EC2 reports a KMS key by its ARN, even if the request gave an id or an alias.
pub fn key_arn(region: &str, key: &str) -> String {
    match key.split_once("alias/") {
        Some((_, alias)) => key_arn(region, &hex::encode(&Sha256::digest(alias)[..16])),
        None if key.starts_with("arn:") => key.into(),
        None => format!("arn:aws:kms:{region}:{ACCOUNT}:key/{key}"),
    }
}

pub fn choose_key(
    world: &World,
    request: &Request,
    inherited: Option<&str>,
) -> Result<Option<String>, ApiError> {
    match (request.flag("Encrypted")?, request.get("KmsKeyId")) {
        (Some(true), Some(key)) => Ok(Some(key_arn(world.name, key))),
        (_, Some(_)) => Err(ApiError::new(
            "InvalidParameterDependency",
            "The parameter KmsKeyId requires the parameter Encrypted to be set.",
        )),
        (Some(false), None) if inherited.is_some() => {
            Err(ApiError::combination("What is made from an encrypted source cannot be unencrypted."))
        }
        (asked, None) => {
            let encrypted = asked == Some(true) || world.model.rules.encrypt_by_default;
            Ok(inherited.or(encrypted.then_some(DEFAULT_KEY)).map(|key| key_arn(world.name, key)))
        }
    }
}

fn choose_settings(request: &Request, source_gib: Option<u32>) -> Result<Settings, ApiError> {
    let size_gib =
        request.number("Size")?.or(source_gib).ok_or_else(|| ApiError::missing("size or snapshotId"))?;
    if let Some(least) = source_gib.filter(|&least| size_gib < least) {
        return Err(ApiError::invalid(format!(
            "Volume of {size_gib}GiB is smaller than its source, expect size >= {least}GiB"
        )));
    }
    Performance::asked(request)?.settle(request.get("VolumeType").unwrap_or("gp2"), size_gib)
}

fn choose_standby(model: &Model, request: &Request, active: &Zone) -> Result<Option<String>, ApiError> {
    if !request.params.keys().any(|name| name.starts_with(MULTI_AZ)) {
        return Ok(None);
    }
    if request.required(&format!("{MULTI_AZ}.ConfigurationType"))? != "multi-az-1" {
        return Err(ApiError::invalid("The Multi-AZ configuration type must be multi-az-1."));
    }
    let standby =
        named_zone(model, request, &format!("{MULTI_AZ}.StandbyAvailabilityZone.1.AvailabilityZone"))?;
    let several = request.params.keys().any(|name| name.contains(".StandbyAvailabilityZone.2."));
    if several || standby.name == active.name {
        return Err(ApiError::invalid(
            "A Multi-AZ volume needs exactly one standby zone, other than its own.",
        ));
    }
    Ok(Some(standby.name.clone()))
}

pub fn plan_volume(world: &World, request: &Request) -> Result<Volume, ApiError> {
    let zone = named_zone(&world.model, request, "AvailabilityZone")?;
    let snapshot = request.get("SnapshotId").map(|id| world.snapshot(id)).transpose()?;
    if let Some(snapshot) = snapshot.filter(|snapshot| snapshot.state != SnapshotState::Completed) {
        return Err(ApiError::incorrect_state(&snapshot.id, snapshot.state.as_str()));
    }
    let settings = choose_settings(request, snapshot.map(|snapshot| snapshot.size_gib))?;
    if zone.local && !matches!(settings.volume_type.as_str(), "gp2" | "gp3" | "io1" | "st1" | "sc1") {
        return Err(type_not_offered(&zone.name, &settings.volume_type));
    }
    let outpost_arn = request.get("OutpostArn");
    if outpost_arn.is_some() {
        check_on_outpost(&settings)?;
    }
    let initialization_rate = request.number("VolumeInitializationRate")?;
    if initialization_rate.is_some_and(|rate| !(100..=300).contains(&rate)) {
        return Err(ApiError::invalid("The volume initialization rate must be from 100 to 300 MiB/s."));
    }
    if initialization_rate.is_some() && (snapshot.is_none() || zone.local || outpost_arn.is_some()) {
        return Err(ApiError::combination(
            "A volume initialization rate needs a snapshot, and is not supported in Local Zones or on Outposts.",
        ));
    }
    let fast_restored = initialization_rate.is_none()
        && snapshot.is_some_and(|it| it.fast_restore_zones.contains(&zone.name));
    Ok(Volume {
        standby_zone: choose_standby(&world.model, request, zone)?,
        outpost_arn: outpost_arn.map(Into::into),
        kms_key: choose_key(world, request, snapshot.and_then(|snapshot| snapshot.kms_key.as_deref()))?,
        snapshot_id: snapshot.map(|snapshot| snapshot.id.clone()),
        initialization_rate,
        fast_restored,
        initializing: snapshot.is_some() && !fast_restored,
        tags: request.creation_tags("volume")?,
        ..Volume::draft(&zone.name, settings)
    })
}

fn plan_copy(world: &World, request: &Request) -> Result<Volume, ApiError> {
    let id = request.required("SourceVolumeId")?;
    let source = world.volume(id)?;
    let is_copying = |volume: &&Volume| volume.initializing && volume.source_volume_id.is_some();
    if !source.is_usable() {
        return Err(ApiError::incorrect_state(id, source.state.as_str()));
    }
    if source.modifications.last().is_some_and(|last| last.state == ModificationState::Modifying) {
        return Err(ApiError::incorrect_state(id, "modifying"));
    }
    if is_copying(&source) {
        return Err(ApiError::incorrect_state(id, "initializing"));
    }
    if source.outpost_arn.is_some() {
        return Err(ApiError::new("UnsupportedOperation", "Volumes on Outposts cannot be copied."));
    }
    let copies: Vec<_> = world.state.volumes.all().filter(is_copying).collect();
    if copies.len() >= world.model.quotas.copies
        || copies.iter().any(|it| it.source_volume_id.as_deref() == Some(id))
    {
        return Err(ApiError::new(
            "CopyVolumesLimitExceeded",
            "Too many copies are in progress for this volume or Region. Wait for one to be initialized.",
        ));
    }
    Ok(Volume {
        kms_key: choose_key(world, request, source.kms_key.as_deref())?,
        source_volume_id: Some(id.into()),
        initializing: true,
        tags: request.creation_tags("volume")?,
        ..Volume::draft(&source.zone, choose_settings(request, Some(source.settings.size_gib))?)
    })
}

fn type_not_offered(zone: &str, volume_type: &str) -> ApiError {
    ApiError::new(
        "VolumeTypeNotAvailableInZone",
        format!("The volume type {volume_type} is not available in {zone}."),
    )
}

/// Returns the volume that was already created with this client token, or else creates the planned one.
fn provide(
    world: &mut World,
    request: &Request,
    plan: fn(&World, &Request) -> Result<Volume, ApiError>,
) -> Result<Volume, ApiError> {
    let token = request.get("ClientToken");
    if token.is_some_and(|token| token.len() > 64 || !token.is_ascii()) {
        return Err(ApiError::invalid("A client token is at most 64 ASCII characters."));
    }
    let parameters = fingerprint(request)?;
    if let Some(volume) = replay(world, request, &parameters)? {
        if world.model.rules.quota_before_replay {
            check_quotas(world, &volume.settings)?;
        }
        return Ok(volume);
    }
    let volume = plan(world, request)?;
    check_quotas(world, &volume.settings)?;
    let volume = make(world, request, volume)?;
    if let Some(token) = token {
        let used =
            TokenUse { volume_id: volume.id.clone(), zone: volume.zone.clone(), parameters, at: world.now };
        let uses = world.state.tokens.entry(token.into()).or_default();
        uses.retain(|earlier| world.now < earlier.at + TOKEN_LIFETIME);
        uses.push(used);
    }
    Ok(volume)
}

/// Hashes the parameters that must be the same when a client token is used again. The zone is left out, and
/// the order of the tags does not matter.
fn fingerprint(request: &Request) -> Result<String, ApiError> {
    let ignored = ["AvailabilityZone", "ClientToken", "DryRun", "TagSpecification"];
    let compared: Vec<_> = request
        .params
        .iter()
        .filter(|(name, _)| !ignored.iter().any(|prefix| name.starts_with(prefix)))
        .collect();
    Ok(hex::encode(Sha256::digest(format!("{compared:?} {:?}", request.creation_tags("volume")?))))
}

fn replay(world: &World, request: &Request, parameters: &str) -> Result<Option<Volume>, ApiError> {
    let Some(uses) = request.get("ClientToken").and_then(|token| world.state.tokens.get(token)) else {
        return Ok(None);
    };
    let zone = match request.action() {
        "CreateVolume" => Some(named_zone(&world.model, request, "AvailabilityZone")?),
        _ => None,
    };
    let same_zone = |used: &TokenUse| zone.is_none_or(|zone| zone.name == used.zone);
    let rule = world.model.rules.other_zone_token;
    let mut current = uses.iter().filter(|used| world.now < used.at + TOKEN_LIFETIME);
    let Some(used) = current.find(|used| rule != OtherZoneToken::SecondVolume || same_zone(used)) else {
        return Ok(None);
    };
    let repeated = used.parameters == parameters && (rule != OtherZoneToken::Mismatch || same_zone(used));
    let message = match world.volume(&used.volume_id) {
        Ok(volume) if repeated => return Ok(Some(volume.clone())),
        Err(_) if repeated => {
            "The client token you have provided is associated with a resource that is already deleted. \
             Please use a different client token."
        }
        _ => {
            "Parameters on this idempotent request are inconsistent with parameters used in previous request(s)."
        }
    };
    Err(ApiError::new("IdempotentParameterMismatch", message))
}

fn check_quotas(world: &World, added: &Settings) -> Result<(), ApiError> {
    let total = |measure: fn(&Settings) -> u32| -> u64 {
        let live = world.state.volumes.all().filter(|volume| volume.is_live()).map(|volume| &volume.settings);
        live.chain([added]).map(|settings| u64::from(measure(settings))).sum()
    };
    let provisioned = |it: &Settings| it.iops.filter(|_| has_provisioned_iops(&it.volume_type)).unwrap_or(0);
    if let Some(quota) = world.model.quotas.storage_gib.filter(|&quota| total(|it| it.size_gib) > quota) {
        let message = format!("You have exceeded your maximum storage limit of {quota} GiB in this region.");
        return Err(ApiError::new("VolumeLimitExceeded", message));
    }
    if let Some(quota) = world.model.quotas.provisioned_iops.filter(|&quota| total(provisioned) > quota) {
        let message = format!("You have exceeded your limit of {quota} provisioned IOPS in this region.");
        return Err(ApiError::new("MaxIOPSLimitExceeded", message));
    }
    Ok(())
}

fn make(world: &mut World, request: &Request, draft: Volume) -> Result<Volume, ApiError> {
    let volume = Volume { id: world.new_id("vol"), created_at: world.now, ..draft };
    let Volume { id, zone, settings, kms_key, .. } = &volume;
    let mut subjects = request.values();
    subjects.extend([zone.as_str(), &settings.volume_type]);
    subjects.extend(kms_key.as_deref());
    let lacks_re_encrypt = volume.snapshot_id.is_some()
        && world.hazards.keys_without_re_encrypt.iter().any(|key| Some(key_arn(world.name, key)) == *kms_key);
    let mut triggers = |effect| world.faults.triggers(&effect, request.action(), &subjects);
    if triggers(Effect::TypeNotOffered) {
        return Err(type_not_offered(zone, &settings.volume_type));
    }
    if triggers(Effect::NoCapacity) {
        let message =
            format!("There is not enough capacity in {zone} to fulfill your EBS volume provision request.");
        return Err(ApiError::new("InsufficientVolumeCapacity", message));
    }
    let ending = match () {
        () if lacks_re_encrypt => Event::Vanished,
        () if kms_key.is_some() && triggers(Effect::BrokenKey) => Event::Vanished,
        () if triggers(Effect::EndsInFailure) => Event::CreationFailed,
        () => Event::Created,
    };
    let noisy =
        kms_key.is_some() && world.model.rules.encrypted_noise && settings.size_gib <= LARGEST_NOISE_GIB;
    let content = match volume.snapshot_id.as_ref().or(volume.source_volume_id.as_ref()) {
        Some(source) => Content::CopyOf(source),
        None if noisy => Content::Noise,
        None => Content::Zeros,
    };
    world.disks.create(id, settings.size_gib, content)?;
    world.state.volumes.insert(id, world.now, volume.clone());
    let takes = world.schedule(world.model.timing.create, ending(id.clone()));
    world.transition_time += takes;
    Ok(volume)
}
