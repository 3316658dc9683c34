//! SPECULATIVE to IDLE.
//!
//! No fence can stop a paused worker's request from reaching Nova, and Nova takes no
//! idempotency key. So a launch is written down first, and looked for before it is repeated.

use super::{
    engine::{
        context::Run,
        workflow::{End, Plan, Stepped, Until, Wait, steps},
    },
    steps::{host_key, project, safety_checks::Reading, server},
};
use crate::{
    activities::{Filter, Launch, host_key::HostKeyPair},
    domain::{
        code::Code,
        fault::{Class, Fault},
        lifecycle::State,
        machine::Host,
        server::{HostKey, Origin, Server, Status, tells_of_quota},
    },
};

pub const PLAN: Plan = Plan {
    steps: steps! {
        "resolve" => resolve_flavor_image_and_networks, overdue after 60;
        "launch" => find_or_launch_server, overdue after 120;
        "active" => server_is_active, overdue after 240;
        "reachable" => pinned_host_answers, overdue after 120;
        "rekey" => host_key::replace, overdue after 60;
    },
    end: End::At(State::Idle),
};

/// A first boot can show another key for a moment, as can an address that has just changed hands.
const MISMATCHES_FORGIVEN: u32 = 3;

async fn resolve_flavor_image_and_networks(run: &mut Run) -> Stepped {
    let resolved_ids = run.cloud().resolve(&run.machine.spec).await?;
    // A shard may buy a slot that it saw before its offering was withdrawn.
    if run.machine.spec.launch_options.uses_default_group()
        && let Some(danger) = run.cloud().exposure(&run.machine.spec).await?.danger
    {
        return Err(Fault::rejected(Code::OpenSecurityGroup, danger).into());
    }
    run.notes().resolved_ids = Some(resolved_ids);
    Ok(())
}

async fn find_or_launch_server(run: &mut Run) -> Stepped {
    if run.host.is_some()
        || (!run.journal.notes.launches.is_empty() && adopt_earlier_launch(run).await?)
    {
        return Ok(());
    }
    project::confirm(&run.worker_context).await?;
    // Taken, so that a try that fails is followed by a fresh lookup.
    let resolved_ids = match run.notes().resolved_ids.take() {
        Some(resolved_ids) => resolved_ids,
        None => run.cloud().resolve(&run.machine.spec).await?,
    };
    let (ownership, host_key) = (run.worker_context.ownership()?, HostKeyPair::generate());
    let origin = Origin {
        owner: ownership.provider,
        store: ownership.store,
        machine: run.machine.id.clone(),
        operation: Some(run.operation().clone()),
        flavor: run.machine.spec.flavor.clone(),
        host_key: host_key.pin(),
    };
    run.notes().launches.push(host_key.pin());
    run.notes().image = Some(resolved_ids.image.clone());
    run.notes().unseen_since = None;
    run.save().await?;

    let launch = Launch {
        spec: &run.machine.spec,
        resolved_ids: &resolved_ids,
        origin: &origin,
        host_key: &host_key,
    };
    match run.cloud().launch(launch).await {
        Ok(server) => {
            take(run, server, origin.host_key);
            Ok(())
        }
        Err(fault) => {
            if fault.class != Class::OutcomeUnknown {
                run.notes().launches.pop();
            }
            Err(fault.into())
        }
    }
}

/// False once looks have found nothing for long enough that no launch can still be on its way.
async fn adopt_earlier_launch(run: &mut Run) -> Stepped<bool> {
    let named = run
        .cloud()
        .list(
            run.region(),
            Filter {
                name: Some(run.machine.id.as_str()),
                ..Filter::default()
            },
        )
        .await?;
    let ours = named
        .into_iter()
        .filter(|server| !server.is_leaving())
        .filter_map(|server| {
            let origin = server
                .origin
                .clone()
                .filter(|origin| origin.operation.as_ref() == Some(run.operation()))?;
            run.journal
                .notes
                .launches
                .contains(&origin.host_key)
                .then_some((server, origin.host_key))
        });
    if let Some((server, key)) =
        ours.min_by_key(|(server, _)| (server.status == Status::Error, server.created))
    {
        tracing::info!(server = %server.id, "found the server of a launch whose answer was lost");
        take(run, server, key);
        return Ok(true);
    }
    let now = run.clock.now();
    let unseen_since = *run.notes().unseen_since.get_or_insert(now);
    let left = run
        .worker_context
        .timing
        .launch_settle
        .saturating_sub(run.since(unseen_since));
    if left.is_zero() {
        return Ok(false);
    }
    let reason = "a launch may have reached Nova; looking for its server before launching again";
    Wait::on(reason)
        .until(Until::After(left.min(run.polls(3))))
        .halt()
}

fn take(run: &mut Run, server: Server, key: HostKey) {
    let image = run.journal.notes.image.clone();
    run.notes().taken_launch = Some(key.clone());
    run.host = Some(Host {
        born: run.clock.now(),
        image,
        ..Host::launched(&run.machine.id, &server, key)
    });
    run.notes().unseen_since = None;
    run.reading = Some(Reading::of(server));
}

async fn server_is_active(run: &mut Run) -> Stepped {
    // A list leaves out the fault of a server that found no host.
    // It also lacks the address of one whose network has been renamed.
    let is_whole = |it: &Server| {
        it.status != Status::Error && (it.status != Status::Active || it.address.is_some())
    };
    let server_update = run.server_update.take().filter(is_whole);
    let is_listed = server_update.is_some();
    let just_read = run.reading.take().map(|reading| reading.server);
    let server = match just_read.filter(is_whole).or(server_update) {
        Some(server) => server,
        None => server::look(run).await?.ok_or_else(|| server::lost(run))?,
    };
    match server.status {
        // While the watcher sees it, a thousand builds cost one poll.
        Status::Building => {
            let patience = run.polls(if is_listed { 300 } else { 20 });
            Wait::on(format!("server {} is in BUILD", server.id))
                .until(Until::News(patience))
                .halt()
        }
        // Nova asks for ports and volumes only after it has accepted the server.
        Status::Error if server.fault.as_deref().is_some_and(tells_of_quota) => {
            Err(Fault::new(Class::NoCapacity, Code::OverQuota, server.error()).into())
        }
        Status::Error
            if server
                .fault
                .as_ref()
                .is_some_and(|fault| fault.contains("No valid host")) =>
        {
            Err(Fault::new(Class::NoCapacity, Code::NoStock, server.error()).into())
        }
        Status::Active if server.address.is_none() => {
            let reason = format!(
                "server {} has no address on the network that SSH uses",
                server.id
            );
            Wait::on(reason)
                .coded(Code::SshUnreachable)
                .until(Until::News(run.polls(5)))
                .halt()
        }
        _ => server::require_active(run, &server).await,
    }
}

async fn pinned_host_answers(run: &mut Run) -> Stepped {
    let Err(fault) = run.hosts().check_ssh(run.target()?).await else {
        return Ok(());
    };
    if fault.code == Code::HostKeyMismatch {
        let is_forgiven = run.journal.position.attempts < MISMATCHES_FORGIVEN;
        return server::explained(
            run,
            Err(if is_forgiven {
                fault.classed(Class::Transient)
            } else {
                fault
            }),
        )
        .await;
    }
    // Silence is usual while it boots, so the cloud is asked about it only now and then.
    let asked_at = run
        .journal
        .notes
        .asked_at
        .unwrap_or(run.journal.position.since);
    let has_bad_news = run
        .server_update
        .take()
        .is_some_and(|server| server.status != Status::Active);
    if has_bad_news || run.since(asked_at) >= run.polls(60) {
        run.notes().asked_at = Some(run.clock.now());
        let server = server::look(run).await?.ok_or_else(|| server::lost(run))?;
        server::require_active(run, &server).await?;
    }
    Wait::on(fault.cause()).coded(fault.code).halt()
}
