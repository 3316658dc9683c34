//! The fake cloud, whose servers are only entries in a store.

use std::{collections::BTreeMap, net::Ipv4Addr};

use async_trait::async_trait;

use super::{CREATE_FAULT_LABEL, Fake, decode};
use crate::{
    activities::{Cloud, Deletion, Exposure, Filter, Launch, Outcome, Rebuild},
    domain::{
        Millis,
        build::Build,
        flavor::Size,
        ids::{Region, ServerId, ShardId},
        machine_spec::MachineSpec,
        safety::Permit,
        server::{HostKey, Origin, ResolvedIds, Server, Stamp, Status, Wake},
        supply::Quota,
    },
};

#[async_trait]
impl Cloud for Fake {
    async fn project(&self) -> Outcome<String> {
        Ok("fake".into())
    }

    /// The fake lists no region, but accepts any region.
    async fn regions(&self) -> Outcome<Vec<Region>> {
        Ok(Vec::new())
    }

    async fn now(&self, _: &Region) -> Outcome<Millis> {
        Ok(0)
    }

    async fn exposure(&self, _: &MachineSpec) -> Outcome<Exposure> {
        Ok(Exposure {
            is_public: true,
            danger: None,
        })
    }

    async fn resolve(&self, spec: &MachineSpec) -> Outcome<ResolvedIds> {
        Ok(ResolvedIds {
            flavor: spec.flavor.clone(),
            ..ResolvedIds::default()
        })
    }

    async fn build_of(&self, spec: &MachineSpec, _: &ResolvedIds) -> Outcome<Build> {
        let options = &spec.launch_options;
        Ok(Build {
            image: Some(options.image.clone().unwrap_or("fake".into())),
            networks: Some(options.networks.clone().unwrap_or_default()),
            security_groups: Some(options.sorted_security_groups()),
            ..Build::default()
        })
    }

    async fn reboot(&self, region: &Region, id: &ServerId) -> Outcome {
        self.wake(region, id, Wake::Start).await
    }

    async fn launch(&self, launch: Launch<'_>) -> Outcome<Server> {
        self.simulate_delay().await;
        let fails = launch
            .spec
            .labels
            .get(CREATE_FAULT_LABEL)
            .is_some_and(|value| value == "error");
        let id = ServerId::new(uuid::Uuid::new_v4());
        let name = launch.origin.machine.as_str();
        let mut server = if fails {
            Server::bare(id, name, Status::Error, "ERROR")
        } else {
            Server::bare(id, name, Status::Active, "ACTIVE")
        };
        if fails {
            server.fault = Some(format!(
                "the build failed, as the label {CREATE_FAULT_LABEL}=error asks"
            ));
        }
        server.address = Some(random_address().into());
        server.origin = Some(launch.origin.clone());
        self.insert_server(&launch.spec.region, &server).await?;
        Ok(server)
    }

    /// The fake never hides a server that exists, so a missing server is gone for certain.
    async fn read(&self, _: &Region, id: &ServerId) -> Outcome<Option<Server>> {
        Ok(Some(match self.servers.get(id.as_str()).await? {
            Some(json) => decode(&json)?.server,
            None => Server::bare(id.clone(), "", Status::Deleted, "DELETED"),
        }))
    }

    async fn list(&self, region: &Region, filter: Filter<'_>) -> Outcome<Vec<Server>> {
        // A fake server changes only through a call, and the caller sees that change.
        if filter.changed_since.is_some() {
            return Ok(Vec::new());
        }
        let entries = self
            .servers
            .all()
            .await?
            .into_iter()
            .filter_map(|json| decode(&json).ok());
        let servers = entries
            .filter(|entry| entry.region == *region)
            .map(|entry| entry.server);
        Ok(servers
            .filter(|server| filter.name.is_none_or(|name| server.name == name))
            .collect())
    }

    async fn wake(&self, _: &Region, id: &ServerId, _: Wake) -> Outcome {
        self.update(id, |server| Server {
            status: Status::Active,
            status_word: "ACTIVE".into(),
            ..server
        })
        .await
    }

    async fn pin_host_key(&self, _: &Region, id: &ServerId, _: &HostKey, new: &HostKey) -> Outcome {
        self.update(id, |server| Server {
            new_host_key: Some(new.clone()),
            ..server
        })
        .await
    }

    async fn set_shard(
        &self,
        _: &Region,
        id: &ServerId,
        shard: &ShardId,
        as_of: Millis,
    ) -> Outcome {
        self.update(id, |mut server| {
            if let Some(origin) = &mut server.origin {
                origin.shard = Some(shard.clone());
                origin.shard_as_of = Some(as_of);
            }
            server
        })
        .await
    }

    async fn stamp(&self, _: &Region, id: &ServerId, stamp: &Stamp) -> Outcome {
        self.update(id, |server| Server {
            stamp: Some(stamp.clone()),
            drained: None,
            ..server
        })
        .await
    }

    async fn clear_stamp(&self, _: &Region, id: &ServerId, stamp: &Stamp) -> Outcome {
        self.update(id, |server| Server {
            stamp: None,
            drained: Some(stamp.clone()),
            ..server
        })
        .await
    }

    async fn delete(&self, _: &Region, permit: Permit) -> Outcome<Deletion> {
        self.simulate_delay().await;
        self.replace(permit.server(), |_| None).await?;
        Ok(Deletion::Finished)
    }

    async fn rebuild(&self, rebuild: Rebuild<'_>, permit: Permit) -> Outcome {
        self.simulate_delay().await;
        let rebuilt = |server: Server| Server {
            rebuilt_for: Some(rebuild.operation.clone()),
            origin: server.origin.map(|origin| Origin {
                host_key: rebuild.host_key.pin(),
                ..origin
            }),
            new_host_key: None,
            ..server
        };
        self.update(permit.server(), rebuilt).await
    }

    async fn console_log(&self, _: &Region, _: &ServerId) -> Outcome<String> {
        Ok(String::new())
    }

    async fn quota(&self, _: &Region) -> Outcome<Quota> {
        Ok(Quota::default())
    }

    async fn sizes(&self, _: &Region) -> Outcome<BTreeMap<String, Size>> {
        Ok(BTreeMap::new())
    }
}

/// An address in 198.18.0.0/15, which is set aside for benchmarks and which no network routes.
fn random_address() -> Ipv4Addr {
    Ipv4Addr::new(
        198,
        rand::random_range(18..=19),
        rand::random(),
        rand::random(),
    )
}
