//! Runs the product's own `node.sh` for a guest, in a folder that stands for its disk, with a hook
//! that counts its runs.

use std::{
    io::Write,
    process::{Command, Stdio},
    sync::Arc,
};

use super::{Server, Shared};
use crate::support::Folder;

/// Where the provider expects the hook.
const HOOK_FOLDER: &str = "/opt/bigfleet/";
/// It is careless, and prints its blob.
const HOOK: &str = r#"echo "$1 $(cat "$0.blob")" | tee -a "$0.runs""#;

/// What the script printed.
pub async fn run(cloud: &Shared, id: &str, script: &str, words: &[&str], input: &[u8]) -> Vec<u8> {
    let disk = {
        let mut cloud = cloud.lock().unwrap();
        let guest = &mut cloud.server(id).guest;
        guest.commands.push(words.join(" "));
        guest.disk.get_or_insert_with(new_disk).clone()
    };
    let mut command = Command::new("sh");
    command.args(["-c", script, "bigfleet"]).args(
        words
            .iter()
            .map(|word| word.replace(HOOK_FOLDER, &disk.path(""))),
    );
    let cloud = cloud.clone();
    let id = id.to_owned();
    let input = input.to_vec();
    // It goes on if the session ends, as a real one would.
    let running = tokio::task::spawn_blocking(move || {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        drop(child.stdin.take().unwrap().write_all(&input));
        let printed = child.wait_with_output().unwrap().stdout;
        if let Some(server) = cloud
            .lock()
            .unwrap()
            .servers
            .iter_mut()
            .find(|server| server.id == id)
        {
            server.note_hook_runs();
        }
        printed
    });
    running.await.unwrap()
}

fn new_disk() -> Arc<Folder> {
    let disk = Folder::new();
    // A script that we wrote ourselves could still be open in a child of another thread's, and
    // would not run.
    let write = format!(
        "printf '#!/bin/sh\\n%s\\n' \"$1\" >{0} && chmod +x {0}",
        disk.path("bootstrap")
    );
    assert!(
        Command::new("sh")
            .args(["-c", &write, "sh", HOOK])
            .status()
            .unwrap()
            .success()
    );
    disk.into()
}

impl Server {
    /// Takes in the runs that its hook has written down since the last look.
    pub fn note_hook_runs(&mut self) {
        let runs = self
            .guest
            .disk
            .as_ref()
            .map(|disk| disk.read("bootstrap.runs"))
            .unwrap_or_default();
        for (cluster, blob) in runs
            .lines()
            .skip(self.guest.hook_runs.len() - self.guest.earlier_hook_runs)
            .filter_map(|run| run.split_once(' '))
        {
            self.guest.hook_runs.push(blob.into());
            self.guest.join(cluster, &self.name, &self.id);
        }
    }
}
