//! A machine for one test: a mount namespace, a device tree and the plugin running on them.

pub mod imds;
pub mod kubernetes;
mod machine;
mod plugin;
mod volume;

use std::{
    fmt::Debug,
    io::Write,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

pub use machine::{Machine, run};
pub use plugin::Plugin;
use tonic::{Code, Status};
pub use volume::{MIB, Volume};

pub const FILESYSTEMS: [&str; 4] = ["ext4", "ext3", "xfs", "btrfs"];

/// Asserts that a call failed with `code` and a message that has all of `words`.
#[track_caller]
pub fn assert_fails<T: Debug>(outcome: Result<T, Status>, code: Code, words: &[&str]) {
    let status = outcome.expect_err("the call should fail");
    assert_eq!(status.code(), code, "{}", status.message());
    for word in words {
        assert!(status.message().contains(word), "{word:?} is not in {:?}", status.message());
    }
}

/// Runs the command in a refusal as it is printed, at a terminal where each question is answered with yes.
/// Its status is ignored, because repair tools report a repair with one that is not 0.
#[track_caller]
pub fn follow_advice(refusal: &Status) {
    assert_eq!(refusal.code(), Code::FailedPrecondition, "{}", refusal.message());
    let command = refusal.message().rsplit('`').nth(1).expect("the error should name a command");
    let mut script = Command::new("script");
    script.args(["-qc", command, "/dev/null"]).env("PATH", machine::system_path());
    let mut terminal = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    // Held open, because at the end of its input `script` waits for the unused answers to be read.
    let mut keyboard = terminal.stdin.take().unwrap();
    let yes = if command.starts_with("cryptsetup ") { "YES\n" } else { "y\n" };
    keyboard.write_all(yes.repeat(50).as_bytes()).ok();
    println!("{command}: {}", String::from_utf8_lossy(&terminal.wait_with_output().unwrap().stdout));
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Serves `routes` on loopback until the machine is dropped, and returns the URL.
fn serve(machine: &Machine, routes: axum::Router) -> String {
    let listener = machine.runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    machine.runtime.spawn(axum::serve(listener, routes).into_future());
    url
}
