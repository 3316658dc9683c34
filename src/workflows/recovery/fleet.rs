//! Lists every server of some regions, and fails where a list may be incomplete.

use std::collections::BTreeSet;

use crate::{
    activities::{Cloud, Filter, Outcome},
    domain::{
        code::Code,
        fault::Fault,
        ids::{Region, ServerId},
        server::{ForeignServers, Owner, Ownership, Server},
    },
};

/// Each server, with its region.
pub type Fleet = Vec<(Region, Server)>;

pub async fn list_fleet(cloud: &dyn Cloud, regions: &BTreeSet<Region>) -> Outcome<Fleet> {
    let mut fleet = Fleet::new();
    for region in regions {
        fleet.extend(list_region(cloud, region).await?);
    }
    Ok(fleet)
}

pub async fn list_region(cloud: &dyn Cloud, region: &Region) -> Outcome<Fleet> {
    let filter = Filter {
        must_be_complete: true,
        ..Filter::default()
    };
    let servers = cloud.list(region, filter).await?;
    if servers.is_empty() && cloud.quota(region).await?.servers_in_use > 0 {
        let cause =
            format!("Nova lists no server in {region}, though its quota says that some exist");
        return Err(Fault::transient(Code::CloudUnavailable, cause));
    }
    let remaining = servers.into_iter().filter(|server| !server.is_leaving());
    Ok(remaining.map(|server| (region.clone(), server)).collect())
}

/// Returns `None` if the server is gone or is being deleted.
pub async fn read_unless_leaving(
    cloud: &dyn Cloud,
    region: &Region,
    id: &ServerId,
) -> Outcome<Option<Server>> {
    let server = cloud.read(region, id).await?;
    Ok(server.filter(|server| !server.is_leaving()))
}

/// Returns `None` if no server with our name was launched by another store.
pub fn foreign_servers(ownership: &Ownership, fleet: &Fleet) -> Option<ForeignServers> {
    let mut stores = BTreeSet::new();
    let mut servers = 0;
    let mut in_clusters = 0;
    for (_, server) in fleet {
        if let Owner::Disputed(store) = ownership.owner_of(server) {
            stores.insert(store.clone());
            servers += 1;
            if server.stamp.is_some() {
                in_clusters += 1;
            }
        }
    }
    (servers > 0).then(|| ForeignServers {
        stores: stores.into_iter().collect(),
        servers,
        in_clusters,
    })
}
