//! SPECULATIVE to IDLE.
//!
//! No fence can stop a frozen worker's request from reaching Nova, and Nova takes no idempotency
//! key. So a launch is written down first, and looked for before it is repeated.

use serde::{Deserialize, Serialize};

use super::{
    engine::{
        context::Context,
        next::{DONE, Next, Until, Wait, done_or_wait},
        tracked_server::{Reading, TrackedServer},
        workflow::{RunEnd, Step, Workflow, saved_state, steps},
    },
    steps::{
        host_key::replace_host_key,
        project,
        server::{diagnose_and_wake, refresh_server, wake_until_active},
        spend_cap::reserve_spend,
    },
};
use crate::{
    activities::{Filter, Launch, Outcome, host_key::HostKeyPair},
    domain::{
        Millis,
        build::Build,
        code::Code,
        cost::Usage,
        fault::{Class, Fault},
        ids::ShardId,
        launches::Launches,
        lifecycle::CallKind,
        machine::Host,
        server::{HostKey, Origin, ResolvedIds, Server, Status, is_quota_error},
        timing::ScaledDuration,
        upkeep::DECOMMISSIONING,
    },
    store::operations::claim::ClaimedOperation,
};

/// A first boot can show another key for a moment, as can an address that has just changed hands.
const KEY_MISMATCHES_FORGIVEN: u32 = 3;
const LOOK_FOR_LAUNCH_EVERY: ScaledDuration = ScaledDuration::from_secs(3);
/// While the watcher sees a server in BUILD, a thousand builds cost one poll.
const READ_LISTED_BUILD_EVERY: ScaledDuration = ScaledDuration::from_mins(5);
const READ_UNLISTED_BUILD_EVERY: ScaledDuration = ScaledDuration::from_secs(20);
const READ_FOR_ADDRESS_EVERY: ScaledDuration = ScaledDuration::from_secs(5);
/// Silence is usual while a server boots, so the cloud is asked about it only this often.
const READ_WHILE_BOOTING_EVERY: ScaledDuration = ScaledDuration::from_mins(1);

pub struct Create {
    /// Present from the end of the `launch` step.
    server: Option<TrackedServer>,
    state: CreateState,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CreateState {
    #[serde(rename = "recipe")]
    resolved_ids: Option<ResolvedIds>,
    /// The image of the latest launch.
    image: Option<String>,
    /// All that the latest launch was built from.
    build: Option<Build>,
    #[serde(flatten)]
    launches: Launches,
    /// Since when every look for a launch's server has found nothing.
    /// Once there is a server, its own state takes this stored field over.
    #[serde(rename = "unseen_since")]
    launch_unseen_since: Option<Millis>,
    /// When the latest launch was sent.
    launch_sent_at: Option<Millis>,
    /// When the cloud was last asked why the server does not answer SSH.
    asked_at: Option<Millis>,
}

impl Workflow for Create {
    type State = CreateState;

    const STEPS: &'static [Step<Self>] = steps! {
        "resolve" => resolve_names, overdue after 1 min;
        "launch" => find_or_launch_server, overdue after 2 min;
        "active" => wait_until_active, overdue after 4 min;
        "reachable" => wait_for_ssh, overdue after 2 min;
        "rekey" => replace_host_key, overdue after 1 min;
    };

    fn load(operation: &ClaimedOperation) -> Outcome<Self> {
        Ok(Self {
            server: TrackedServer::load_if_any(operation)?,
            state: saved_state(operation)?,
        })
    }

    fn state(&self) -> &CreateState {
        &self.state
    }

    fn server(&self) -> Option<&TrackedServer> {
        self.server.as_ref()
    }

    fn end(&self) -> RunEnd {
        RunEnd::Completed(CallKind::Create)
    }
}

impl Create {
    async fn resolve_names(&mut self, context: &mut Context) -> Outcome<Next> {
        // A shard may buy a slot that it saw before the slots were withdrawn.
        if context.store().decommission_order().await?.is_some() {
            return Err(Fault::rejected(Code::Decommissioned, DECOMMISSIONING));
        }
        let spec = &context.machine.spec;
        let resolved_ids = context.cloud().resolve(spec).await?;
        // A shard may buy a slot that it saw before its offering was withdrawn.
        if spec.launch_options.uses_default_group()
            && let Some(danger) = context.cloud().exposure(spec).await?.danger
        {
            return Err(Fault::rejected(Code::OpenSecurityGroup, danger));
        }
        self.state.resolved_ids = Some(resolved_ids);
        Ok(DONE)
    }

    async fn find_or_launch_server(&mut self, context: &mut Context) -> Outcome<Next> {
        if self.server.is_some() {
            return Ok(DONE);
        }
        if !self.state.launches.sent.is_empty() {
            if let Some((server, key)) = self.find_earlier_launch(context).await? {
                tracing::info!(
                    server = %server.id,
                    "found the server of a launch whose answer was lost"
                );
                let sent_at = self.state.launch_sent_at.unwrap_or(context.clock.now());
                self.take_server(context, server, key, sent_at);
                return Ok(DONE);
            }
            done_or_wait!(self.wait_for_launch_to_settle(context));
        }
        done_or_wait!(reserve_spend(context).await?);
        self.launch(context).await?;
        Ok(DONE)
    }

    async fn find_earlier_launch(&self, context: &Context) -> Outcome<Option<(Server, HostKey)>> {
        let by_name = Filter {
            name: Some(context.machine.id.as_str()),
            ..Filter::default()
        };
        let mut ours = Vec::new();
        for server in context.cloud().list(context.region(), by_name).await? {
            if let Some(origin) = server.origin.clone()
                && origin.operation.as_ref() == Some(context.operation())
                && self.state.launches.sent.contains(&origin.host_key)
                && !server.is_leaving()
            {
                ours.push((server, origin.host_key));
            }
        }
        // The oldest that is not in ERROR.
        Ok(ours
            .into_iter()
            .min_by_key(|(server, _)| (server.status == Status::Error, server.created)))
    }

    /// Done once looks have found nothing for so long that no launch can still be on its way.
    fn wait_for_launch_to_settle(&mut self, context: &Context) -> Next {
        let unseen_since = *self
            .state
            .launch_unseen_since
            .get_or_insert(context.clock.now());
        let left = context
            .timing()
            .launch_settle
            .saturating_sub(context.clock.since(unseen_since));
        if left.is_zero() {
            return DONE;
        }
        let reason =
            "a launch may have reached Nova; looking for its server before launching again";
        let pause = left.min(context.scale(LOOK_FOR_LAUNCH_EVERY));
        Wait::because(reason).until(Until::After(pause)).into()
    }

    async fn launch(&mut self, context: &mut Context) -> Outcome {
        project::confirm(&context.worker).await?;
        // Taken, so that a try that fails is followed by a fresh lookup.
        let resolved_ids = match self.state.resolved_ids.take() {
            Some(resolved_ids) => resolved_ids,
            None => context.cloud().resolve(&context.machine.spec).await?,
        };
        let build = context
            .cloud()
            .build_of(&context.machine.spec, &resolved_ids)
            .await?;
        let ownership = context.worker.ownership()?;
        let host_key = HostKeyPair::generate();
        let origin = Origin {
            owner: ownership.provider,
            store: ownership.store,
            machine: context.machine.id.clone(),
            operation: Some(context.operation().clone()),
            flavor: context.machine.spec.flavor.clone(),
            host_key: host_key.pin(),
            shard: context
                .machine
                .owner
                .clone()
                .filter(ShardId::fits_in_metadata),
            shard_as_of: None,
        };
        self.state.launches.sent.push(host_key.pin());
        self.state.image = Some(resolved_ids.image.clone());
        self.state.build = Some(build);
        self.state.launch_unseen_since = None;
        self.state.launch_sent_at = Some(context.clock.now());
        context.save(&self.state, None).await?;

        let launch = Launch {
            spec: &context.machine.spec,
            resolved_ids: &resolved_ids,
            origin: &origin,
            host_key: &host_key,
        };
        let server = context.cloud().launch(launch).await.inspect_err(|fault| {
            if fault.class != Class::OutcomeUnknown {
                self.state.launches.sent.pop();
            }
        })?;
        let now = context.clock.now();
        self.take_server(context, server, origin.host_key, now);
        Ok(())
    }

    fn take_server(&mut self, context: &mut Context, shown: Server, key: HostKey, born: Millis) {
        context.book_as(Usage::Building, born);
        self.state.launches.taken = Some(key.clone());
        let mut server = TrackedServer::new(Host {
            born,
            image: self.state.image.clone(),
            built_from: self.state.build.clone(),
            ..Host::launched(&context.machine.id, &shown, key)
        });
        server.reading = Some(Reading::of(shown));
        self.server = Some(server);
    }

    async fn wait_until_active(&mut self, context: &mut Context) -> Outcome<Next> {
        let server = launched(self.server.as_mut())?;
        let listed = server.update.take().filter(is_complete);
        let is_listed = listed.is_some();
        let just_read = server
            .reading
            .take()
            .map(|reading| reading.server)
            .filter(is_complete);
        let shown = match just_read.or(listed) {
            Some(shown) => shown,
            None => done_or_wait!(refresh_server(context, server).await?).or_lost(server)?,
        };

        let fault = shown.fault.as_deref().unwrap_or_default();
        match shown.status {
            Status::Building => {
                let limit = if is_listed {
                    READ_LISTED_BUILD_EVERY
                } else {
                    READ_UNLISTED_BUILD_EVERY
                };
                let wait = Wait::because(format!("server {} is in BUILD", shown.id));
                Ok(wait
                    .until(Until::ServerChanged(context.scale(limit)))
                    .into())
            }
            // Nova asks for ports and volumes only after it has accepted the server.
            Status::Error if is_quota_error(fault) => Err(Fault::new(
                Class::NoCapacity,
                Code::OverQuota,
                shown.error_message(),
            )),
            Status::Error if fault.contains("No valid host") => Err(Fault::new(
                Class::NoCapacity,
                Code::NoStock,
                shown.error_message(),
            )),
            Status::Active if shown.address.is_none() => {
                let reason = format!(
                    "server {} has no address on the network that SSH uses",
                    shown.id
                );
                let until = Until::ServerChanged(context.scale(READ_FOR_ADDRESS_EVERY));
                Ok(Wait::because(reason)
                    .with_code(Code::SshUnreachable)
                    .until(until)
                    .into())
            }
            _ => wake_until_active(context, server, &shown).await,
        }
    }

    async fn wait_for_ssh(&mut self, context: &mut Context) -> Outcome<Next> {
        let server = launched(self.server.as_mut())?;
        let Err(mut fault) = context.hosts().check_ssh(context.target(server)).await else {
            return Ok(DONE);
        };
        if fault.code == Code::HostKeyMismatch {
            if context.journal.position.attempts < KEY_MISMATCHES_FORGIVEN {
                fault = fault.classed(Class::Transient);
            }
            return diagnose_and_wake(context, server, Err(fault)).await;
        }

        let asked_at = self
            .state
            .asked_at
            .unwrap_or(context.journal.position.since);
        let is_time_to_ask =
            context.clock.since(asked_at) >= context.scale(READ_WHILE_BOOTING_EVERY);
        let has_left_active = server
            .update
            .take()
            .is_some_and(|listed| listed.status != Status::Active);
        if has_left_active || is_time_to_ask {
            self.state.asked_at = Some(context.clock.now());
            let shown = done_or_wait!(refresh_server(context, server).await?).or_lost(server)?;
            done_or_wait!(wake_until_active(context, server, &shown).await?);
        }
        Ok(Wait::because_of(&fault).into())
    }

    async fn replace_host_key(&mut self, context: &mut Context) -> Outcome<Next> {
        done_or_wait!(replace_host_key(context, launched(self.server.as_mut())?).await?);
        context.book_as(Usage::Idle, context.clock.now());
        Ok(DONE)
    }
}

/// For the steps after `launch`. Only a damaged record has no server by then.
fn launched(server: Option<&mut TrackedServer>) -> Outcome<&mut TrackedServer> {
    server.ok_or_else(|| Fault::rejected(Code::Unreadable, "the machine's record has no server"))
}

/// A list leaves out the fault of a server that found no host, and the address of a server whose
/// network has been renamed.
fn is_complete(server: &Server) -> bool {
    match server.status {
        Status::Error => false,
        Status::Active => server.address.is_some(),
        _ => true,
    }
}
