//! CreateVolume: one name, one volume.
//!
//! Two things tie a name to its volume. The name tag is permanent, but a search for it may be stale. The
//! client token is exact, but it expires, and it is spent once its volume is deleted. So the tag is searched
//! first. Tokens are then tried in a fixed order, each only once the one before is known to be spent.

mod decide;

use std::{sync::Arc, time::Duration};

use sha2::{Digest, Sha256};
use tokio::time::Instant;

use self::decide::{Name, Verdict};
use super::{Controller, CreateVolume};
use crate::{
    ec2::{Ec2, KEY_PERMISSIONS, NewVolume, Reading, Refusal},
    model::{
        Error, Kind, Location, Result, Source, Volume, VolumeId, VolumeState, listed, placement::Placement,
        quoted,
    },
};

impl Controller {
    pub async fn create_volume(&self, request: CreateVolume, deadline: Instant) -> Result<Volume> {
        request.check()?;
        let key = format!("volume {}", request.name);
        // A retry that only prefers another zone is the same request, and so resumes the same operation.
        let identity = CreateVolume { topology: request.topology.without_preferences(), ..request.clone() };
        let workflow = |this: Self, _| {
            let key = key.clone();
            async move {
                let result = async {
                    let placement = this.placement(&request.topology).await?;
                    let name = Name { name: &request.name, tagging: &this.config.tagging };
                    Create { controller: &this, request: &request, name, placement, key }.run().await
                };
                result
                    .await
                    .map_err(|error| error.context(format!("cannot create {}", quoted(&request.name))))
            }
        };
        self.run(&key, identity, deadline, workflow).await
    }
}

struct Create<'a> {
    controller: &'a Controller,
    request: &'a CreateVolume,
    name: Name<'a>,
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

/// A create of a name that may have taken effect, or still may.
#[derive(Clone)]
pub(super) struct Unanswered {
    /// `None` if there have been several, in different places.
    location: Option<Location>,
    lands_by: Instant,
}

/// What became of one client token.
enum Token {
    Gave(Box<Volume>),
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
            None => self.find(None, began).await?,
        };
        if let Some(volume) = known {
            return self.fitting(volume);
        }
        let calls = self.controller.plan(self.request, &self.placement).await?;
        // The client token makes a late create harmless, unless EC2 is asked for the volume elsewhere.
        let first_place = calls.first().map(|call| &call.location);
        if let Some(earlier) =
            memory.unanswered_creates.get(name).filter(|it| it.location.as_ref() != first_place)
            && let Some(volume) = self.find(Some(earlier.lands_by), began).await?
        {
            return self.fitting(volume);
        }
        ec2.sleep(memory.pause_for(&self.key)).await?;
        for number in memory.next_token.get(name).unwrap_or(1)..u32::MAX {
            match self.try_token(&calls, number).await? {
                Token::Gave(volume) => return Ok(*volume),
                Token::Spent => memory.next_token.set(name.clone(), number + 1),
            }
            ec2.note(format!("{number} earlier volumes had the name {}; retry", quoted(name)));
        }
        Err(Error::exhausted("the name has no client token left; use another"))
    }

    /// Answers a repeated request without waiting for a fresh read. A read could show a volume that was
    /// deleted a moment ago, but EC2 checks a replayed CreateVolume against its current state.
    async fn replay(&self, earlier: &Sent) -> Result<Option<Volume>> {
        let began = Instant::now();
        let Controller { ec2, memory, .. } = self.controller;
        let may_show = match ec2.create_volume(&earlier.call).await {
            Ok(reply) => match self.settle(earlier.clone(), reply).await? {
                Token::Gave(volume) => return Ok(Some(*volume)),
                Token::Spent => None,
            },
            Err(failure) if failure.refusal() == Some(Refusal::TokenSpent) => None,
            Err(_) => Some(Instant::now()),
        };
        match may_show {
            Some(sent) => self.record_unanswered(&earlier.call, sent),
            None => memory.next_token.set(self.request.name.clone(), earlier.token_number + 1),
        }
        memory.creates.forget(&self.request.name);
        self.find(may_show, began).await
    }

    fn record_unanswered(&self, call: &NewVolume, lands_by: Instant) {
        let (creates, name) = (&self.controller.memory.unanswered_creates, &self.request.name);
        let earlier = creates.get(name);
        let is_one_place = earlier.as_ref().is_none_or(|it| it.location.as_ref() == Some(&call.location));
        let lands_by = earlier.map_or(lands_by, |earlier| earlier.lands_by.max(lands_by));
        creates.set(
            name.clone(),
            Unanswered { location: is_one_place.then(|| call.location.clone()), lands_by },
        );
    }

    /// Reads the volumes of this name, without those that this process has deleted.
    async fn named(&self, ec2: &Ec2) -> Result<Reading<Vec<Volume>>> {
        let is_left = |volume: &Volume| self.controller.memory.deleted_volumes.get(&volume.id).is_none();
        let reading = ec2.volumes_named(&self.request.name).await?;
        Ok(reading.map(|volumes| volumes.into_iter().filter(is_left).collect()))
    }

    /// Finds our volume of this name by its tag. A volume counts only in a read newer than `began`. Its
    /// absence counts only in a read newer than `unseen`, the time of a write that may have made it.
    async fn find(&self, unseen: Option<Instant>, began: Instant) -> Result<Option<Volume>> {
        let ec2 = &self.controller.ec2;
        let judge = |reading: Reading<Vec<Volume>>| {
            let is_fresh = reading.is_newer_than(began);
            let shows_writes = unseen.is_none_or(|sent| reading.is_newer_than(sent));
            self.name.judge_search(reading.value, is_fresh, shows_writes)
        };
        ec2.patient_until(unseen).wait_for(|| self.named(ec2), judge).await
    }

    /// A clone's size comes from a read of its source, which may have grown since. So EC2's refusal of a clone
    /// is final only if it was planned on a fresh read.
    async fn try_token(&self, calls: &[NewVolume], token_number: u32) -> Result<Token> {
        let is_clone = matches!(self.request.source, Some(Source::Volume(_)));
        match self.try_zones(calls, token_number).await {
            Err(error) if is_clone && error.kind == Kind::InvalidArgument => {
                let ec2 = &self.controller.ec2;
                ec2.note(format!("{error}, so the source is being read again; retry"));
                ec2.sleep(ec2.max_read_lag()).await?;
                self.try_zones(&self.controller.plan(self.request, &self.placement).await?, token_number)
                    .await
            }
            outcome => outcome,
        }
    }

    /// Goes on to the next zone only when EC2 has definitely refused this one.
    async fn try_zones(&self, calls: &[NewVolume], token_number: u32) -> Result<Token> {
        let Controller { ec2, memory, .. } = self.controller;
        let mut refusals = Vec::new();
        for call in calls {
            let call = NewVolume { token: client_token(&self.request.name, token_number), ..call.clone() };
            let create = || ec2.create_volume(&call);
            let failure = match self.controller.write_once_known(&self.key, create).await {
                Ok(reply) => {
                    let sent = Sent { call: Arc::new(call), token_number, returned: None };
                    memory.creates.set(self.request.name.clone(), sent.clone());
                    return match self.settle(sent, reply).await? {
                        Token::Gave(volume) => self.placed(*volume).map(|volume| Token::Gave(volume.into())),
                        Token::Spent => Ok(Token::Spent),
                    };
                }
                Err(failure) => failure,
            };
            match failure.refusal() {
                Some(Refusal::TokenSpent) => return Ok(Token::Spent),
                Some(Refusal::TokenMismatch) => {
                    // The token made a volume with other parameters. It is ours if it has our name.
                    let refused = Instant::now();
                    // No earlier search could tell, and a slow one would delay the one that can.
                    ec2.note(format!("{failure}, so an earlier volume may have that name; retry"));
                    ec2.sleep_before_search(ec2.max_read_lag()).await?;
                    let found = self.find(Some(refused), refused).await?;
                    return found
                        .map_or(Ok(Token::Spent), |volume| Ok(Token::Gave(self.fitting(volume)?.into())));
                }
                _ if failure.may_have_taken_effect() => {
                    memory.creates.forget(&self.request.name);
                    self.record_unanswered(&call, Instant::now() + memory.late_writes.delay);
                    return Err(failure.into());
                }
                Some(Refusal::ZoneNotFound | Refusal::ZoneCannotTakeVolume) => {
                    refusals.push((call.location, failure))
                }
                _ if failure.kind() == Kind::ResourceExhausted => {
                    // At a quota, EC2 refuses even the replay of a call that made a volume.
                    let volume = self.find(None, Instant::now()).await?.ok_or(failure)?;
                    return Ok(Token::Gave(self.fitting(volume)?.into()));
                }
                _ => return Err(failure.into()),
            }
        }
        let reasons = listed(refusals.iter().map(|(location, failure)| format!("{location}: {failure}")));
        if refusals.iter().all(|(_, failure)| failure.refusal() == Some(Refusal::ZoneNotFound)) {
            return Err(Error::invalid(format!("{reasons}; name a zone of the controller's region")));
        }
        Err(Error::exhausted(format!(
            "no allowed zone can take it ({reasons}); allow more zones, or retry later"
        )))
    }

    /// Waits until the volume in CreateVolume's reply is usable, and is the only one of its name.
    async fn settle(&self, sent: Sent, reply: Volume) -> Result<Token> {
        let Controller { ec2, memory, .. } = self.controller;
        if reply.is_deleted()
            || memory.deleted_volumes.get(&reply.id).is_some()
            || (!reply.tags.is_empty() && !self.name.is_on(&reply))
        {
            return Ok(Token::Spent);
        }
        // No caller can have been given a volume that was still being created when EC2 answered, or that a
        // replay has just made because EC2 had forgotten the token.
        let is_new =
            sent.returned.as_ref().map_or(reply.state == VolumeState::Creating, |id| *id != reply.id);
        let (answered, uninterruptible) = (Instant::now(), self.controller.uninterruptible());
        let under_way = |error: Error| error.with_kind(Kind::Unavailable);
        ec2.note(format!("{} is still being created; retry", reply.id));
        let first_wait = if is_new { memory.create_time.first_wait() } else { Duration::ZERO };
        let mut poll = ec2.poll().at_most_every(memory.create_time.gap()).after(first_wait).await?;
        let mut has_seen_twin = false;
        loop {
            let reading = self
                .named(if has_seen_twin { &uninterruptible.ec2 } else { ec2 })
                .await
                .map_err(under_way)?;
            let is_fresh = reading.is_newer_than(answered);
            match self.name.judge_created(&reply.id, is_new, reading.value, is_fresh)? {
                Verdict::TokenSpent => return Ok(Token::Spent),
                Verdict::Failed { needs_deleting } => {
                    return Err(self.vanished(&reply, needs_deleting).await);
                }
                Verdict::HasOlderTwin { others } => return self.give_way_to_twin(&reply.id, others).await,
                // Go on even if the caller leaves: a retry could no longer tell which twin is safe to delete.
                Verdict::MayHaveOlderTwin => {
                    ec2.note(format!("checking whether {} has an older twin; retry", reply.id));
                    (has_seen_twin, poll) = (true, uninterruptible.ec2.poll());
                }
                // This read may date from before the twin was created.
                Verdict::Ready { .. } if has_seen_twin && !is_fresh => {}
                Verdict::Ready { volume, named } => {
                    if is_new && !has_seen_twin && !ec2.was_resumed() {
                        memory.create_time.record(answered.elapsed());
                        memory.late_writes.record_create(&volume.id);
                    }
                    memory.creates.set(self.request.name.clone(), Sent { returned: Some(reply.id), ..sent });
                    return self.name.only(named).map(|_| Token::Gave(volume));
                }
                Verdict::Absent => {
                    // It may exist without its name, as the source of a move does.
                    let by_id = ec2.volume(&reply.id).await.map_err(under_way)?.value;
                    match by_id.filter(|volume| !volume.is_deleted()) {
                        Some(volume) if !self.name.is_on(&volume) => return Ok(Token::Spent),
                        Some(_) => {}
                        None if is_new => return Err(self.vanished(&reply, false).await),
                        None => {
                            return Err(Error::unavailable(format!("EC2 does not list {}; retry", reply.id)));
                        }
                    }
                }
                Verdict::NotListedYet if reply.encrypted => {
                    ec2.note(format!(
                        "{} does not show yet; if that lasts, {}",
                        reply.id,
                        self.key_advice(&reply)
                    ));
                }
                Verdict::NotListedYet | Verdict::NotReadyYet => {}
            }
            poll.pause().await?;
        }
    }

    /// Deletes the volume just made, which no caller has been given, and returns its older twin.
    async fn give_way_to_twin(&self, made: &VolumeId, others: Vec<Volume>) -> Result<Token> {
        tracing::warn!(twin = %made, "an older volume has this name; deleting the one just made");
        self.controller.memory.creates.forget(&self.request.name);
        let uninterruptible = self.controller.uninterruptible();
        for pause in [1, 2, 4, 8, 15, 30].map(Duration::from_secs) {
            match uninterruptible.delete(made).await {
                Ok(()) => break,
                Err(error) => tracing::warn!(twin = %made, %error, "cannot delete it yet"),
            }
            tokio::time::sleep(pause).await;
        }
        // The read that showed both cannot date from before this call.
        let older = match self.name.only(others)?.filter(Volume::is_ready) {
            Some(older) => Some(older),
            None => self.find(None, Instant::now()).await?,
        };
        match older {
            Some(older) => Ok(Token::Gave(self.fitting(older)?.into())),
            None => Ok(Token::Spent),
        }
    }

    async fn vanished(&self, made: &Volume, needs_deleting: bool) -> Error {
        let memory = &self.controller.memory;
        memory.slow_down(&self.key);
        memory.creates.forget(&self.request.name);
        if needs_deleting && let Err(error) = self.controller.uninterruptible().delete(&made.id).await {
            tracing::warn!(volume = %made.id, %error, "cannot delete a volume that failed to create");
        }
        if made.encrypted {
            // If an earlier call made the volume, the key may have been mended since.
            let kind =
                if self.controller.ec2.was_resumed() { Kind::Unavailable } else { Kind::FailedPrecondition };
            Error::new(
                kind,
                format!("EC2 accepted {} and then dropped it; {}", made.id, self.key_advice(made)),
            )
        } else {
            Error::unavailable(format!("EC2 accepted {} and then dropped it; retry", made.id))
        }
    }

    fn key_advice(&self, made: &Volume) -> String {
        key_advice(self.request.parameters.kms_key_id.as_deref().or(made.kms_key_id.as_deref()))
    }

    fn fitting(&self, volume: Volume) -> Result<Volume> {
        match self.request.mismatch(&volume, &self.placement) {
            Some(mismatch) => Err(Error::already_exists(format!(
                "{} has that name, but does not fit the request: {mismatch}; ask for what it has, or use another name",
                volume.id
            ))),
            None => Ok(volume),
        }
    }

    /// Checks the volume that a token gave. EC2 compares a replay's parameters, but not its zone.
    fn placed(&self, volume: Volume) -> Result<Volume> {
        if self.placement.allows(&volume.location) && self.request.range.admits(volume.shape.size_gib) {
            Ok(volume)
        } else {
            self.fitting(volume)
        }
    }
}

/// Returns advice about the KMS key, because EC2 drops a volume or an attach without saying that the key was
/// the cause.
pub(super) fn key_advice(key: Option<&str>) -> String {
    format!(
        "check that the KMS key {} exists and is enabled, and that the controller may use it ({KEY_PERMISSIONS})",
        key.map_or("that the account uses for EBS".to_owned(), quoted)
    )
}

/// Returns the token that aws-ebs-csi-driver would use, so that either driver can finish what the other
/// began.
fn client_token(name: &str, number: u32) -> String {
    hex::encode(if number == 1 { Sha256::digest(name) } else { Sha256::digest(format!("{name}-{number}")) })
}
