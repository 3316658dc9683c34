//! The `rebuild` step: gives a server a new disk before it joins another cluster than its last.
//!
//! That destroys as much as a deletion does, so it takes the same permit. The request marks the
//! server with our operation. If the answer is lost, that mark shows that the request arrived.

use super::Configure;
use crate::{
    activities::{Outcome, Rebuild, host_key::HostKeyPair},
    domain::{code::Code, fault::Class, operation::Delay, server::Server, timing::ScaledDuration},
    workflows::{
        engine::{
            context::Context,
            next::{DONE, Next, Until, Wait, done_or_wait},
        },
        steps::{
            safety_checks::{DeletePermission, ask_to_delete},
            server::{refresh_if_stale, wake_until_active},
        },
    },
};

/// Each try of this step costs a request to Nova.
const RECHECK_AFTER: ScaledDuration = ScaledDuration::from_secs(5);

impl Configure {
    pub(super) async fn replace_other_clusters_disk(
        &mut self,
        context: &mut Context,
    ) -> Outcome<Next> {
        if context.settings().reuses_disks || done_or_wait!(self.has_own_stamp(context).await?) {
            return Ok(DONE);
        }
        let server = &mut self.server;
        let shown = done_or_wait!(refresh_if_stale(context, server).await?).or_lost(server)?;
        if shown.rebuilt_for.as_ref() == Some(context.operation()) {
            self.wait_for_first_boot(context, &shown).await
        } else if self.may_hold_other_clusters_data(&shown) {
            self.ask_for_rebuild(context, &shown).await
        } else {
            Ok(DONE)
        }
    }

    fn may_hold_other_clusters_data(&self, shown: &Server) -> bool {
        if let Some(last) = self.server.last_cluster() {
            return *last != self.input.cluster;
        }
        // The Go provider leaves no mark of a drain.
        let is_go_providers = shown
            .origin
            .as_ref()
            .is_some_and(|origin| origin.operation.is_none());
        is_go_providers || shown.was_ever_stamped
    }

    async fn ask_for_rebuild(&mut self, context: &mut Context, shown: &Server) -> Outcome<Next> {
        let may_still_arrive =
            |sent_at| context.clock.since(sent_at) < context.timing().launch_settle;
        if self.state.rebuild_sent_at.is_some_and(may_still_arrive) {
            let reason = "a rebuild may have reached Nova; looking for it before asking again";
            return Ok(Wait::because(reason).into());
        }
        let server = &mut self.server;
        done_or_wait!(wake_until_active(context, server, shown).await?);
        if shown.data_volumes > 0 {
            let reason = format!(
                "server {} still has a volume attached, which a rebuild would keep",
                shown.id
            );
            let until = Until::After(context.scale(RECHECK_AFTER));
            return Ok(Wait::because(reason)
                .with_code(Code::CannotRebuild)
                .until(until)
                .into());
        }
        let DeletePermission::Granted(permit) =
            done_or_wait!(ask_to_delete(context, server).await?)
        else {
            return Err(server.lost());
        };

        self.state.rebuild_sent_at = Some(context.clock.now());
        server.reading = None;
        context.save(&self.state, Some(server)).await?;
        context
            .store()
            .record_rebuild(&context.machine.id, &permit)
            .await?;
        let rebuild = Rebuild {
            spec: &context.machine.spec,
            operation: context.operation(),
            host_key: &HostKeyPair::generate(),
        };
        if let Err(fault) = context.cloud().rebuild(rebuild, permit).await {
            if fault.class != Class::OutcomeUnknown {
                self.state.rebuild_sent_at = None;
            }
            return Err(fault);
        }
        Ok(Wait::because(format!("server {} is getting a new disk", shown.id)).into())
    }

    /// Only a new disk has the host key that the rebuild brought.
    async fn wait_for_first_boot(&mut self, context: &Context, shown: &Server) -> Outcome<Next> {
        let server = &mut self.server;
        done_or_wait!(wake_until_active(context, server, shown).await?);
        if let Err(fault) = context.hosts().check_ssh(context.target(server)).await {
            let until = Until::After(context.scale(RECHECK_AFTER));
            return Ok(Wait::because_of(&fault).until(until).into());
        }
        // They only name the image, which must not hold the Configure up.
        let ids = context
            .cloud()
            .resolve(&context.machine.spec)
            .await
            .unwrap_or_default();
        let build = context
            .cloud()
            .build_of(&context.machine.spec, &ids)
            .await?;
        server.host.note_rebuilt(shown.image.clone(), build);
        // The join that follows needs as long as any first join.
        context
            .clock
            .move_deadline(Delay::Rebuild, context.time_at_step());
        Ok(DONE)
    }
}
