//! Tests against a real sshd, with a stand-in for sudo.

mod jobs;
mod jump_host;
mod personal;

use std::{fs, os::unix::fs::PermissionsExt};

use crate::{simulator::Simulator, support::*};

/// The "server" is this machine, with its hook and its kubectl in one folder.
struct Node {
    provider: Provider,
    id: String,
    folder: Folder,
    simulator: Simulator,
}

fn user() -> String {
    String::from_utf8(
        std::process::Command::new("id")
            .arg("-un")
            .output()
            .unwrap()
            .stdout,
    )
    .unwrap()
    .trim()
    .into()
}

impl Node {
    async fn with_hook(hook: &str) -> Self {
        let node = Self::unbuilt(hook, |_| String::new()).await;
        node.provider.drive(&node.id, &[CallKind::Create]).await;
        node
    }

    async fn unbuilt(hook: &str, more_flags: impl FnOnce(&Simulator) -> String) -> Self {
        let folder = Folder::new();
        let simulator = Simulator::start().await;
        let here = format!("cd {}", folder.path(""));
        folder.script("bin/sudo", "exec \"$@\"");
        folder.script(
            "bin/kubectl",
            &format!("{here}; echo \"$*\" >>kubectl.log; [ ! -e kubectl.sh ] || . ./kubectl.sh"),
        );
        let hook = folder.script(
            "my image/it's $(hook)",
            &format!("{here}; echo run >>runs\n{hook}"),
        );
        simulator.cloud().real_sshd_path = Some(folder.path("bin"));
        // As Kubernetes mounts it.
        fs::set_permissions(
            simulator.folder.path("ssh-key"),
            fs::Permissions::from_mode(0o644),
        )
        .unwrap();
        let flags = format!(
            "--ssh-user={} --state={} {}",
            user(),
            folder.path("state"),
            more_flags(&simulator)
        );
        let provider = simulator
            .launch(&flags)
            .env("BIGFLEET_OVH_BOOTSTRAP_HOOK", &hook)
            .start()
            .await;
        let [id] = provider.slots().await;
        Self {
            provider,
            id,
            folder,
            simulator,
        }
    }

    /// `bigfleet-ovh ssh`, with a copy of the provider's key that stands for a person's own.
    fn ssh_command(&self, command: &str) -> launch::Launch {
        let key = self
            .folder
            .write("own key", self.simulator.folder.read("ssh-key"));
        fs::set_permissions(&key, fs::Permissions::from_mode(0o600)).unwrap();
        self.provider
            .command(&format!("ssh {} -i '{key}' -- {command}", self.id))
    }

    async fn ssh(&self, command: &str) -> launch::Ran {
        self.ssh_command(command).run().await
    }

    fn blob_left(&self) -> Option<fs::Metadata> {
        fs::metadata(self.folder.path("my image/it's $(hook).blob")).ok()
    }
}
