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

/// A stray may have been a machine's server until just now. So a meter starts no earlier than the
/// last pass, and stops at the last pass that saw the server.
pub async fn update(
    pass: &Pass<'_>,
    listed: &[Server],
    strays: &Strays<'_>,
    last_pass_ended: Option<Millis>,
) -> Outcome {
    let store = &pass.worker.store;
    let region = pass.region;
    let last_pass_ended = last_pass_ended.unwrap_or(pass.now);
    let all = store.meters().await?.of_strays.into_keys();
    let mut unseen: HashSet<_> = all
        .filter_map(|(of, server)| (of == *region).then_some(server))
        .filter(|server| !strays.unjudged.contains(&server))
        .collect();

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
        let is_listed = listed.iter().any(|other| other.id == *server);
        if is_listed || is_gone(pass, server).await {
            store
                .set_stray_meter(region, server, &Meter::stopped(last_pass_ended))
                .await?;
        }
    }
    Ok(())
}

/// A list can leave a server out. In doubt, the cap goes on counting it.
async fn is_gone(pass: &Pass<'_>, server: &ServerId) -> bool {
    match read_unless_leaving(pass.worker.cloud(), pass.region, server).await {
        Ok(shown) => shown.is_none(),
        Err(fault) => fault.code == Code::UnknownRegion,
    }
}
