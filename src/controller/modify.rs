//! ControllerExpandVolume and ControllerModifyVolume.
//!
//! EC2 allows a volume few modifications a day, so changes that arrive together share one. Each call
//! posts its wish, and the first to hold the volume's lock sends them all. The others then find
//! nothing left to do.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Controller;
use crate::{
    ec2::{Failure, VolumeChange},
    model::{
        CapacityRange, Error, Iops, Kind, Map, Modification, ModificationState, Result, Shape, Volume,
        VolumeId, parameters::Attributes, tags, typed,
    },
};

#[derive(Clone, Debug, PartialEq)]
pub struct Modify {
    pub volume: VolumeId,
    pub range: CapacityRange,
    pub attributes: Attributes,
}

/// The changes that callers are waiting for.
#[derive(Default)]
pub(super) struct Wishes(Mutex<BTreeMap<VolumeId, Vec<Arc<Modify>>>>);

/// Withdraws a wish when its caller has an answer, or leaves.
struct Posted<'a>(&'a Wishes, Arc<Modify>);

impl Wishes {
    fn post(&self, wish: &Modify) -> Posted<'_> {
        let wish = Arc::new(wish.clone());
        self.0.lock().entry(wish.volume.clone()).or_default().push(wish.clone());
        Posted(self, wish)
    }

    /// `own`, with what it leaves open taken from the other wishes.
    fn merged(&self, own: &Modify) -> Modify {
        let mut merged = own.clone();
        for other in self.0.lock().get(&own.volume).into_iter().flatten() {
            if merged.range.required.is_none() {
                merged.range = other.range;
            }
            if !merged.is_about_performance() {
                merged.attributes = other.attributes.clone();
            }
        }
        merged
    }
}

impl Drop for Posted<'_> {
    fn drop(&mut self) {
        let mut all = self.0.0.lock();
        if let Some(wishes) = all.get_mut(&self.1.volume) {
            wishes.retain(|wish| !Arc::ptr_eq(wish, &self.1));
            if wishes.is_empty() {
                all.remove(&self.1.volume);
            }
        }
    }
}

impl Modify {
    fn is_about_performance(&self) -> bool {
        let Attributes { volume_type, iops, throughput, .. } = &self.attributes;
        volume_type.is_some() || iops.is_some() || throughput.is_some()
    }

    /// What to send to get from `now` to this wish, or `None` if it is met.
    fn change(&self, now: &Shape, volume_tags: &Map) -> Result<Option<VolumeChange>> {
        let asked = &self.attributes;
        let volume_type = asked.volume_type.as_ref().unwrap_or(&now.volume_type);
        let size_gib = match self.range.required {
            Some(_) => self.range.choose_gib(now.size_gib, *volume_type.sizes_gib().end())?,
            None if self.range.admits(now.size_gib) => now.size_gib,
            None => {
                return Err(Error::out_of_range(format!("it has {} GiB, and cannot shrink", now.size_gib)));
            }
        };
        let grows = size_gib > now.size_gib;
        let iops = match (asked.iops, ratio(&asked.own_tags, volume_tags)) {
            (Some(iops), _) => volume_type.fit_iops(iops, size_gib, matches!(iops, Iops::PerGib(_)))?,
            (None, Some(ratio)) if grows => {
                volume_type.fit_iops(ratio, size_gib, true)?.filter(|iops| Some(*iops) > now.iops)
            }
            (None, _) => None,
        };
        let differs = |asked: Option<u32>, has| asked.is_some() && asked != has;
        let is_new_type = *volume_type != now.volume_type;
        let is_needed =
            grows || is_new_type || differs(iops, now.iops) || differs(asked.throughput, now.throughput);
        Ok(is_needed.then(|| VolumeChange {
            size_gib: grows.then_some(size_gib),
            volume_type: asked.volume_type.clone(),
            iops,
            throughput: asked.throughput,
        }))
    }
}

/// The IOPS per GiB that growth keeps, unless the class turned that off.
fn ratio(new_tags: &Map, volume_tags: &Map) -> Option<Iops> {
    let tag = |key| new_tags.get(key).or(volume_tags.get(key));
    if tag(tags::IOPS_FOLLOW_GROWTH).is_some_and(|value| typed::boolean("", value) != Ok(true)) {
        return None;
    }
    tag(tags::IOPS_PER_GIB)?.trim().parse().ok().map(Iops::PerGib)
}

impl Controller {
    /// Answers with the volume's size in GiB once the change is usable.
    pub async fn modify_volume(&self, request: Modify, deadline: Instant) -> Result<u32> {
        let _posted = self.memory.wishes.post(&request);
        let arrived = Instant::now();
        let workflow = |this: Self, request: Arc<Modify>| async move {
            let result = this.modify(&request, arrived).await;
            result.map_err(|error| error.context(format!("cannot modify {}", request.volume)))
        };
        self.run(&request.volume.to_string(), request, deadline, workflow).await
    }

    async fn modify(&self, request: &Modify, arrived: Instant) -> Result<u32> {
        let Attributes { own_tags, user_tags, delete_tags, .. } = &request.attributes;
        let mut set_tags = user_tags.render()?;
        set_tags.extend(own_tags.clone());
        let volume = self.existing_volume(&request.volume).await?;
        let size_gib = if request.range == CapacityRange::default() && !request.is_about_performance() {
            volume.shape.size_gib
        } else {
            self.reshape(request, arrived).await?
        };
        if !set_tags.is_empty() {
            self.ec2.create_tags(volume.id.as_str(), &set_tags).await?;
        }
        let mut delete_tags = delete_tags.clone();
        // Otherwise the next growth would put the old ratio back.
        if matches!(request.attributes.iops, Some(Iops::Exactly(_)))
            && volume.tags.contains_key(tags::IOPS_PER_GIB)
        {
            delete_tags.push(tags::IOPS_PER_GIB.to_owned());
        }
        self.ec2.delete_tags(volume.id.as_str(), &delete_tags).await?;
        Ok(size_gib)
    }

    async fn reshape(&self, wish: &Modify, arrived: Instant) -> Result<u32> {
        let (id, began, mut poll) = (&wish.volume, Instant::now(), self.ec2.poll());
        let mut has_sent = false;
        loop {
            // A volume shows its new values before they are usable, so its modification is read too.
            let looked = Instant::now();
            let latest = self.ec2.modification(id).await?;
            let (is_fresh, volume) = (latest.is_newer_than(began), self.existing_volume(id).await?);
            let ours = self.memory.modifications.get(id);
            let is_ours = latest.value.as_ref().zip(ours.as_ref()).is_some_and(|(a, b)| a.is_same_as(b));
            let unseen = self.memory.unseen_writes.get(id.as_str());
            let state = match latest.value.as_ref() {
                _ if !is_ours && unseen.is_some_and(|sent| !latest.is_newer_than(sent)) => "sent".to_owned(),
                Some(failed) if failed.state == ModificationState::Failed && has_sent => {
                    return Err(failure(failed));
                }
                Some(change) if change.state != ModificationState::Failed => {
                    let is_usable =
                        matches!(change.state, ModificationState::Optimizing | ModificationState::Completed);
                    let target = change.target.as_ref().unwrap_or(&volume.shape);
                    match wish.change(target, &volume.tags)? {
                        // Size only grows, so a stale read proves it. Performance may have changed since.
                        None if is_usable && (is_fresh || is_ours || !wish.is_about_performance()) => {
                            return Ok(target.size_gib);
                        }
                        None => change.state.to_string(),
                        Some(_) => self.send(wish, &volume, target, arrived, &mut has_sent).await?,
                    }
                }
                _ => match wish.change(&volume.shape, &volume.tags)? {
                    None if looked >= began + self.ec2.max_read_lag() => return Ok(volume.shape.size_gib),
                    None => "being confirmed".to_owned(),
                    Some(_) => self.send(wish, &volume, &volume.shape, arrived, &mut has_sent).await?,
                },
            };
            poll.waiting(format!("the modification of {id} is {state}; retry")).await?;
        }
    }

    /// Sends one ModifyVolume for every wish that has arrived, and says how it stands.
    async fn send(
        &self,
        wish: &Modify,
        volume: &Volume,
        now: &Shape,
        arrived: Instant,
        has_sent: &mut bool,
    ) -> Result<String> {
        if std::mem::replace(has_sent, true) {
            return Err(Error::unavailable("EC2 does not show the change that was sent; retry"));
        }
        self.ec2.sleep(self.config.modify_window.saturating_sub(arrived.elapsed())).await?;
        let alone = wish.change(now, &volume.tags)?.unwrap_or_default();
        // Somebody else's bad wish must not fail this one.
        let merged = self.memory.wishes.merged(wish).change(now, &volume.tags);
        let merged = merged.unwrap_or(None).unwrap_or_else(|| alone.clone());
        if let (Some(Iops::Exactly(asked)), Some(sent)) = (wish.attributes.iops, merged.iops)
            && asked != sent
        {
            tracing::warn!(asked, sent, "iops is outside what this type and size allow, and was clamped");
        }
        let mut result = self.ec2.modify_volume(&volume.id, &merged).await;
        if merged != alone && result.as_ref().is_err_and(|failure| failure.kind() == Kind::InvalidArgument) {
            result = self.ec2.modify_volume(&volume.id, &alone).await;
        }
        if result.as_ref().map_or_else(Failure::may_have_taken_effect, |_| true) {
            self.memory.modifications.forget(&volume.id);
            self.memory.unseen_writes.set(volume.id.to_string(), Instant::now());
        }
        match result {
            Ok(made) => self.memory.modifications.set(volume.id.clone(), made),
            // To the resizer, FAILED_PRECONDITION means "wait until no pod uses the volume".
            Err(failure) if failure.kind() == Kind::FailedPrecondition => {
                return Err(Error::from(failure).with_kind(Kind::Unavailable));
            }
            Err(failure) => return Err(failure.into()),
        }
        Ok("sent".to_owned())
    }
}

fn failure(failed: &Modification) -> Error {
    let reason = failed.message.as_deref().unwrap_or("no reason given");
    Error::internal(format!("EC2 reports that the modification failed ({reason}); retry"))
}
