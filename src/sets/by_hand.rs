//! Takes a set for a person who is waiting for it.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Order, with_id};
use crate::{
    ec2::{Ec2, Refusal, timing::TO_LAND},
    model::{
        Error, Result,
        sets::{Set, State},
    },
};

/// EC2 allows a volume one snapshot in 15 s, and five that are pending.
const LONGEST_REFUSAL: Duration = Duration::from_mins(2);
const PAUSE: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

impl Order<'_> {
    /// Returns the set's id. After an unknown outcome, it makes another call only once the first can no longer show.
    pub async fn take_once(&self, report: &(dyn Fn(&str) + Sync)) -> Result<String> {
        let began = Instant::now();
        loop {
            let prepared = self.prepare().await?;
            let failure = match prepared.send().await {
                Ok(_) => return Ok(prepared.id),
                Err(failure) => failure,
            };
            if failure.may_have_taken_effect() {
                report("EC2 has not answered, so waiting to see whether it has taken the set");
                sleep(TO_LAND + self.ec2.max_read_lag()).await;
                if with_id(self.ec2, &prepared.id).await?.is_some() {
                    return Ok(prepared.id);
                }
            } else if failure.refusal() == Some(Refusal::SnapshotTooSoon) {
                report("waiting for EC2 to allow another snapshot");
                sleep(PAUSE).await;
            } else {
                return Err(failure.into());
            }
            if began.elapsed() > LONGEST_REFUSAL {
                return Err(failure.into());
            }
        }
    }
}

/// Waits until a listing has all of a set. If it is `to_complete`, it also waits until every read shows it as complete,
/// so that a restore which follows at once does not choose an older one.
pub(crate) async fn await_set(
    ec2: &Ec2,
    id: &str,
    to_complete: bool,
    report: &(dyn Fn(&str) + Sync),
) -> Result<Set> {
    let began = Instant::now();
    loop {
        let is_fresh = began.elapsed() >= ec2.max_read_lag();
        let set = with_id(ec2, id)
            .await
            .map_err(|error| error.context(format!("{id} was taken, but cannot be read")))?;
        match set.map(|set| (set.state(), set)) {
            Some((State::Complete | State::Pending, set)) if !to_complete => return Ok(set),
            Some((State::Complete, set)) => {
                sleep(ec2.max_read_lag()).await;
                return Ok(set);
            }
            Some((State::Pending, _)) => {
                report(&format!("waiting for {id} to be complete; writes from now on are not in it"))
            }
            Some((State::Incomplete, _)) | None if !is_fresh => {}
            _ => {
                return Err(Error::internal(format!(
                    "{id} has failed, or lacks a volume that was detached meanwhile; take another"
                )));
            }
        }
        sleep((began.elapsed() / 10).clamp(PAUSE / 10, LONGEST_PAUSE)).await;
    }
}
