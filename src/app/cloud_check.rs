//! Checks offerings against the cloud, at start-up, in `doctor` and at a reload.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::time::timeout;

use super::backend::Nodes;
use crate::{
    activities::openstack::{OpenStack, user_data::UserData},
    config::{flags::cloud::NodeFlags, problems::Problems},
    domain::{code::Code, fault::Fault, machine_spec::MachineSpec},
};

/// After this long, the cloud counts as unreachable.
const CLOUD_TIMEOUT: Duration = Duration::from_secs(20);
/// A shard's gRPC library waits 20 s for a connection, and the whole restart must fit in that.
/// The check has two parts, each with this limit.
const CLOUD_TIMEOUT_AT_RESTART: Duration = Duration::from_secs(6);

/// What start-up, `doctor` and a reload all check offerings against.
pub struct CloudCheck {
    pub cloud: Arc<OpenStack>,
    /// The public half of each `--ssh-key`, or none if a file cannot be read.
    pub public_keys: Vec<String>,
    /// Whether servers get a new disk between clusters.
    pub rebuilds: bool,
}

impl CloudCheck {
    pub fn new(cloud: OpenStack, flags: &NodeFlags, nodes: Option<&Nodes>) -> Self {
        let public_keys = nodes
            .map(|nodes| nodes.public_keys.clone())
            .unwrap_or_default();
        Self {
            cloud: Arc::new(cloud),
            public_keys,
            rebuilds: !flags.reuse_disks,
        }
    }
}

/// It decides how long the check may take, and whether a cloud that does not answer is an error.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// `doctor`, or a start with no fleet.
    SetUp,
    /// A front end with a fleet must start while the cloud is down, since its shards are waiting.
    Restart,
    /// A reload, or the start of a worker, for which no shard waits.
    InService,
}

impl Problems {
    /// A wrong setting is always an error.
    pub async fn check_cloud(
        &mut self,
        check: &CloudCheck,
        specs: &[MachineSpec],
        occasion: Occasion,
    ) {
        let cloud = &check.cloud;

        let rebuilds = check.rebuilds;
        let own_user_data: BTreeSet<_> = specs
            .iter()
            .filter_map(|spec| spec.launch_options.user_data.as_deref())
            .collect();
        self.warnings
            .extend(own_user_data.into_iter().filter_map(UserData::warning));

        let limit = if occasion == Occasion::Restart {
            CLOUD_TIMEOUT_AT_RESTART
        } else {
            CLOUD_TIMEOUT
        };
        let mut outages = Vec::new();
        match timeout(limit, cloud.check(specs, &check.public_keys)).await {
            Ok(faults) if faults.is_empty() => {
                let warnings = timeout(limit, cloud.warnings(specs, rebuilds)).await;
                self.warnings.extend(warnings.unwrap_or_default());
            }
            Ok(faults) => {
                for fault in faults {
                    if is_wrong_setting(&fault) {
                        self.errors.push(fault.to_string());
                    } else {
                        outages.push(fault.to_string());
                    }
                }
            }
            Err(_) => outages.push(format!(
                "the cloud did not answer in {limit:?}; {}",
                Code::CloudUnavailable.cure()
            )),
        }
        match occasion {
            Occasion::SetUp => self.errors.extend(outages),
            Occasion::Restart | Occasion::InService => self.warnings.extend(outages),
        }
    }
}

fn is_wrong_setting(fault: &Fault) -> bool {
    fault.is_final()
        || matches!(
            fault.code,
            Code::BadCredentials | Code::UntrustedCertificate | Code::WrongProject
        )
}
