//! Keeps a meter for each of a region's strays, so that the cap and the ledger count them.

use std::collections::HashSet;

use super::pass::Pass;
use crate::{
    activities::Outcome,
    domain::{
        Millis,
        code::Code,
        cost::{
            Account, Rate, Usage,
            meter::{Meter, MeterState},
        },
        finding::Subject,
        ids::ServerId,
        machine_spec::MachineSpec,
        server::Server,
    },
    workflows::recovery::fleet::read_unless_leaving,
};

pub struct Stray<'a> {
    pub server: &'a Server,
    pub spec: MachineSpec,
    /// When this pass deleted it.
    pub deleted_at: Option<Millis>,
}

#[derive(Default)]
pub struct Strays<'a> {
    pub found: Vec<Stray<'a>>,
    /// An error kept this pass from saying whether they are strays.
    pub unjudged: Vec<&'a ServerId>,
}

/// The strays that have a meter, and that a list has left out.
#[derive(Default)]
pub struct Unlisted {
    pub alive: Vec<Server>,
    pub unreadable: Vec<ServerId>,
}

/// A list can leave out a server that still bills.
pub async fn read_unlisted(
    pass: &mut Pass<'_>,
    metered: &HashSet<ServerId>,
    listed: &[Server],
) -> Unlisted {
    let mut missing = metered.clone();
    for server in listed {
        missing.remove(&server.id);
    }
    let mut unlisted = Unlisted::default();
    for id in missing {
        let read = match read_unless_leaving(pass.worker.cloud(), pass.region, &id).await {
            Err(fault) if fault.code == Code::UnknownRegion => Ok(None),
            other => other,
        };
        match pass.report_if_failed(Subject::Server(id.to_string()), read) {
            Some(shown) => unlisted.alive.extend(shown),
            None => unlisted.unreadable.push(id),
        }
    }
    unlisted
}

/// The region's strays that have a meter.
pub async fn read_metered(pass: &Pass<'_>) -> Outcome<HashSet<ServerId>> {
    let all = pass.worker.store.meters().await?.of_strays.into_keys();
    Ok(all
        .filter_map(|(region, server)| (region == *pass.region).then_some(server))
        .collect())
}

/// Nova can deny a server and then show it again. So a meter starts no earlier than the last pass,
/// and stops at the last pass.
pub async fn update(
    pass: &Pass<'_>,
    metered: HashSet<ServerId>,
    strays: &Strays<'_>,
    last_pass_ended: Option<Millis>,
) -> Outcome {
    let store = &pass.worker.store;
    let region = pass.region;
    let last_pass_ended = last_pass_ended.unwrap_or(pass.now);
    let mut unseen = metered;
    unseen.retain(|server| !strays.unjudged.contains(&server));

    for Stray {
        server,
        spec,
        deleted_at,
    } in &strays.found
    {
        if !unseen.remove(&server.id) {
            let account = Account {
                usage: Usage::Stray,
                cluster: None,
                offering: spec.offering(&pass.worker.provider),
            };
            let meter = Meter {
                since: server.created.max(last_pass_ended),
                state: MeterState::Running(Rate::from_usd(spec.usd_per_hour), account),
            };
            store.set_stray_meter(region, &server.id, &meter).await?;
        }
        if let Some(deleted_at) = deleted_at {
            store
                .set_stray_meter(region, &server.id, &Meter::stopped(*deleted_at))
                .await?;
        }
    }
    for server in &unseen {
        store
            .set_stray_meter(region, server, &Meter::stopped(last_pass_ended))
            .await?;
    }
    Ok(())
}
