//! A server's operating system, and what `node.sh` would print on it.

use std::{collections::HashMap, net::SocketAddr, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use russh::{
    keys::{PrivateKey, ssh_key::private::Ed25519Keypair},
    server::Config,
};
use tokio::{sync::watch, time::Instant};

use super::{
    Cloud, Kubelet, PodNetwork, Shared,
    ssh_server::{self, sshd},
};
use crate::support::Folder;

#[derive(Default)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "they are a test's independent switches"
)]
pub struct Guest {
    pub(super) user_data: String,
    /// It shows some other key from its next boot.
    pub ignores_host_key: bool,
    pub refuses_logins: bool,
    pub has_no_sudo: bool,
    /// When sshd first answered.
    pub up_since: Option<Instant>,
    /// The blob of each run of the hook.
    pub hook_runs: Vec<Vec<u8>>,
    pub drain_runs: usize,
    /// Every command that reached it, after `node.sh`'s own words, but for those on its host key.
    pub commands: Vec<String>,
    pub logins: Vec<String>,
    pub may_run_pods: bool,
    pub pod_tolerates_cordon: bool,
    pub has_kubelet: bool,
    pub kubelet_log: String,
    /// Its `kubectl` shows no Node.
    pub hides_node: bool,
    pub kubelet: Kubelet,
    pub pod_network: PodNetwork,
    /// Its cluster, and its Node there.
    pub node: Option<(String, serde_json::Value)>,
    /// For a guest that runs `node.sh`.
    pub(super) disk: Option<Arc<Folder>>,
    /// How many of `hook_runs` were on its earlier disks.
    pub(super) earlier_hook_runs: usize,
    /// A real sshd's files.
    pub sshd_folder: Option<Arc<Folder>>,
    own_key: Option<PrivateKey>,
    pub uses_own_key: bool,
    /// It drops the session that would put its own key to use.
    pub keeps_given_key: bool,
    sshd_settings: watch::Sender<Arc<Config>>,
    jobs: HashMap<String, Job>,
    running: Option<Box<dyn Send>>,
}

struct Job {
    is_hook: bool,
    began: Instant,
    state: Option<String>,
}

impl Guest {
    fn processes(&self) -> String {
        let processes = [
            (true, "sshd\n"),
            (self.has_kubelet, "kubelet\n"),
            (self.may_run_pods, "containerd-shim\n"),
        ];
        processes
            .into_iter()
            .filter_map(|(runs, name)| runs.then_some(name))
            .collect()
    }

    pub(super) fn join(&mut self, cluster: &str, name: &str, server: &str) {
        self.may_run_pods = true;
        self.has_kubelet = true;
        let mut node = super::kubernetes::new_node(name, server);
        if self.kubelet != Kubelet::Works {
            node["status"]["conditions"][0]["status"] = "Unknown".into();
        }
        self.node = Some((cluster.into(), node));
    }

    pub(super) fn new(user_data: &str) -> Self {
        Self {
            user_data: String::from_utf8(BASE64_STANDARD.decode(user_data).unwrap()).unwrap(),
            ..Self::default()
        }
    }

    pub(super) fn is_up(&self) -> bool {
        self.running.is_some()
    }

    /// It boots again at once if its server is ACTIVE.
    pub fn halt(&mut self) {
        self.running = None;
        if self.kubelet == Kubelet::Killed {
            self.kubelet = Kubelet::Works;
        }
        for job in self.jobs.values_mut() {
            job.state.get_or_insert_with(|| "interrupted".into());
        }
    }

    /// What is kept is the test's record of it.
    pub(super) fn wipe(&mut self, user_data: Option<&str>) {
        let old = std::mem::take(self);
        let blank = user_data.map_or_else(
            || Self {
                user_data: old.user_data.clone(),
                ..Self::default()
            },
            Self::new,
        );
        let earlier_hook_runs = old.hook_runs.len();
        *self = Self {
            hook_runs: old.hook_runs,
            commands: old.commands,
            node: old.node,
            earlier_hook_runs,
            ..blank
        };
    }

    /// What any pod can read.
    pub fn given_key(&self) -> Option<PrivateKey> {
        let lines = self
            .user_data
            .lines()
            .map(str::trim)
            .skip_while(|line| !line.starts_with("-----BEGIN"));
        let pem: Vec<_> = lines
            .take_while(|line| !line.starts_with("ed25519_public"))
            .collect();
        PrivateKey::from_openssh(pem.join("\n")).ok()
    }

    fn host_key(&self) -> PrivateKey {
        let key = if self.uses_own_key {
            self.own_key.clone()
        } else {
            self.given_key()
        };
        key.filter(|_| !self.ignores_host_key)
            .unwrap_or_else(new_key)
    }

    fn load_host_key(&self) {
        let config = Config {
            keys: vec![self.host_key()],
            auth_rejection_time: Duration::ZERO,
            ..Config::default()
        };
        self.sshd_settings.send_replace(config.into());
    }

    /// What `kubectl` would print, unless it fails. It shows no pod.
    fn kubectl(&mut self, arguments: &[&str]) -> Option<String> {
        self.has_kubelet.then_some(())?;
        Some(
            match (arguments, self.node.as_mut().filter(|_| !self.hides_node)) {
                (["get", "node", ..], Some((_, node))) => node.to_string(),
                (["get", ..], Some(_)) => r#"{"items": []}"#.into(),
                (["patch", .., patch], Some((_, node))) => {
                    let patch = serde_json::from_str(patch.trim_start_matches("--patch=")).unwrap();
                    super::kubernetes::merge(node, &patch);
                    self.may_run_pods &= node["spec"]["unschedulable"] != true;
                    String::new()
                }
                _ => String::new(),
            },
        )
    }

    /// What `host_key.sh` would print.
    fn change_host_key(&mut self, verb: &str) -> Option<String> {
        let public = self
            .own_key
            .get_or_insert_with(new_key)
            .public_key()
            .to_openssh()
            .unwrap();
        if verb == "use" {
            (!self.keeps_given_key).then_some(())?;
            self.uses_own_key = true;
            self.load_host_key();
        }
        Some(public)
    }

    pub(super) fn boot(
        &mut self,
        place: SocketAddr,
        id: &str,
        cloud: &Shared,
        real_sshd_path: Option<&str>,
        authorised: &str,
    ) {
        if let Some(path) = real_sshd_path {
            let given = self
                .host_key()
                .to_openssh(russh::keys::ssh_key::LineEnding::LF)
                .unwrap()
                .to_string();
            let folder = self
                .sshd_folder
                .get_or_insert_with(|| Folder::new().into())
                .clone();
            let host_key = Some(folder.read("host-key"))
                .filter(|kept| !kept.is_empty())
                .unwrap_or(given);
            let forced = format!("ForceCommand PATH={path}:$PATH; eval \"$SSH_ORIGINAL_COMMAND\"");
            self.running = Some(Box::new((
                sshd(&folder, place, &host_key, authorised, &forced),
                folder,
            )));
            return;
        }
        self.load_host_key();
        let settings = self.sshd_settings.subscribe();
        // The address's last owner may not have let go yet.
        let Ok(serving) = ssh_server::serve(place, id, cloud, settings) else {
            return;
        };
        self.up_since.get_or_insert_with(Instant::now);
        self.running = Some(Box::new(serving));
    }
}

fn new_key() -> PrivateKey {
    Ed25519Keypair::from_seed(&rand::random()).into()
}

impl Cloud {
    /// What `node.sh` would print. `None` if the server is down.
    pub(super) fn execute(&mut self, id: &str, words: &[&str], input: &[u8]) -> Option<String> {
        let hook_time = self.hook_time;
        let hook_status = self.hook_status;
        let (drain_time, drains_that_succeed) = (self.drain_time, self.drains_that_succeed);
        let has_endless_reset_hook = self.has_endless_reset_hook;
        let joins = hook_status == 0 || self.joins_regardless;
        let server = self
            .servers
            .iter_mut()
            .rfind(|server| server.id == id)
            .filter(|server| server.guest.is_up())?;
        let guest = &mut server.guest;
        let reply = |output: &str, state: &str| {
            Some(format!(
                "bigfleet-output\n{output}\nbigfleet-state {state}\n"
            ))
        };
        if let ["run", _, "sh", _, _, "host-key", verb, ..] = *words {
            return reply(&guest.change_host_key(verb)?, "exited 0");
        }
        guest.commands.push(words.join(" "));
        let folder = match *words {
            ["run", _, "kubectl", ref arguments @ ..] => {
                return match guest.kubectl(arguments) {
                    Some(output) => reply(&output, "exited 0"),
                    None => reply("", "exited 1"),
                };
            }
            ["run", _, "ip", ..] => {
                return reply(
                    "default via 192.0.2.1 dev ens3\ndefault via 10.0.0.1 dev ens4",
                    "exited 0",
                );
            }
            ["run", _, "sh", _, script] if script.contains("/proc") => {
                return reply(&guest.processes(), "exited 0");
            }
            ["run", _, "sh", ..] => return reply(&server.name, "exited 0"),
            ["run", _, "journalctl", ..] if !guest.kubelet_log.is_empty() => {
                return reply(&guest.kubelet_log, "exited 0");
            }
            ["run", ..] => return reply("-- No entries --", "exited 0"),
            ["start", folder, ..] if has_endless_reset_hook && folder.ends_with("-reset") => {
                return reply("", "running");
            }
            ["start", folder, _, "", blob_path, size, ..] if !guest.jobs.contains_key(folder) => {
                let is_hook = !blob_path.is_empty();
                (size == input.len().to_string()).then_some(())?;
                guest.jobs.insert(
                    folder.into(),
                    Job {
                        is_hook,
                        began: Instant::now(),
                        state: None,
                    },
                );
                if is_hook {
                    guest.hook_runs.push(input.into());
                    guest.may_run_pods = false;
                    guest.has_kubelet = false;
                    if joins {
                        guest.join(words.last().unwrap(), &server.name, id);
                    }
                }
                guest.drain_runs += usize::from(!is_hook);
                folder
            }
            _ => words[1],
        };
        let Some(job) = guest.jobs.get_mut(folder) else {
            return reply("", "absent");
        };
        if job.state.is_none()
            && job.began.elapsed() >= if job.is_hook { hook_time } else { drain_time }
        {
            let is_refused = guest.drain_runs > drains_that_succeed;
            let status = if job.is_hook {
                hook_status
            } else {
                is_refused.into()
            };
            job.state = Some(format!("exited {status}"));
            guest.may_run_pods &= job.is_hook || is_refused;
        }
        // A careless hook, which prints its blob.
        let echo = guest
            .hook_runs
            .last()
            .filter(|_| job.is_hook)
            .map(|blob| format!("joining with {}", String::from_utf8_lossy(blob)));
        reply(
            &echo.unwrap_or_default(),
            job.state.as_deref().unwrap_or("running"),
        )
    }
}
