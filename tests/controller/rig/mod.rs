//! A region for one test, the real binary in front of it, and a blocking client for its socket.

mod client;
mod cloud;
mod driver;
mod loopback;
mod requests;

use std::{
    collections::BTreeMap,
    fmt::Debug,
    thread,
    time::{Duration, Instant},
};

pub use client::Client;
pub use cloud::{Cloud, sorted};
pub use driver::{Driver, Process, refusal_to_start};
pub use loopback::{sdk_client, sdk_config, spare_address};
pub use requests::*;
pub use tonic::Code;
use tonic::Status;
pub use zonal_csi::{
    csi::pb::{self, volume_capability::access_mode::Mode},
    sandbox::{AttachmentState, Delay, Fault, InstanceState, NewInstance, NewVolume},
};

pub const A: &str = "us-east-1a";
pub const B: &str = "us-east-1b";
pub const C: &str = "us-east-1c";
pub const GIB: i64 = 1 << 30;

pub const ZONE_KEY: &str = "topology.kubernetes.io/zone";
pub const LEGACY_ZONE_KEY: &str = "topology.ebs.csi.aws.com/zone";
pub const ZONE_ID_KEY: &str = "topology.k8s.aws/zone-id";
pub const NAME_TAG: &str = "CSIVolumeName";

pub const NO_VOLUME: &str = "vol-0123456789abcdef0";
pub const NO_INSTANCE: &str = "i-0123456789abcdef0";

/// A bound on read lag that outlasts every call, so a call that succeeds has not waited it out.
pub const LONG_LAG: &str = "--max-read-lag=9m";
/// Within that bound, and from before anything that the test did.
pub const LONG_AGO: Duration = Duration::from_secs(8 * 60);

const PATIENCE: Duration = Duration::from_secs(60);

pub type Pairs<'a> = &'a [(&'a str, &'a str)];
pub type Reply<T> = Result<T, Status>;

pub fn map(pairs: Pairs) -> BTreeMap<String, String> {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

pub fn lasting(millis: u64) -> Delay {
    Delay::Fixed(Duration::from_millis(millis))
}

#[track_caller]
pub fn assert_has(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "{word:?} is not in: {text}");
    }
}

/// Asserts that a call failed with `code` and a message that has all of `words`.
#[track_caller]
pub fn assert_fails<T: Debug>(reply: Reply<T>, code: Code, words: &[&str]) {
    let status = reply.expect_err("the call should fail");
    assert_eq!(status.code(), code, "{}", status.message());
    assert_has(status.message(), words);
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Repeats a call while its outcome is open, as the sidecars do.
pub fn retrying<T>(call: impl Fn() -> Reply<T>) -> Reply<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match call() {
            Err(status) if status.code() == Code::Unavailable && Instant::now() < deadline => {
                thread::sleep(Duration::from_millis(50));
            }
            reply => return reply,
        }
    }
}

/// Runs `work` on all the items at once.
pub fn in_parallel<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> T + Sync,
) -> Vec<T> {
    thread::scope(|scope| {
        let threads: Vec<_> = items.into_iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Makes `call`, and runs `meanwhile` beside it.
pub fn during<T: Send>(call: impl FnOnce() -> T + Send, meanwhile: impl FnOnce()) -> T {
    thread::scope(|scope| {
        let call = scope.spawn(call);
        meanwhile();
        call.join().unwrap()
    })
}
