//! What the driver assumes about time in EC2, and the limits that it sets itself because of that. AWS
//! guarantees none of it.

use std::time::Duration;

use jiff::SignedDuration;

/// A read shows EC2 as it was at most this long before the read was sent. `--max-read-lag` overrides it.
pub(crate) const DEFAULT_MAX_READ_LAG: Duration = Duration::from_secs(10);

/// A write takes effect within this long of being sent, or never. `--max-write-delay` overrides it for the
/// controller's workflows.
pub(crate) const DEFAULT_MAX_WRITE_DELAY: Duration = Duration::from_secs(30);

/// A call that has no reply after this long has an unknown outcome.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(15);

/// The same for a search by tag, which can take half a minute in a large account.
pub(crate) const SEARCH_TIMEOUT: Duration = Duration::from_secs(45);

/// The times in EC2's replies, some of which are rounded to a second, agree to within this.
pub(crate) const CLOCK_ERROR: SignedDuration = SignedDuration::from_secs(2);

/// How long a CSI call waits for any one change in EC2, beyond the read lag. Nomad sends a plugin one call at
/// a time, so waiting until the deadline would hold up every other volume.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(20);

/// Another controller is assumed to send AttachVolume within this long of sending the read that allowed it.
pub(crate) const TO_SEND_ATTACH: Duration = CALL_TIMEOUT;

/// A move sends a write within this long of the read that allowed it, or not at all.
pub(crate) const TO_SEND: Duration = Duration::from_secs(15);

/// A write that a move has sent takes effect within this long, or never.
pub(crate) const TO_LAND: Duration = DEFAULT_MAX_WRITE_DELAY;

/// Nobody can attach a volume, write to it and detach it again within this long. A move that has not read
/// its source for longer cannot trust its copy.
pub(crate) const LONGEST_GAP: Duration = Duration::from_secs(30);

/// An attachment begins to leave within this long of an accepted DetachVolume. After that the call is repeated.
pub(crate) const TO_BEGIN_DETACH: Duration = Duration::from_secs(5);

/// A Multi-AZ failover ends within this long. After that the call is repeated.
pub(crate) const TO_FAIL_OVER: Duration = Duration::from_secs(10);

/// EC2 reports a restored volume's initialization within five minutes. If a volume of this age has no
/// report, there is nothing to wait for.
pub(crate) const TO_REPORT_INITIALIZATION: SignedDuration = SignedDuration::from_mins(20);
