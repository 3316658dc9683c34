//! Fake servers, on which every job succeeds unless the cluster's id or the image requests a fault.

use std::{future, time::Duration};

use async_trait::async_trait;

use super::{Fake, requests_fault};
use crate::{
    activities::{Hosts, Job, JobState, Outcome, Output, Program, Target},
    domain::{code::Code, fault::Fault, question::Login, server::HostKey},
};

const FAULTY_IMAGE: &str = "fault-error";

#[async_trait]
impl Hosts for Fake {
    async fn check_ssh(&self, _: Target<'_>) -> Outcome {
        self.simulate_delay().await;
        Ok(())
    }

    async fn login(&self, _: Target<'_>) -> Outcome<Login> {
        Err(Fault::rejected(
            Code::SshUnreachable,
            "the fake backend's servers do not exist",
        ))
    }

    async fn make_host_key(&self, target: Target<'_>) -> Outcome<HostKey> {
        Ok(HostKey(format!("made-by-{}", target.host.server)))
    }

    async fn use_host_key(&self, _: Target<'_>) -> Outcome {
        Ok(())
    }

    async fn run(&self, _: Target<'_>, _: &[&str]) -> Outcome<Output> {
        Ok(Output::default())
    }

    async fn start(&self, target: Target<'_>, job: Job<'_>) -> Outcome<JobState> {
        match job.program {
            Program::Hook { cluster, .. } if requests_fault(cluster, "timeout") => {
                future::pending().await
            }
            Program::Hook { cluster, .. } if requests_fault(cluster, "slow-ok") => {
                tokio::time::sleep(job.limit + Duration::from_secs(1)).await;
            }
            Program::Hook { .. } => self.simulate_delay().await,
            Program::Reset { .. } | Program::Drain { .. } => {}
        }
        self.poll(target, job).await
    }

    async fn poll(&self, target: Target<'_>, job: Job<'_>) -> Outcome<JobState> {
        Ok(match job.program {
            Program::Hook { .. } if target.host.image_id() == Some(FAULTY_IMAGE) => {
                JobState::Exited(
                    127,
                    format!("kubeadm: command not found, as the image {FAULTY_IMAGE} asks"),
                )
            }
            Program::Hook { cluster, .. } if requests_fault(cluster, "error") => {
                JobState::Exited(1, "the join failed, as the cluster fault-error asks".into())
            }
            Program::Hook { .. } | Program::Drain { .. } => JobState::Exited(0, String::new()),
            Program::Reset { .. } => JobState::Absent,
        })
    }
}
