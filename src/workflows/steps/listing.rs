//! A second opinion on a 404.

use crate::{
    activities::{Cloud, Filter, Outcome},
    domain::{
        Millis,
        machine::{Host, Machine},
        server::Server,
    },
};

/// Only a list of changes has deleted servers. This one begins in 1970, so that no clock matters.
const SINCE_ALWAYS: Millis = 1000;

/// The server as Nova's list shows it. `None` if the list lacks it, even as deleted.
pub async fn find_in_list(
    cloud: &dyn Cloud,
    machine: &Machine,
    host: &Host,
) -> Outcome<Option<Server>> {
    let filter = Filter {
        name: Some(host.server_name(&machine.id)),
        changed_since: Some(SINCE_ALWAYS),
        ..Filter::default()
    };
    let listed = cloud.list(&machine.spec.region, filter).await?;
    Ok(listed.into_iter().find(|server| server.id == host.server))
}
