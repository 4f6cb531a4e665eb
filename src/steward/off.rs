//! The evidence that an instance is off, without which nothing is taken from it.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{
    ec2::{Ec2, Reading},
    model::{Error, InstanceId, InstanceState, Result},
};

/// The time between reads of an instance that EC2 shows as stopped.
const READ_INTERVAL: Duration = Duration::from_secs(1);

/// Succeeds if the instance was off at some moment since this call began. One read of "terminated" shows
/// that, because the state is final. Reads of "stopped" must go on for longer than the read lag.
pub(super) async fn watch_it_stay_off(ec2: &Ec2, id: &InstanceId) -> Result<InstanceState> {
    let mut reading = require_off(ec2, id).await?;
    let first_seen = Instant::now();
    while reading.value != InstanceState::Terminated && !reading.is_newer_than(first_seen) {
        sleep(READ_INTERVAL).await;
        reading = require_off(ec2, id).await?;
    }
    Ok(reading.value)
}

/// Reads the instance once, and fails with the reason unless it is off. One that EC2 does not list is
/// `NotFound`.
pub(super) async fn require_off(ec2: &Ec2, id: &InstanceId) -> Result<Reading<InstanceState>> {
    let reading = ec2.instance(id).await?;
    let why_not = match reading.value.as_ref().map(|instance| instance.state) {
        Some(state) if state.cannot_write() => return Ok(reading.map(|_| state)),
        Some(InstanceState::Hibernated) => format!(
            "{id} is hibernated, or is a stopped Spot instance, so its memory may hold writes for its \
             volumes; start it, or terminate it to discard those writes"
        ),
        Some(InstanceState::Running) => format!(
            "{id} is running, and may still be writing; if it is lost, run: aws ec2 stop-instances \
             --instance-ids {id} --region {}",
            ec2.region()
        ),
        Some(state) => format!("{id} is {state}, and may still be writing; it is fenced once it is off"),
        None => {
            return Err(Error::not_found(format!(
                "EC2 does not list {id}, which may be in another account or region"
            )));
        }
    };
    Err(Error::precondition(why_not))
}
