//! The decisions of an expansion or a modification. Nothing here does I/O.

use crate::{
    ec2::VolumeChange,
    model::{
        CapacityRange, Error, Iops, Map, Modification, ModificationState, Result, Shape, Volume, VolumeId,
        parameters::Attributes,
    },
};

const UNSETTLED: &str = "waiting until EC2 shows what became of the last ModifyVolume";

#[derive(Clone, Debug, PartialEq)]
pub struct Modify {
    pub volume: VolumeId,
    pub range: CapacityRange,
    pub attributes: Attributes,
}

impl Modify {
    pub(super) fn is_about_performance(&self) -> bool {
        let Attributes { volume_type, iops, throughput, .. } = &self.attributes;
        volume_type.is_some() || iops.is_some() || throughput.is_some()
    }

    /// Returns what to send to a volume that is as `now` says, or `None` if it already meets the request.
    pub(crate) fn change(&self, now: &Shape, volume_tags: &Map) -> Result<Option<VolumeChange>> {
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
        let iops = match asked.iops {
            Some(iops) => volume_type.fit_iops(iops, size_gib, matches!(iops, Iops::PerGib(_)))?,
            None if grows => {
                let tags = volume_tags.clone().into_iter().chain(asked.own_tags.clone()).collect();
                Shape { volume_type: volume_type.clone(), ..now.clone() }.iops_at(size_gib, &tags)
            }
            None => None,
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

/// One read of a volume and of its latest modification.
#[derive(Clone, Copy)]
pub(super) struct Seen<'a> {
    pub volume: &'a Volume,
    pub latest: Option<&'a Modification>,
    /// The read of the modification cannot date from before this call.
    pub is_fresh: bool,
    /// The same holds for the read of the volume.
    pub is_volume_fresh: bool,
    /// `latest` is the modification that this process last made.
    pub is_ours: bool,
    /// The read may date from before this process's last ModifyVolume.
    pub may_lack_our_write: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict<'a> {
    Done {
        size_gib: u32,
    },
    /// The text completes "the modification is".
    Wait(String),
    /// ModifyVolume is needed, to change the volume from this shape.
    Send {
        from: &'a Shape,
    },
}

/// Decides what to do next. One call sends at most one modification, and `has_sent` is whether it has.
pub(super) fn judge<'a>(request: &Modify, seen: &Seen<'a>, has_sent: bool) -> Result<Verdict<'a>> {
    use ModificationState::{Completed, Failed, Optimizing};
    // No write that the read lacks can make the volume smaller again.
    let has_grown = |latest: &Modification| {
        let target = latest.target.as_ref().filter(|_| matches!(latest.state, Optimizing | Completed));
        !request.is_about_performance()
            && target.is_some_and(|shape| request.change(shape, &seen.volume.tags) == Ok(None))
    };
    let (shape, is_proven, state) = match seen.latest {
        latest if seen.may_lack_our_write && !seen.is_ours && !latest.is_some_and(has_grown) => {
            return Ok(Verdict::Wait(UNSETTLED.to_owned()));
        }
        Some(failed) if failed.state == Failed && has_sent => {
            let reason = failed.message.as_deref().unwrap_or("no reason given");
            return Err(Error::internal(format!(
                "EC2 reports that the modification failed ({reason}); retry"
            )));
        }
        Some(latest) if latest.state != Failed => {
            // Size only grows, so a stale read proves it. Performance may have changed since.
            let is_current = seen.is_fresh || seen.is_ours || !request.is_about_performance();
            let is_usable = matches!(latest.state, Optimizing | Completed);
            (
                latest.target.as_ref().unwrap_or(&seen.volume.shape),
                is_usable && is_current,
                latest.state.to_string(),
            )
        }
        _ => (&seen.volume.shape, seen.is_volume_fresh, "being confirmed".to_owned()),
    };
    match request.change(shape, &seen.volume.tags)? {
        None if is_proven => Ok(Verdict::Done { size_gib: shape.size_gib }),
        None => Ok(Verdict::Wait(state)),
        Some(_) if has_sent => Err(Error::unavailable("EC2 does not show the change that was sent; retry")),
        Some(_) => Ok(Verdict::Send { from: shape }),
    }
}

#[cfg(test)]
mod tests {
    use ModificationState::{Failed, Modifying, Optimizing};

    use super::{Verdict::*, *};
    use crate::model::{
        GIB, Kind, VolumeState,
        examples::{time, volume},
    };

    #[test]
    fn a_change_is_done_only_once_it_is_usable_and_is_sent_only_once() {
        let volume = volume("vol-1", VolumeState::Available);
        let grow_to = |gib| Modify {
            volume: volume.id.clone(),
            range: CapacityRange { required: Some(gib * GIB), limit: None },
            attributes: Attributes::default(),
        };
        let faster =
            Modify { attributes: Attributes { throughput: Some(200), ..Default::default() }, ..grow_to(10) };
        let target = Shape { size_gib: 20, throughput: Some(200), ..volume.shape.clone() };
        let [modifying, optimizing, failed] = [Modifying, Optimizing, Failed].map(|state| Modification {
            volume: volume.id.clone(),
            state,
            message: None,
            target: Some(target.clone()),
            started: time(1),
        });
        let stale = Seen {
            volume: &volume,
            latest: None,
            is_fresh: false,
            is_volume_fresh: false,
            is_ours: false,
            may_lack_our_write: false,
        };
        let showing = |latest| Seen { latest: Some(latest), ..stale };
        let (wait, done) = (|state: &str| Ok(Wait(state.to_owned())), |size_gib| Ok(Done { size_gib }));
        // The request, the read, and whether this call has sent its modification.
        let rows = [
            (grow_to(20), stale, false, Ok(Send { from: &volume.shape })),
            (grow_to(20), stale, true, Err(Kind::Unavailable)),
            (grow_to(20), Seen { may_lack_our_write: true, ..stale }, true, wait(UNSETTLED)),
            (grow_to(20), Seen { may_lack_our_write: true, ..showing(&optimizing) }, false, done(20)),
            (grow_to(30), Seen { may_lack_our_write: true, ..showing(&optimizing) }, false, wait(UNSETTLED)),
            (grow_to(10), stale, false, wait("being confirmed")),
            (grow_to(10), Seen { is_volume_fresh: true, ..stale }, false, done(10)),
            (grow_to(20), showing(&modifying), true, wait("modifying")),
            (grow_to(20), showing(&optimizing), true, done(20)),
            (grow_to(30), showing(&optimizing), false, Ok(Send { from: &target })),
            (faster.clone(), showing(&optimizing), false, wait("optimizing")),
            (
                faster.clone(),
                Seen { is_ours: true, may_lack_our_write: true, ..showing(&optimizing) },
                true,
                done(20),
            ),
            (faster, Seen { is_fresh: true, ..showing(&optimizing) }, false, done(20)),
            (grow_to(20), showing(&failed), true, Err(Kind::Internal)),
            (grow_to(20), showing(&failed), false, Ok(Send { from: &volume.shape })),
        ];
        for (row, (request, seen, has_sent, expected)) in rows.into_iter().enumerate() {
            assert_eq!(judge(&request, &seen, has_sent).map_err(|error| error.kind), expected, "row {row}");
        }
    }
}
