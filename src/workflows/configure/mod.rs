//! IDLE to CONFIGURED.

mod hook;
mod new_disk;
mod prepare;

use serde::{Deserialize, Serialize};

use self::hook::MintedToken;
use super::{
    engine::{
        context::Context,
        next::{DONE, Next, Wait, done_or_wait},
        tracked_server::TrackedServer,
        workflow::{RunEnd, Step, Workflow, bound_cluster, saved_state, steps},
    },
    steps::{
        host_key::replace_host_key,
        join_token::revoke_join_token,
        node_size,
        reset::ResetState,
        safety_checks::{check_and_find_missing_stamp, check_may_touch, has_joined, put_stamp},
        server::{Recheck, diagnose_and_wake, recheck_server, refresh_if_stale},
    },
};
use crate::{
    activities::{Outcome, Progress, ReadyNode},
    domain::{
        Millis,
        code::Code,
        cost::Usage,
        failing_cluster::Turn,
        ids::ClusterId,
        lifecycle::CallKind,
        machine_spec::MachineSpec,
        operation::Delay,
        server::{KeyState, Stamp},
    },
    store::operations::claim::ClaimedOperation,
};

pub struct Configure {
    input: ConfigureInput,
    server: TrackedServer,
    state: ConfigureState,
}

struct ConfigureInput {
    cluster: ClusterId,
    blob_bytes: usize,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ConfigureState {
    #[serde(flatten)]
    reset: ResetState,
    /// When a rebuild was sent that may have reached the cloud.
    rebuild_sent_at: Option<Millis>,
    has_started_hook: bool,
    minted: Option<MintedToken>,
}

impl Workflow for Configure {
    type State = ConfigureState;

    const STEPS: &'static [Step<Self>] = steps! {
        "turn" => wait_for_turn, overdue after 1 min;
        "reach" => wait_for_ssh, overdue after 2 min;
        "prepare" => leave_last_cluster, overdue after 2 min;
        "rebuild" => replace_other_clusters_disk, overdue after 5 min;
        "rekey" => replace_host_key, overdue after 1 min;
        "stamp" => stamp_server, overdue after 1 min;
        "hook" => run_hook_once, overdue after 4 min;
        "ready" => wait_for_ready_node, overdue after 2 min;
        "revoke" => revoke_join_token, overdue after 1 min;
    };

    fn load(operation: &ClaimedOperation) -> Outcome<Self> {
        Ok(Self {
            input: ConfigureInput {
                cluster: bound_cluster(operation)?,
                blob_bytes: operation.blob_bytes,
            },
            server: TrackedServer::load(operation)?,
            state: saved_state(operation)?,
        })
    }

    fn state(&self) -> &ConfigureState {
        &self.state
    }

    fn server(&self) -> Option<&TrackedServer> {
        Some(&self.server)
    }

    fn end(&self) -> RunEnd {
        RunEnd::Completed(CallKind::Configure)
    }

    /// The shard accepts the step back to IDLE, and sends a fresh blob.
    fn end_at_deadline(context: &mut Context) -> Option<RunEnd> {
        if !is_waiting_for_turn(context) {
            return None;
        }
        context.warn("its turn did not come, so it is IDLE again with its server untouched");
        Some(RunEnd::NeverBegan(CallKind::Configure))
    }
}

impl Configure {
    /// Waits while the cluster keeps failing Configures. It touches nothing, so that the machine
    /// can go back to IDLE if its turn never comes.
    async fn wait_for_turn(&mut self, context: &mut Context) -> Outcome<Next> {
        let cluster = &self.input.cluster;
        if let Some(failing) = context.store().failing_cluster(cluster).await? {
            let backoff = context.timing().cluster_back_off;
            let may_go = match failing.turn_of(context.operation(), backoff, context.clock.now()) {
                Turn::Go => true,
                Turn::Probe => {
                    context
                        .store()
                        .start_probe(&context.lease, cluster, &failing)
                        .await?
                }
                Turn::Wait => false,
            };
            if !may_go {
                return Ok(Wait::because(failing.explain(cluster))
                    .blocked(Code::ClusterNotJoining)
                    .into());
            }
        }
        // A join that began with little time left would fail for that alone.
        if is_waiting_for_turn(context) {
            context
                .clock
                .move_deadline(Delay::FailingCluster, context.time_at_step());
        }
        Ok(DONE)
    }

    /// SSH is asked first, since it costs nothing of the cloud's rate limit.
    async fn wait_for_ssh(&mut self, context: &mut Context) -> Outcome<Next> {
        let answered = context
            .hosts()
            .check_ssh(context.target(&self.server))
            .await;
        diagnose_and_wake(context, &mut self.server, answered).await
    }

    /// The Create has done this, unless the server has had a new disk since, or was imported.
    async fn replace_host_key(&mut self, context: &mut Context) -> Outcome<Next> {
        if self.server.host.key_state != KeyState::Own {
            done_or_wait!(self.check_may_touch(context).await?);
        }
        replace_host_key(context, &mut self.server).await
    }

    /// The record first and then the server, both before the hook, so that neither hides a node.
    async fn stamp_server(&mut self, context: &mut Context) -> Outcome<Next> {
        if !has_joined(context, &self.server) {
            done_or_wait!(self.check_may_touch(context).await?);
            let stamp = self.own_stamp(context);
            self.server.host.note_joining(stamp);
            self.server.host.hook = Some(context.settings().hook.clone());
            context.save_server(&self.server).await?;
        }
        leave_warm_pool(context).await?;
        done_or_wait!(self.ensure_stamped(context).await?);
        context.book_as(Usage::Cluster, context.clock.now());
        Ok(DONE)
    }

    async fn wait_for_ready_node(&mut self, context: &mut Context) -> Outcome<Next> {
        let member = context.member(&self.server, &self.input.cluster);
        match context.clusters().wait_ready_and_uncordon(member).await {
            Ok(Progress::Done(node)) => {
                self.record_node(context, node).await?;
                Ok(DONE)
            }
            Ok(Progress::Pending(why) | Progress::Blocked(why)) => {
                if done_or_wait!(recheck_server(context, &mut self.server).await?) == Recheck::Gone
                {
                    return Err(self.server.lost());
                }
                Ok(Wait::because(why).with_code(Code::NodeNotReady).into())
            }
            // A node that has only just joined may have no credentials yet.
            Err(fault) if fault.code == Code::KubectlFailed => Ok(Wait::because_of(&fault).into()),
            Err(fault) => diagnose_and_wake(context, &mut self.server, Err(fault)).await,
        }
    }

    async fn revoke_join_token(&mut self, context: &mut Context) -> Outcome<Next> {
        done_or_wait!(revoke_join_token(context, &mut self.server, &self.input.cluster).await);
        self.state.minted = None;
        Ok(DONE)
    }

    /// The shard reads a machine's size anew as it becomes CONFIGURED, so this is the moment to
    /// make the size exact.
    async fn record_node(&mut self, context: &mut Context, node: ReadyNode) -> Outcome {
        let host = &mut self.server.host;
        let mut differences = Vec::new();
        if let (Some(name), Some(facts)) = (&node.name, &node.facts) {
            let worker = &context.worker;
            let spec = node_size::correct_machine(worker, &context.machine, facts).await?;
            let mut offerings = worker.store.offerings().await?;
            node_size::correct_offering(worker, &mut offerings, &spec, host, facts).await?;
            differences = facts.differences(&spec, name);
        }
        for difference in &differences {
            context.warn(difference);
        }
        host.node = node.name;
        host.hook = None;
        host.was_found = false;
        host.differences = differences;
        Ok(())
    }

    fn own_stamp(&self, context: &Context) -> Stamp {
        Stamp {
            cluster: self.input.cluster.clone(),
            operation: Some(context.operation().clone()),
        }
    }

    /// True only where the store has lost what this same Configure went on to do.
    async fn has_own_stamp(&mut self, context: &Context) -> Outcome<Next<bool>> {
        let server = &mut self.server;
        let shown = done_or_wait!(refresh_if_stale(context, server).await?).or_lost(server)?;
        Ok(Next::Done(shown.was_stamped_by(&self.own_stamp(context))))
    }

    /// As the shared check, but our own stamp is no reason to keep our hands off.
    async fn check_may_touch(&mut self, context: &Context) -> Outcome<Next> {
        if done_or_wait!(self.has_own_stamp(context).await?) {
            return Ok(DONE);
        }
        check_may_touch(context, &mut self.server).await
    }

    async fn ensure_stamped(&mut self, context: &Context) -> Outcome<Next> {
        let server = &mut self.server;
        done_or_wait!(refresh_if_stale(context, server).await?).or_lost(server)?;
        let Some(stamp) = done_or_wait!(check_and_find_missing_stamp(context, server).await?)
        else {
            return Ok(DONE);
        };
        let stamped = put_stamp(context, server, stamp).await;
        diagnose_and_wake(context, server, stamped).await
    }
}

/// The shard then sees the machine as `ON_DEMAND`, and deletes it when it has no more use for it.
async fn leave_warm_pool(context: &mut Context) -> Outcome {
    if context.machine.spec.is_warm {
        let spec = MachineSpec {
            is_warm: false,
            ..MachineSpec::clone(&context.machine.spec)
        };
        context.store().update_spec(&context.machine, &spec).await?;
        context.machine.spec = spec.into();
    }
    Ok(())
}

fn is_waiting_for_turn(context: &Context) -> bool {
    context
        .journal
        .position
        .is_waiting_for(Code::ClusterNotJoining)
}
