//! CreateVolume: one name, one volume.
//!
//! Two things tie a name to its volume. The name tag lasts, but is searched by reads that lag. The
//! client token is exact, but expires, and is spent once its volume is deleted. So the tag is
//! searched first, and tokens are then tried in a fixed order, each only once the one before is
//! shown to be spent.

use std::{sync::Arc, time::Duration};

use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::{Controller, CreateVolume};
use crate::{
    ec2::{Failure, NewVolume},
    model::{
        Error, Kind, Result, Volume, VolumeId, VolumeState, listed,
        placement::Placement,
        quoted,
        tags::{self, Owner},
    },
};

impl Controller {
    pub async fn create_volume(&self, request: CreateVolume, deadline: Instant) -> Result<Volume> {
        request.check()?;
        let key = format!("volume {}", request.name);
        let workflow = |this: Self, request: Arc<CreateVolume>| {
            let key = key.clone();
            async move {
                let result = async {
                    let placement = this.placement(&request.topology).await?;
                    Create { controller: &this, request: &request, placement, key }.run().await
                };
                result
                    .await
                    .map_err(|error| error.context(format!("cannot create {}", quoted(&request.name))))
            }
        };
        self.run(&key, request, deadline, workflow).await
    }
}

struct Create<'a> {
    controller: &'a Controller,
    request: &'a CreateVolume,
    placement: Placement,
    key: String,
}

/// The last create of a name that EC2 answered.
#[derive(Clone)]
pub(super) struct Sent {
    call: Arc<NewVolume>,
    token_number: u32,
    /// The volume that a caller has been given.
    returned: Option<VolumeId>,
}

/// What became of one client token.
enum Token {
    Yielded(Box<Volume>),
    /// Its volume is deleted, or is not ours.
    Spent,
}

impl Create<'_> {
    async fn run(&self) -> Result<Volume> {
        let Controller { ec2, memory, .. } = self.controller;
        let name = &self.request.name;
        let began = Instant::now();
        let known = match memory.creates.get(name) {
            Some(earlier) => self.replay(&earlier).await?,
            None => self.find(memory.unseen_writes.get(&self.key), began).await?,
        };
        if let Some(volume) = known {
            return self.fitting(volume);
        }
        let calls = self.controller.plan(self.request, &self.placement).await?;
        ec2.sleep(memory.pause_for(&self.key)).await?;
        for number in memory.next_token.get(name).unwrap_or(1)..u32::MAX {
            match self.try_zones(&calls, number).await? {
                Token::Yielded(volume) => return Ok(*volume),
                Token::Spent => memory.next_token.set(name.clone(), number + 1),
            }
            ec2.note(format!("{number} earlier volumes had the name {}; retry", quoted(name)));
        }
        Err(Error::exhausted("the name has no client token left; use another"))
    }

    /// The quick way to answer a repeated request. A read could show a volume that was deleted a
    /// moment ago, but a replay of our own call sees the truth.
    async fn replay(&self, earlier: &Sent) -> Result<Option<Volume>> {
        let began = Instant::now();
        let Controller { ec2, memory, .. } = self.controller;
        let may_show = match ec2.create_volume(&earlier.call).await {
            Ok(reply) => match self.settle(earlier.clone(), reply).await? {
                Token::Yielded(volume) => return Ok(Some(*volume)),
                Token::Spent => None,
            },
            Err(failure) if is_spent(&failure) => None,
            Err(_) => Some(Instant::now()),
        };
        match may_show {
            Some(sent) => memory.unseen_writes.set(self.key.clone(), sent),
            None => memory.next_token.set(self.request.name.clone(), earlier.token_number + 1),
        }
        memory.creates.forget(&self.request.name);
        self.find(may_show, began).await
    }

    /// Our volume of this name, by its tag. It is believed only on a read newer than `began`, and
    /// its absence only on a read newer than `unseen`, a write that may have made it.
    async fn find(&self, unseen: Option<Instant>, began: Instant) -> Result<Option<Volume>> {
        let (ec2, name) = (&self.controller.ec2, &self.request.name);
        let mut poll = ec2.poll();
        loop {
            let reading = ec2.volumes_named(name).await?;
            let (is_fresh, shows_writes) =
                (reading.is_newer_than(began), unseen.is_none_or(|sent| reading.is_newer_than(sent)));
            let state = match self.only(reading.value) {
                Ok(None) if shows_writes => return Ok(None),
                Ok(None) => "an earlier attempt may have made it".to_owned(),
                Ok(Some(volume)) if is_fresh && volume.is_ready() => return Ok(Some(volume)),
                Ok(Some(volume)) if is_fresh && volume.state == VolumeState::Error => {
                    return Err(Error::internal(format!(
                        "{} has failed in EC2; delete it, and retry",
                        volume.id
                    )));
                }
                Ok(Some(volume)) => format!("{} has that name and shows as {}", volume.id, volume.state),
                Err(conflict) if is_fresh => return Err(conflict),
                Err(conflict) => conflict.message,
            };
            poll.waiting(format!("still confirming the volume named {} ({state}); retry", quoted(name)))
                .await?;
        }
    }

    /// Goes on to the next zone only when EC2 has definitely refused this one.
    async fn try_zones(&self, calls: &[NewVolume], token_number: u32) -> Result<Token> {
        let Controller { ec2, memory, .. } = self.controller;
        let mut refusals = Vec::new();
        for call in calls {
            let call = NewVolume { token: client_token(&self.request.name, token_number), ..call.clone() };
            let failure = match ec2.create_volume(&call).await {
                Ok(reply) => {
                    let sent = Sent { call: Arc::new(call), token_number, returned: None };
                    memory.creates.set(self.request.name.clone(), sent.clone());
                    return match self.settle(sent, reply).await? {
                        Token::Yielded(volume) => {
                            self.placed(*volume).map(|volume| Token::Yielded(volume.into()))
                        }
                        Token::Spent => Ok(Token::Spent),
                    };
                }
                Err(failure) => failure,
            };
            if is_spent(&failure) {
                return Ok(Token::Spent);
            } else if failure.is("IdempotentParameterMismatch") {
                // Its volume was asked for in other terms. It is ours if it shows up under our name.
                let refused = Instant::now();
                let found = self.find(Some(refused), refused).await?;
                return found
                    .map_or(Ok(Token::Spent), |volume| Ok(Token::Yielded(self.fitting(volume)?.into())));
            } else if failure.may_have_taken_effect() {
                memory.creates.forget(&self.request.name);
                memory.unseen_writes.set(self.key.clone(), Instant::now());
                return Err(failure.into());
            } else if is_refusal_of_zone(&failure) {
                refusals.push((call.location, failure));
                continue;
            } else if failure.kind() == Kind::ResourceExhausted {
                // At a quota, EC2 refuses even the replay of a call that made a volume.
                if let Some(volume) = self.find(None, Instant::now()).await? {
                    return Ok(Token::Yielded(self.fitting(volume)?.into()));
                }
            }
            return Err(failure.into());
        }
        let reasons = listed(refusals.iter().map(|(location, failure)| format!("{location}: {failure}")));
        if refusals.iter().all(|(_, failure)| failure.is("InvalidZone.NotFound")) {
            return Err(Error::invalid(format!("{reasons}; name a zone of the controller's region")));
        }
        Err(Error::exhausted(format!(
            "no allowed zone can take it ({reasons}); allow more zones, or retry later"
        )))
    }

    /// Waits until the volume in CreateVolume's reply is usable, and is the only one of its name.
    async fn settle(&self, sent: Sent, reply: Volume) -> Result<Token> {
        let Controller { ec2, memory, .. } = self.controller;
        if reply.is_deleted() || (!reply.tags.is_empty() && !self.is_named_for_us(&reply)) {
            return Ok(Token::Spent);
        }
        // Nobody can have been given a volume that was still being created when EC2 answered, or that a
        // replay has just made because EC2 had forgotten the token.
        let is_new =
            sent.returned.as_ref().map_or(reply.state == VolumeState::Creating, |id| *id != reply.id);
        let (answered, mut poll) = (Instant::now(), ec2.poll());
        let under_way = |error: Error| error.with_kind(Kind::Unavailable);
        ec2.note(format!("{} is still being created; retry", reply.id));
        ec2.sleep(if is_new { memory.create_time.get() } else { Duration::ZERO }).await?;
        loop {
            let reading = ec2.volumes_named(&self.request.name).await.map_err(under_way)?;
            let is_fresh = reading.is_newer_than(answered);
            let shown = reading.value.iter().find(|volume| volume.id == reply.id).cloned();
            match shown {
                Some(volume) if !self.is_named_for_us(&volume) => return Ok(Token::Spent),
                Some(volume) if volume.is_deleted() && !is_new => return Ok(Token::Spent),
                Some(volume) if volume.is_deleted() || volume.state == VolumeState::Error => {
                    return Err(self.vanished(&reply, is_new && !volume.is_deleted()).await);
                }
                Some(volume) => {
                    let twins = self.ours(reading.value)?;
                    if is_new
                        && twins.iter().any(|twin| twin.id != volume.id && twin.created <= volume.created)
                    {
                        return self.yield_to_twin(&volume, twins).await;
                    }
                    if volume.is_ready() && (twins.len() == 1 || is_fresh) {
                        memory.create_time.record(answered.elapsed());
                        memory
                            .creates
                            .set(self.request.name.clone(), Sent { returned: Some(reply.id), ..sent });
                        return self.only(twins).map(|_| Token::Yielded(volume.into()));
                    }
                }
                None if is_fresh => {
                    // It may exist without its name, as the source of a move does.
                    let by_id = ec2.volume(&reply.id).await.map_err(under_way)?.value;
                    match by_id.filter(|volume| !volume.is_deleted()) {
                        Some(volume) if !self.is_named_for_us(&volume) => return Ok(Token::Spent),
                        Some(_) => {}
                        None if is_new => return Err(self.vanished(&reply, false).await),
                        None => {
                            return Err(Error::unavailable(format!("EC2 does not list {}; retry", reply.id)));
                        }
                    }
                }
                None if reply.encrypted => {
                    ec2.note(format!(
                        "{} does not show yet; if that lasts, {}",
                        reply.id,
                        self.key_advice(&reply)
                    ));
                }
                None => {}
            }
            poll.pause().await?;
        }
    }

    /// Deletes the volume just made, which nobody has been given, in favour of an older one.
    async fn yield_to_twin(&self, made: &Volume, mut shown: Vec<Volume>) -> Result<Token> {
        let Controller { ec2, memory, .. } = self.controller;
        tracing::warn!(twin = %made.id, "an older volume has this name; deleting the one just made");
        memory.creates.forget(&self.request.name);
        // Finish even if the caller leaves: a retry could no longer tell which twin is safe to delete.
        let detached = Controller { ec2: ec2.within(Default::default()), ..self.controller.clone() };
        for pause in [1, 2, 4, 8, 15, 30].map(Duration::from_secs) {
            match detached.delete(&made.id).await {
                Ok(()) => break,
                Err(error) => tracing::warn!(twin = %made.id, %error, "cannot delete it yet"),
            }
            tokio::time::sleep(pause).await;
        }
        // The read that showed both cannot date from before this call.
        shown.retain(|volume| volume.id != made.id);
        let older = match self.only(shown)?.filter(Volume::is_ready) {
            Some(older) => Some(older),
            None => self.find(None, Instant::now()).await?,
        };
        match older {
            Some(older) => Ok(Token::Yielded(self.fitting(older)?.into())),
            None => Ok(Token::Spent),
        }
    }

    async fn vanished(&self, made: &Volume, left_a_wreck: bool) -> Error {
        let Controller { ec2, memory, .. } = self.controller;
        memory.slow_down(&self.key);
        memory.creates.forget(&self.request.name);
        if left_a_wreck && let Err(failure) = ec2.delete_volume(&made.id).await {
            tracing::warn!(volume = %made.id, %failure, "cannot delete a volume that failed to create");
        }
        if made.encrypted {
            Error::precondition(format!(
                "EC2 accepted {} and then dropped it; {}",
                made.id,
                self.key_advice(made)
            ))
        } else {
            Error::unavailable(format!("EC2 accepted {} and then dropped it; retry", made.id))
        }
    }

    fn key_advice(&self, made: &Volume) -> String {
        key_advice(self.request.parameters.kms_key_id.as_deref().or(made.kms_key_id.as_deref()))
    }

    fn is_named_for_us(&self, volume: &Volume) -> bool {
        volume.tags.get(tags::VOLUME_NAME) == Some(&self.request.name)
            && self.controller.config.tagging.owner(&volume.tags) != Owner::OtherCluster
    }

    /// The live volumes that are this cluster's. One that may or may not be is an error.
    fn ours(&self, mut volumes: Vec<Volume>) -> Result<Vec<Volume>> {
        volumes.retain(|volume| !volume.is_deleted() && self.is_named_for_us(volume));
        for volume in &volumes {
            if let Owner::Unclear(why) = self.controller.config.tagging.owner(&volume.tags) {
                return Err(Error::already_exists(format!("{} has that name, but {why}", volume.id)));
            }
        }
        Ok(volumes)
    }

    fn only(&self, volumes: Vec<Volume>) -> Result<Option<Volume>> {
        let mut ours = self.ours(volumes)?;
        if ours.len() > 1 {
            return Err(Error::precondition(format!(
                "several volumes have that name ({}); keep the one with the data, and delete the others or \
                 remove their {} tag",
                listed(ours.iter().map(|volume| &volume.id)),
                tags::VOLUME_NAME
            )));
        }
        Ok(ours.pop())
    }

    fn fitting(&self, volume: Volume) -> Result<Volume> {
        match self.request.misfit(&volume, &self.placement) {
            Some(misfit) => Err(Error::already_exists(format!(
                "{} has that name, but does not fit the request: {misfit}; use another name, or delete it",
                volume.id
            ))),
            None => Ok(volume),
        }
    }

    /// A token's replay has our terms, but EC2 does not compare the zone.
    fn placed(&self, volume: Volume) -> Result<Volume> {
        if self.placement.allows(&volume.location) && self.request.range.admits(volume.shape.size_gib) {
            Ok(volume)
        } else {
            self.fitting(volume)
        }
    }
}

/// EC2 does not say when a key is the reason that it drops a volume or an attach.
pub(super) fn key_advice(key: Option<&str>) -> String {
    format!(
        "check that the KMS key {} exists and is enabled, and that the controller may use it (kms:CreateGrant, \
         kms:Decrypt, kms:GenerateDataKeyWithoutPlaintext)",
        key.map_or("that the account uses for EBS".to_owned(), quoted)
    )
}

/// aws-ebs-csi-driver's tokens, so that either driver can finish what the other began.
fn client_token(name: &str, number: u32) -> String {
    hex::encode(if number == 1 { Sha256::digest(name) } else { Sha256::digest(format!("{name}-{number}")) })
}

fn is_spent(failure: &Failure) -> bool {
    failure.is("IdempotentParameterMismatch") && failure.says("deleted")
}

fn is_refusal_of_zone(failure: &Failure) -> bool {
    ["InsufficientVolumeCapacity", "VolumeTypeNotAvailableInZone", "InvalidZone.NotFound"]
        .iter()
        .any(|code| failure.is(code))
}
