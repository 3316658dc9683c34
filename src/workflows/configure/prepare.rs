//! The `prepare` step: takes the server out of the cluster that it was last in.

use super::Configure;
use crate::{
    activities::{Outcome, Progress},
    domain::{code::Code, fault::Fault, safety::Pods},
    workflows::{
        engine::{
            context::Context,
            next::{DONE, Next, Wait, done_or_wait},
        },
        steps::{
            deletion::remove_node,
            pods,
            reset::finish_reset,
            safety_checks::{check_may_touch, check_not_in_use},
            server::diagnose_and_wake,
        },
    },
};

impl Configure {
    pub(super) async fn leave_last_cluster(&mut self, context: &mut Context) -> Outcome<Next> {
        let may_be_in_unknown_cluster = self.server.host.may_be_in_unknown_cluster();
        let is_moving = self
            .server
            .last_cluster()
            .is_some_and(|last| *last != self.input.cluster);
        let has_work = may_be_in_unknown_cluster || is_moving || self.server.host.needs_reset;
        if !has_work || done_or_wait!(self.has_own_stamp(context).await?) {
            return Ok(DONE);
        }
        if may_be_in_unknown_cluster {
            return check_not_in_use(context, &mut self.server).await;
        }

        done_or_wait!(check_may_touch(context, &mut self.server).await?);
        if !self.state.reset.has_started {
            if is_moving && !context.settings().reuses_disks {
                // The rebuild asks too, but by then the reset has hidden any pods.
                done_or_wait!(check_not_in_use(context, &mut self.server).await?);
            } else {
                done_or_wait!(self.check_old_node_is_empty(context).await?);
            }
        }
        if self.server.host.needs_reset {
            done_or_wait!(self.run_reset_hook(context).await?);
        }
        if is_moving {
            done_or_wait!(remove_node(context, &self.server).await);
        }
        Ok(DONE)
    }

    /// Someone may have uncordoned the old Node.
    async fn check_old_node_is_empty(&mut self, context: &mut Context) -> Outcome<Next> {
        // A second `kubectl drain` is worth its time only before a reset, which stops every container.
        if context.settings().trusts_hook && !self.server.host.needs_reset {
            return Ok(DONE);
        }
        let server = &mut self.server;
        match pods::ask_last_cluster(context, server).await {
            Ok(Progress::Done(())) => Ok(DONE),
            Ok(Progress::Pending(why)) => Ok(Wait::because(why).into()),
            Ok(Progress::Blocked(pods)) => Err(Fault::rejected(
                Code::ServerInUse,
                format!("it is still in use in its last cluster: {pods}"),
            )),
            Err(fault) if fault.code == Code::NodeNotFound => Ok(DONE),
            // The reset left it no kubelet, so a kubelet that runs was started by someone else.
            Err(fault) if server.host.is_reset => match pods::ask_server(context, server, &fault)
                .await
            {
                Pods::Unknown(why) => Ok(Wait::because(why).with_code(Code::ServerInUse).into()),
                _ => Ok(DONE),
            },
            Err(_) if pods::may_go_on_without_cluster(context, server) => Ok(DONE),
            Err(fault) if server.host.needs_reset => {
                let (reset, cluster) = (&mut self.state.reset, &self.input.cluster);
                Ok(reset
                    .wait_unless_started(context, server, cluster, &fault)
                    .await)
            }
            Err(fault) => Ok(Wait::because_of(&fault).into()),
        }
    }

    /// For a server whose last Drain could not reach it.
    async fn run_reset_hook(&mut self, context: &mut Context) -> Outcome<Next> {
        let server = &mut self.server;
        let reset = &mut self.state.reset;
        done_or_wait!(reset.check_may_start(context, server).await?);
        let started = reset.start(context, server, &self.input.cluster).await;
        let job = done_or_wait!(diagnose_and_wake(context, server, started).await?);
        finish_reset(context, server, job).await
    }
}
