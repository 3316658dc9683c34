//! A child process that can be sent signals, and that ends with its test.

use std::{
    fs::File,
    process::{Child, Command, ExitStatus, Stdio},
};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

use super::until;

pub struct Process(Child);

impl Process {
    /// Its output is added to `log`.
    pub fn spawn(command: &mut Command, log: &str) -> Self {
        Self::spawn_with_input(command, Stdio::null(), log)
    }

    pub fn spawn_with_input(command: &mut Command, input: Stdio, log: &str) -> Self {
        let log = File::options().create(true).append(true).open(log).unwrap();
        let child = command
            .stdin(input)
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn();
        Self(child.unwrap_or_else(|error| {
            panic!("cannot run {command:?}: {error}; ./dev test installs what is needed")
        }))
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.status().is_none() {
            kill_process(Pid::from_child(&self.0), signal).unwrap();
        }
    }

    /// Only for a process that has not been seen to end, whose pid is still its own.
    pub fn hang_up(&self) {
        kill_process(Pid::from_child(&self.0), Signal::HUP).unwrap();
    }

    pub fn status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().unwrap()
    }

    pub async fn end(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        until("a process to end", async || self.status()).await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
