//! Checks offerings against the cloud, at start-up, in `doctor` and at a reload.

use std::{collections::BTreeSet, sync::Arc};

use super::backend::Nodes;
use crate::{
    activities::openstack::{OpenStack, user_data::UserData},
    config::{flags::cloud::NodeFlags, problems::Problems},
    domain::{code::Code, machine_spec::MachineSpec},
};

/// Past this, the cloud counts as unreachable.
const CLOUD_PATIENCE: std::time::Duration = std::time::Duration::from_secs(20);

/// What start-up, `doctor` and a reload all check offerings against.
pub struct CloudCheck {
    pub cloud: Arc<OpenStack>,
    /// That of `--ssh-key`, if it can be read.
    pub public_key: Option<String>,
    pub rebuilds: bool,
}

impl CloudCheck {
    pub fn new(cloud: OpenStack, flags: &NodeFlags, nodes: Option<&Nodes>) -> Self {
        let public_key = nodes.map(|nodes| nodes.public_key.clone());
        Self {
            cloud: Arc::new(cloud),
            public_key,
            rebuilds: !flags.reuse_disks,
        }
    }
}

impl Problems {
    /// A wrong setting is a problem. A cloud that does not answer is one only if we `need_cloud` now.
    pub async fn check_cloud(
        &mut self,
        check: &CloudCheck,
        specs: &[MachineSpec],
        need_cloud: bool,
    ) {
        let cloud = &check.cloud;
        let public_key = check.public_key.as_deref();
        let rebuilds = check.rebuilds;
        let own_user_data: BTreeSet<_> = specs
            .iter()
            .filter_map(|spec| spec.launch_options.user_data.as_deref())
            .collect();
        self.warnings
            .extend(own_user_data.into_iter().filter_map(UserData::warning));
        let mut unreachable = Vec::new();
        match tokio::time::timeout(CLOUD_PATIENCE, cloud.check(specs, public_key)).await {
            Ok(faults) if faults.is_empty() => {
                let cautions =
                    tokio::time::timeout(CLOUD_PATIENCE, cloud.cautions(specs, rebuilds)).await;
                self.warnings.extend(cautions.unwrap_or_default());
            }
            Ok(faults) => {
                for fault in faults {
                    let is_setting = fault.is_final()
                        || matches!(
                            fault.code,
                            Code::BadCredentials | Code::UntrustedCertificate | Code::WrongProject
                        );
                    if is_setting {
                        &mut self.errors
                    } else {
                        &mut unreachable
                    }
                    .push(fault.to_string());
                }
            }
            Err(_) => unreachable.push(format!(
                "the cloud did not answer in {CLOUD_PATIENCE:?}; {}",
                Code::CloudUnavailable.cure()
            )),
        }
        if need_cloud {
            &mut self.errors
        } else {
            &mut self.warnings
        }
        .append(&mut unreachable);
    }
}
