//! The stable names of everything that can need a person, each with its cure.

use serde::{Deserialize, Serialize};

/// For people and scripts to search for. `docs/troubleshooting.md` has each one.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    CloudUnavailable,
    RateLimited,
    BadCredentials,
    CredentialExpiring,
    UntrustedCertificate,
    WrongProject,
    UnknownRegion,
    UnknownFlavor,
    UnknownImage,
    UnknownNetwork,
    UnknownKeyPair,
    BadUserData,
    OpenSecurityGroup,
    CannotRebuild,
    CloudRefused,
    OverQuota,
    OverBudget,
    NoStock,
    ServerError,
    ServerBusy,
    ServerLocked,
    ServerMissing,
    ServerLost,
    ServerInUse,
    MassLoss,
    RepairRecurs,
    StrayServer,
    SshUnreachable,
    SshDenied,
    HostKeyMismatch,
    NodeCommandFailed,
    HookFailed,
    HookInterrupted,
    KubectlFailed,
    ClusterUnavailable,
    ClusterNotJoining,
    NodeNotReady,
    NodeNotFound,
    NodeDiffers,
    NodeUnhealthy,
    RepairStopped,
    RollStopped,
    RollBlocked,
    Decommissioned,
    DrainBlocked,
    Slow,
    TimedOut,
    Forgotten,
    ReplyLost,
    ShardSilent,
    SeveralShards,
    ShardNotConfiguring,
    Held,
    Paused,
    ByOperator,
    Imported,
    NoWorker,
    LoopOverdue,
    OperationLost,
    KillsWorkers,
    StoreUnavailable,
    LossyRedis,
    Unreadable,
    /// Also stands for any code of a newer version.
    #[serde(other)]
    Internal,
}

impl Code {
    /// What a person can do about it.
    #[expect(
        clippy::too_many_lines,
        reason = "it is one table, with a row for each code"
    )]
    pub fn cure(self) -> &'static str {
        match self {
            Self::CloudUnavailable => "check OVHcloud's status page and the route to OS_AUTH_URL",
            Self::RateLimited => "lower --cloud-rate, or find the project's other API clients",
            Self::BadCredentials => "check the credentials against the project's openrc file",
            Self::CredentialExpiring => {
                "renew it; after a new cloud credential, run `bigfleet-ovh reauthenticate`"
            }
            Self::UntrustedCertificate => {
                "name its CA's file as cacert in clouds.yaml, or as OS_CACERT"
            }
            Self::WrongProject => {
                "use the credentials of the store's project, or give this one a store of its own"
            }
            Self::UnknownRegion => "use a region that has compute, in --region and the offerings",
            Self::UnknownFlavor => "offer a flavor that `openstack flavor list` shows",
            Self::UnknownImage => "set --image to one name or id from `openstack image list`",
            Self::UnknownNetwork => "set --network to one name or id from `openstack network list`",
            Self::UnknownKeyPair => {
                "set --key-name to the key pair that holds --ssh-key's public half"
            }
            Self::BadUserData => "correct or shorten the user data file",
            Self::OpenSecurityGroup => {
                "name a group in the offering's security_groups; default is allowed"
            }
            Self::CannotRebuild => {
                "let the shard buy a new server, or allow old disks with --reuse-disks"
            }
            Self::CloudRefused => "correct the setting or the role that the cloud's message names",
            Self::OverQuota => "raise the project's quota, or lower the offerings' counts",
            Self::OverBudget => {
                "raise --max-spend, or see what `bigfleet-ovh cost` shows as overhead"
            }
            Self::NoStock => "offer other flavors or regions too",
            Self::ServerError => {
                "read the fault and the console log in its timeline, from `bigfleet-ovh describe`"
            }
            Self::ServerBusy => "let the server's current task finish, or end its rescue or resize",
            Self::ServerLocked => "ask who locked it, then run `openstack server unlock`",
            Self::ServerMissing => "wait: it is given up only once its loss is certain",
            Self::ServerLost => "find out what else deletes servers in this project",
            Self::ServerInUse => "move its pods, then run `bigfleet-ovh retire --force`",
            Self::MassLoss => {
                "if the servers are really gone, run `bigfleet-ovh retire --force --code mass-loss`"
            }
            Self::RepairRecurs => "find what keeps changing the server, then put it right by hand",
            Self::StrayServer => {
                "see what runs on it, then delete it with `openstack server delete`"
            }
            Self::SshUnreachable => "check --network, --ssh-port and the security groups",
            Self::SshDenied => {
                "add the key that the server was built with as a further --ssh-key, and check --ssh-user"
            }
            Self::HostKeyMismatch => {
                "check that the image runs cloud-init and keeps the host key it is given"
            }
            Self::NodeCommandFailed => {
                "give --ssh-user passwordless sudo, on an image with flock and setsid"
            }
            Self::HookFailed => {
                "read the hook's output with `bigfleet-ovh logs`, remove the cause, then run `bigfleet-ovh retire`"
            }
            Self::HookInterrupted => "do not restart the server from inside the hook",
            Self::KubectlFailed => "check that `sudo kubectl` on the node can reach its cluster",
            Self::ClusterUnavailable => {
                "check the cluster's API server, and its file in --kubeconfig-dir"
            }
            Self::ClusterNotJoining => "remove the cause, then wait or run `bigfleet-ovh retry`",
            Self::NodeNotReady => {
                "read the kubelet's log with `bigfleet-ovh logs --source kubelet`"
            }
            Self::NodeNotFound => "make the node register under the server's name",
            Self::NodeDiffers => {
                "set what the cause names; a changed offering reaches only new servers"
            }
            Self::NodeUnhealthy => {
                "run `kubectl describe node`; to keep it as it is, run `bigfleet-ovh hold`"
            }
            Self::RepairStopped => {
                "look for a cause in the cluster or its network; repairs go on once it is well"
            }
            Self::RollStopped => "remove the cause, then run `bigfleet-ovh roll resume`",
            Self::RollBlocked => "remove the cause; the old nodes serve until then",
            Self::Decommissioned => {
                "to buy servers again, run `bigfleet-ovh decommission --cancel`"
            }
            Self::DrainBlocked => {
                "relax the disruption budget, or give its pods somewhere else to run"
            }
            Self::Slow => "wait, or end it with `bigfleet-ovh cancel`",
            Self::TimedOut => "remove what it was waiting for, or raise that call's timeout flag",
            Self::Forgotten => "check that its shard is running and can make a blob",
            Self::ReplyLost => "restart the shard, so that it learns its machines afresh",
            Self::ShardSilent => {
                "start the shard, or run `bigfleet-ovh reassign --from SHARD --to OTHER`"
            }
            Self::SeveralShards => {
                "give each shard its own certificate, or its own address with --shard NAME=ADDR"
            }
            Self::ShardNotConfiguring => {
                "look for a blob error in the shard's log, and check its clusters' bootstrapTemplate"
            }
            Self::Held => "run `bigfleet-ovh release` when the work on it is over",
            Self::Paused => "run `bigfleet-ovh resume`",
            Self::ByOperator => "nothing: its slot returns under a new id",
            Self::Imported => "see what runs on its server, then run `bigfleet-ovh retire --force`",
            Self::NoWorker => "start a process with --role=worker or --role=all",
            Self::LoopOverdue => {
                "remove the cause; if it gives none, restart the leader that \
                 `bigfleet-ovh workers` names"
            }
            Self::OperationLost => {
                "run `bigfleet-ovh cancel`, and find out what removes keys from Redis"
            }
            Self::KillsWorkers => {
                "find why the workers died, then run `bigfleet-ovh retry` or `cancel`"
            }
            Self::StoreUnavailable => "check Redis",
            Self::LossyRedis => {
                "put Redis's setting back, or accept the risk with --allow-lossy-redis"
            }
            Self::Unreadable => {
                "give every process the same --secret-key-file and a recent version"
            }
            Self::Internal => "this is a bug in bigfleet-ovh; please report it",
        }
    }
}
