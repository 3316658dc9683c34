//! The servers, over SSH. Jobs follow the rules of `activities/ssh/node.sh`.

use async_trait::async_trait;

use super::{
    Client, Service, SimulatedServer, World,
    requests::Delivery,
    server::{Event, JobEffect},
};
use crate::{
    activities::{Hosts, Job, JobState, Outcome, Output, Program, Target},
    domain::{
        code::Code,
        fault::Fault,
        ids::{OperationId, ServerId, nonce},
        question::Login,
        server::HostKey,
    },
    simulation::{
        clock::now,
        report::{Promise, breach, count_fault},
    },
};

impl World {
    fn server(&mut self, id: &ServerId) -> &mut SimulatedServer {
        self.servers.get_mut(id).expect("it has just answered")
    }

    fn start_job(
        &mut self,
        id: &ServerId,
        folder: String,
        operation: OperationId,
        mut effect: JobEffect,
    ) -> JobState {
        if matches!(effect, JobEffect::Resets) && !self.has_reset_hook {
            return JobState::Absent;
        }
        let server = self.server(id);
        if let Some(state) = server.disk.jobs.get(&folder) {
            return state.clone();
        }
        let running = JobState::Running(String::new());
        if server.disk.jobs.values().any(|state| *state == running) {
            return JobState::Queued;
        }
        server.disk.jobs.insert(folder.clone(), running.clone());
        let name = server.name().to_owned();
        tracing::info!("{name} starts the job {folder}");

        let mut delay = 0;
        match effect {
            JobEffect::Drains => match &mut server.node {
                Some(node) => {
                    node.is_cordoned = true;
                    delay = node.blocked_until.saturating_sub(now());
                }
                None => effect = JobEffect::Fails,
            },
            JobEffect::Resets if server.is_ready() && server.runs_pods() => {
                breach(
                    Promise::SparesTheLiving,
                    format!("{name} was reset with its pods running"),
                );
            }
            JobEffect::Joins(_) if !self.hooks_run.insert(operation) => {
                breach(Promise::HookOnce, format!("{name} ran {folder} again"));
            }
            JobEffect::Joins(_) if self.goes_wrong(0.05) => {
                count_fault("FailedHook", &name);
                self.harmed.insert(name);
                effect = JobEffect::Fails;
            }
            JobEffect::Joins(_) | JobEffect::Resets | JobEffect::Fails => {}
        }
        self.plan(id, Event::JobEnds(folder, effect), delay..delay + 1200);
        running
    }
}

impl SimulatedServer {
    fn run(&mut self, command: &[String]) -> Output {
        let mut output = Output::default();
        let has_credentials = self.disk.kubelet.is_some();
        match (&*command[0], &*command[1]) {
            ("kubectl", verb) => match self.node.as_mut().filter(|_| has_credentials) {
                Some(node) => node.set_cordon(verb == "cordon"),
                None => output.status = 1,
            },
            ("sh", _) if command[2].contains("/proc/") => {
                output.stdout = "systemd\n".into();
                if self.is_ready() {
                    output.stdout += "kubelet\n";
                }
                if self.runs_pods() {
                    output.stdout += "containerd-shim\n";
                }
            }
            _ => {}
        }
        output
    }
}

impl Client {
    async fn ask_server<T: Send + 'static>(
        &self,
        target: Target<'_>,
        act: impl FnOnce(&mut World, &ServerId) -> T + Send + 'static,
    ) -> Outcome<T> {
        let id = target.host.server.clone();
        let accepted: Vec<_> = target.host.accepted_keys().into_iter().cloned().collect();
        let sign_in_and_act = move |world: &mut World| {
            let Some(server) = world.servers.get(&id).filter(|server| server.is_up()) else {
                return Err(Fault::transient(
                    Code::SshUnreachable,
                    "sshd does not answer",
                ));
            };
            if !accepted.contains(&server.disk.shown_key) {
                return Err(Fault::rejected(
                    Code::HostKeyMismatch,
                    "it shows another key",
                ));
            }
            Ok(act(world, &id))
        };
        let about = Some(&target.host.server);
        self.send(Service::Ssh, Delivery::Prompt, about, sign_in_and_act)
            .await
    }
}

#[async_trait]
impl Hosts for Client {
    async fn check_ssh(&self, target: Target<'_>) -> Outcome {
        self.ask_server(target, |_, _| ()).await
    }

    async fn login(&self, _: Target<'_>) -> Outcome<Login> {
        unreachable!("nobody in the simulation runs `ssh`")
    }

    async fn make_host_key(&self, target: Target<'_>) -> Outcome<HostKey> {
        self.ask_server(target, |world, id| {
            let made = &mut world.server(id).disk.made_key;
            made.get_or_insert_with(|| HostKey(nonce())).clone()
        })
        .await
    }

    async fn use_host_key(&self, target: Target<'_>) -> Outcome {
        self.ask_server(target, |world, id| {
            let disk = &mut world.server(id).disk;
            if let Some(made) = &disk.made_key {
                disk.shown_key = made.clone();
            }
        })
        .await
    }

    async fn run(&self, target: Target<'_>, command: &[&str]) -> Outcome<Output> {
        let command: Vec<_> = command.iter().map(ToString::to_string).collect();
        self.ask_server(target, move |world, id| world.server(id).run(&command))
            .await
    }

    async fn start(&self, target: Target<'_>, job: Job<'_>) -> Outcome<JobState> {
        let effect = match job.program {
            Program::Hook { cluster, .. } => JobEffect::Joins(cluster.clone()),
            Program::Reset { .. } => JobEffect::Resets,
            Program::Drain { .. } => JobEffect::Drains,
        };
        let (folder, operation) = (job.folder(), job.operation.clone());
        self.ask_server(target, |world, id| {
            world.start_job(id, folder, operation, effect)
        })
        .await
    }

    async fn poll(&self, target: Target<'_>, job: Job<'_>) -> Outcome<JobState> {
        let folder = job.folder();
        self.ask_server(target, move |world, id| {
            let state = world.server(id).disk.jobs.get(&folder);
            state.cloned().unwrap_or(JobState::Absent)
        })
        .await
    }
}
