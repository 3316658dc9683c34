//! Takes Nova's word for what a server was built from, where its record does not say.

use std::collections::HashMap;

use crate::{
    activities::Outcome,
    domain::{
        build::Build,
        machine::{Machine, Phase},
        server::{Server, Status},
    },
    store::Store,
};

/// Each is a write to Redis. A later pass does the rest.
const MAX_WRITES: usize = 1000;

pub async fn record_unknown(store: &Store, machines: &[Machine], listed: &[Server]) -> Outcome {
    let by_id: HashMap<_, _> = listed.iter().map(|server| (&server.id, server)).collect();
    let unknown = machines.iter().filter_map(|machine| {
        let (Phase::Idle(host) | Phase::Configured(host, _)) = &machine.phase else {
            return None;
        };
        let server = by_id
            .get(&host.server)
            .filter(|server| server.status == Status::Active)?;
        host.built_from
            .is_none()
            .then(|| (machine, Build::as_nova_shows(server)))
    });
    for (machine, build) in unknown.take(MAX_WRITES).collect::<Vec<_>>() {
        store.record_build(machine, &build).await?;
    }
    Ok(())
}
