//! The EC2 query API. A call passes through faults, throttling and IAM, and then its action runs.

mod attach;
mod copy_snapshot;
mod create;
mod describe;
mod error;
mod hazards;
mod modify;
mod outages;
mod render;
mod request;
mod select;
mod snapshots;
mod tags;
mod volume_types;
mod xml;

pub use create::key_arn;
pub use error::ApiError;
pub use request::Request;
pub use select::matches_pattern;
pub use volume_types::Performance;
use xml::Xml;

use super::calls::Call;
use super::faults::Effect;
use super::resources::Millis;
use super::world::World;

pub struct Reply {
    pub status: u16,
    pub at: Millis,
    pub body: String,
}

pub enum Answer {
    Reply(Reply),
    /// The connection breaks.
    Broken,
    Hung,
}

/// Carries out an action, and writes the elements of its response.
type Action = fn(&mut World, &Request, &mut Xml) -> Result<(), ApiError>;

fn action(name: &str) -> Option<Action> {
    Some(match name {
        "AttachVolume" => attach::attach_volume,
        "CopySnapshot" => copy_snapshot::copy_snapshot,
        "CopyVolumes" => create::copy_volumes,
        "CreateSnapshot" => snapshots::create_snapshot,
        "CreateSnapshots" => snapshots::create_snapshots,
        "CreateTags" => tags::create_tags,
        "CreateVolume" => create::create_volume,
        "DeleteSnapshot" => snapshots::delete_snapshot,
        "DeleteTags" => tags::delete_tags,
        "DeleteVolume" => create::delete_volume,
        "DescribeAvailabilityZones" => describe::availability_zones,
        "DescribeInstanceTypes" => describe::instance_types,
        "DescribeInstances" => describe::instances,
        "DescribeSnapshots" => describe::snapshots,
        "DescribeVolumeStatus" => describe::volume_status,
        "DescribeVolumes" => describe::volumes,
        "DescribeVolumesModifications" => describe::modifications,
        "DetachVolume" => attach::detach_volume,
        "EnableFastSnapshotRestores" => snapshots::enable_fast_restores,
        "FailoverVolumes" => modify::failover_volumes,
        "LockSnapshot" => snapshots::lock_snapshot,
        "ModifyVolume" => modify::modify_volume,
        _ => return None,
    })
}

/// Whether `pattern` is an action that the sandbox serves. Any pattern with a wildcard is accepted.
pub fn is_action(pattern: &str) -> bool {
    pattern.contains('*') || action(pattern).is_some()
}

impl World {
    pub fn draw_fault(&mut self, request: &Request) -> Option<Effect> {
        if let Some(effect) = self.faults.take(request.action(), &request.values(), Effect::hits_call) {
            return Some(effect);
        }
        let chaos = self.model.chaos;
        Some(match () {
            () if self.chance(chaos.throttle) => Effect::Error("RequestLimitExceeded".into()),
            () if self.chance(chaos.error_before) => Effect::Error("Unavailable".into()),
            () if self.chance(chaos.error_after) => Effect::ErrorAfter("InternalError".into()),
            () if self.chance(chaos.lost_reply) => Effect::LostReply,
            () => return None,
        })
    }

    pub fn answer(&mut self, request: Request, fault: Option<&Effect>) -> Answer {
        let request_id = format!("{:032x}", self.rng.u128(..));
        let result = match fault {
            Some(Effect::Hang) => None,
            Some(Effect::Error(code)) => Some(Err(ApiError::injected(code))),
            _ => Some(self.execute(&request, &request_id)),
        };
        let executed = matches!(result, Some(Ok(_)));
        let hangs = match &result {
            Some(result) => result.as_ref().is_err_and(|error| error.code == outages::HUNG),
            None => true,
        };
        let result = match fault {
            _ if hangs => None,
            Some(Effect::LostReply) => None,
            Some(Effect::ErrorAfter(code)) => Some(Err(ApiError::injected(code))),
            _ => result,
        };
        let outcome = match &result {
            Some(Ok(_)) => "ok",
            Some(Err(error)) => &error.code,
            None if hangs => outages::HUNG,
            None => "lost",
        };
        tracing::debug!(action = request.action(), outcome, "EC2 call");
        self.calls.record(Call {
            at: self.now,
            action: request.action().into(),
            outcome: outcome.into(),
            executed,
            params: if request.is_read() { Default::default() } else { request.params },
            caller: request.caller,
        });
        let Some(result) = result else { return if hangs { Answer::Hung } else { Answer::Broken } };
        Answer::Reply(match result {
            Ok(body) => Reply { status: 200, at: self.now, body },
            Err(error) => Reply { status: error.status(), at: self.now, body: error.to_xml(&request_id) },
        })
    }

    fn execute(&mut self, request: &Request, request_id: &str) -> Result<String, ApiError> {
        self.check_region_is_not_lost()?;
        let name = request.action();
        let action = action(name).ok_or_else(|| {
            ApiError::new("InvalidAction", format!("The action {name} is not valid for this web service."))
        })?;
        if self.model.rate_limits.is_some_and(|limits| !self.buckets.admit(limits, request, self.now)) {
            return Err(ApiError::injected("RequestLimitExceeded"));
        }
        if let Some(policy) = &self.model.policy {
            policy.authorize(self, request)?;
        }
        self.check_names_nothing_lost(request)?;
        if request.flag("DryRun")? == Some(true) {
            // A dry run checks its parameters, because clients read a volume type's limits from the error.
            if name == "CreateVolume" {
                create::plan_volume(self, request)?;
            }
            return Err(ApiError::new(
                "DryRunOperation",
                "Request would have succeeded, but DryRun flag is set.",
            ));
        }
        self.check_zones_are_up(request)?;
        self.check_ids_are_known(request)?;
        let mut xml = Xml::default();
        xml.text("requestId", request_id);
        action(self, request, &mut xml)?;
        Ok(xml.into_document(&format!("{name}Response")))
    }
}
