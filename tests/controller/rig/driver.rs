use std::{
    fs::{self, File},
    ops::Deref,
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::{Client, Cloud, eventually};

/// A running binary. It derefs to a client for it, and is killed when dropped.
pub struct Driver {
    client: Client,
    process: Process,
    log: PathBuf,
}

/// A child that is killed when dropped.
pub struct Process(pub Child);

impl Cloud {
    /// Starts `command` on a socket of its own.
    pub fn start(&self, command: &mut Command) -> Driver {
        let socket = self.new_path("sock");
        self.start_on(command.arg(format!("--endpoint=unix://{}", socket.display())), &socket)
    }

    /// Starts a command that already says to listen on `socket`.
    pub fn start_on(&self, command: &mut Command, socket: &Path) -> Driver {
        let log = self.new_path("log");
        let mut process = Process(command.stderr(File::create(&log).unwrap()).spawn().unwrap());
        eventually("the driver listens", || {
            assert!(process.0.try_wait().unwrap().is_none(), "{}", fs::read_to_string(&log).unwrap());
            UnixStream::connect(socket).is_ok()
        });
        Driver { client: Client::connect(self.runtime.handle(), socket), process, log }
    }
}

/// Asserts that the command exits with an error, and returns what it said.
#[track_caller]
pub fn refusal_to_start(command: &mut Command) -> String {
    let mut process = Process(command.stderr(Stdio::piped()).spawn().unwrap());
    eventually("the driver gives up", || process.0.try_wait().unwrap().is_some());
    let said = std::io::read_to_string(process.0.stderr.take().unwrap()).unwrap();
    assert!(!process.0.wait().unwrap().success() && !said.contains("panicked"), "{said}");
    said
}

impl Driver {
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub fn terminate(&self) {
        kill(Pid::from_raw(self.process.0.id().cast_signed()), Signal::SIGTERM).unwrap();
    }

    #[track_caller]
    pub fn assert_exits(&mut self) {
        eventually("the driver exits", || self.process.0.try_wait().unwrap().is_some());
        assert!(self.process.0.wait().unwrap().success());
    }
}

impl Deref for Driver {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            eprintln!("{}", &log[log.floor_char_boundary(log.len().saturating_sub(8_000))..]);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}
