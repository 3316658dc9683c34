//! Nova.

use std::{collections::BTreeMap, net::Ipv4Addr};

use async_trait::async_trait;

use super::{
    Client, Service, SimulatedServer, World,
    requests::Delivery,
    server::{Disk, Event},
};
use crate::{
    activities::{
        Cloud, Deletion, Exposure, Filter, Launch, Outcome, Rebuild,
        openstack::metadata::{self, Metadata},
    },
    domain::{
        Millis,
        build::Build,
        code::Code,
        fault::Fault,
        flavor::Size,
        ids::{Region, ServerId, ShardId},
        machine_spec::MachineSpec,
        safety::Permit,
        server::{HostKey, ResolvedIds, Server, Stamp, Status, Wake},
        supply::Quota,
    },
    simulation::{
        clock::now,
        report::{Promise, breach, count_fault},
    },
};

const PROJECT: &str = "simulated";
pub const REGION: &str = "GRA11";
const IMAGE: &str = "the-image";
/// A reboot may arrive this long after it was decided on.
const REBOOT_DELAY_MS: Millis = 60_000;

fn missing() -> Fault {
    Fault::transient(Code::ServerMissing, "Nova answered 404")
}

fn busy() -> Fault {
    Fault::transient(Code::ServerBusy, "Nova answered 409")
}

impl World {
    fn find(&mut self, id: &ServerId) -> Outcome<&mut SimulatedServer> {
        let server = self.servers.get_mut(id).ok_or_else(missing)?;
        if self.denies_servers {
            server.was_denied = true;
            return Err(missing());
        }
        Ok(server)
    }

    /// Nova takes most requests only for a server that is at rest.
    fn find_at_rest(&mut self, id: &ServerId) -> Outcome<&mut SimulatedServer> {
        let server = self.find(id)?;
        match server.shown.status {
            Status::Active | Status::Stopped(_) => Ok(server),
            _ => Err(busy()),
        }
    }

    fn set_metadata(&mut self, id: &ServerId, entries: Metadata) -> Outcome<&mut SimulatedServer> {
        let server = self.find_at_rest(id)?;
        tracing::info!("Nova sets {entries:?} on {}", server.name());
        server.change_metadata(|all| all.extend(entries));
        Ok(server)
    }

    fn launch(&mut self, name: &str, metadata: Metadata, key: HostKey) -> Server {
        let id = ServerId::new(uuid::Uuid::new_v4());
        tracing::info!("Nova launches {id} for {name}");
        let shown = Server {
            address: Some(Ipv4Addr::from_bits(10 << 24 | rand::random_range(0..1 << 24)).into()),
            image: Some(IMAGE.into()),
            ..Server::bare(id.clone(), name, Status::Building, "BUILD")
        };
        let server = SimulatedServer::new(shown, metadata, key);
        let shown = server.shown.clone();
        self.servers.insert(id.clone(), server);

        if self.goes_wrong(0.1) {
            self.harmed.insert(name.into());
            if rand::random_ratio(1, 5) {
                count_fault("EndlessBuild", name);
            } else {
                count_fault("FailedBuild", name);
                self.plan(&id, Event::BuildFails, 0..2000);
            }
        } else {
            self.plan(&id, Event::BecomesActive, 0..2000);
        }
        shown
    }

    fn list(&self, name: Option<&str>, changed_since: Option<Millis>) -> Vec<Server> {
        let since = changed_since.unwrap_or(0);
        let deleted = self.deleted.iter().rev().map(|server| &server.shown);
        let deleted = deleted.take_while(|shown| changed_since.is_some() && shown.updated >= since);
        let live = self.servers.values().map(|server| &server.shown);
        live.chain(deleted)
            .filter(|shown| shown.updated >= since && name.is_none_or(|name| shown.name == name))
            .filter(|_| !self.denies_servers)
            .cloned()
            .collect()
    }

    pub(super) fn restart(&mut self, id: &ServerId) {
        if let Some(server) = self.servers.get_mut(id) {
            server.set_status(Status::InTransition, now());
            self.plan(id, Event::BecomesActive, 500..3000);
        }
    }
}

impl SimulatedServer {
    fn check_is_empty(&self, done: &str) {
        tracing::info!("Nova has {done} {} of {}", self.shown.id, self.name());
        if self.runs_pods() {
            let what = format!("{} was {done} with its pods running", self.name());
            breach(Promise::SparesTheLiving, what);
        }
    }
}

impl Client {
    async fn ask_nova<T: Send + 'static>(
        &self,
        id: &ServerId,
        act: impl FnOnce(&mut World, &ServerId) -> Outcome<T> + Send + 'static,
    ) -> Outcome<T> {
        let own_id = id.clone();
        let act = move |world: &mut World| act(world, &own_id);
        self.send(Service::Nova, Delivery::MayBeLate, Some(id), act)
            .await
    }

    async fn set_metadata(&self, id: &ServerId, entries: Metadata) -> Outcome {
        self.ask_nova(id, |world, id| world.set_metadata(id, entries).map(drop))
            .await
    }

    /// Also tells the checker of costs whose time begins.
    /// Gives all of the server's metadata.
    async fn set_stamp(&self, id: &ServerId, entries: Metadata) -> Outcome<Metadata> {
        self.ask_nova(id, |world, id| {
            let server = world.set_metadata(id, entries)?;
            let stamp = server.shown.stamp.as_ref();
            let cluster = stamp.map(|stamp| stamp.cluster.clone());
            server.stamps.push((now(), cluster));
            Ok(server.metadata.clone())
        })
        .await
    }
}

#[async_trait]
impl Cloud for Client {
    async fn project(&self) -> Outcome<String> {
        Ok(PROJECT.into())
    }

    async fn regions(&self) -> Outcome<Vec<Region>> {
        Ok(vec![Region::new(REGION)])
    }

    async fn now(&self, _: &Region) -> Outcome<Millis> {
        self.send(Service::Nova, Delivery::Prompt, None, |_| Ok(now()))
            .await
    }

    async fn resolve(&self, spec: &MachineSpec) -> Outcome<ResolvedIds> {
        Ok(ResolvedIds {
            flavor: spec.flavor.clone(),
            image: IMAGE.into(),
            ..ResolvedIds::default()
        })
    }

    async fn build_of(&self, _: &MachineSpec, ids: &ResolvedIds) -> Outcome<Build> {
        Ok(Build {
            image: Some(ids.image.clone()),
            ..Build::default()
        })
    }

    async fn exposure(&self, _: &MachineSpec) -> Outcome<Exposure> {
        Ok(Exposure {
            is_public: true,
            danger: None,
        })
    }

    async fn launch(&self, launch: Launch<'_>) -> Outcome<Server> {
        let metadata = metadata::of_origin(launch.origin, launch.resolved_ids);
        let (name, key) = (launch.origin.machine.to_string(), launch.host_key.pin());
        let act = move |world: &mut World| Ok(world.launch(&name, metadata, key));
        self.send(Service::Nova, Delivery::MayBeLate, None, act)
            .await
    }

    async fn read(&self, _: &Region, id: &ServerId) -> Outcome<Option<Server>> {
        self.ask_nova(id, |world, id| {
            Ok(world.find(id).ok().map(|server| server.shown.clone()))
        })
        .await
    }

    async fn list(&self, _: &Region, filter: Filter<'_>) -> Outcome<Vec<Server>> {
        let (name, since) = (filter.name.map(str::to_owned), filter.changed_since);
        let act = move |world: &mut World| Ok(world.list(name.as_deref(), since));
        self.send(Service::Nova, Delivery::Prompt, None, act).await
    }

    async fn wake(&self, _: &Region, id: &ServerId, _: Wake) -> Outcome {
        self.ask_nova(id, |world, id| {
            if !matches!(world.find(id)?.shown.status, Status::Stopped(_)) {
                return Err(busy());
            }
            world.restart(id);
            Ok(())
        })
        .await
    }

    async fn reboot(&self, _: &Region, id: &ServerId) -> Outcome {
        self.ask_nova(id, |world, id| {
            let server = world.find_at_rest(id)?;
            let name = server.name().to_owned();
            tracing::info!("Nova reboots {name}");
            if server.is_ready() && server.unwell_at + REBOOT_DELAY_MS < now() {
                breach(
                    Promise::NoStampede,
                    format!("{name} was well, and was rebooted"),
                );
            }
            world.restart(id);
            Ok(())
        })
        .await
    }

    async fn pin_host_key(
        &self,
        _: &Region,
        id: &ServerId,
        old: &HostKey,
        new: &HostKey,
    ) -> Outcome {
        self.set_metadata(id, metadata::of_new_host_key(old, new))
            .await
    }

    async fn set_shard(
        &self,
        _: &Region,
        id: &ServerId,
        shard: &ShardId,
        as_of: Millis,
    ) -> Outcome {
        self.set_metadata(id, metadata::of_shard(shard, as_of))
            .await
    }

    async fn stamp(&self, _: &Region, id: &ServerId, stamp: &Stamp) -> Outcome {
        self.set_stamp(id, metadata::of_stamp(stamp))
            .await
            .map(drop)
    }

    /// Two requests, as to the real Nova.
    async fn clear_stamp(&self, _: &Region, id: &ServerId, stamp: &Stamp) -> Outcome {
        self.ask_nova(id, |world, id| {
            let server = world.find_at_rest(id)?;
            tracing::info!("Nova removes the stamp of {}", server.name());
            server.change_metadata(|all| drop(all.remove(metadata::CLUSTER)));
            Ok(())
        })
        .await?;
        metadata::check_stamp_is_gone(&self.set_stamp(id, metadata::of_drain(stamp)).await?)
    }

    async fn delete(&self, _: &Region, permit: Permit) -> Outcome<Deletion> {
        self.ask_nova(permit.server(), |world, id| {
            let is_dropped = world.goes_wrong(0.1);
            let Ok(server) = world.find(id) else {
                return Ok(Deletion::NotFound);
            };
            server.check_is_empty("deleted");
            if is_dropped {
                count_fault("DroppedDeletion", server.name());
            } else if server.shown.status != Status::Deleting {
                server.set_status(Status::Deleting, now());
                world.plan(id, Event::Vanishes, 0..300);
            }
            Ok(Deletion::Begun)
        })
        .await
    }

    /// The promises assume that this request is not delayed for long.
    async fn rebuild(&self, rebuild: Rebuild<'_>, permit: Permit) -> Outcome {
        let id = permit.server().clone();
        let (operation, key) = (rebuild.operation.clone(), rebuild.host_key.pin());
        let act = move |world: &mut World| {
            let server = world.find_at_rest(&id)?;
            server.check_is_empty("rebuilt");
            server.change_metadata(|all| {
                *all = metadata::after_rebuild(all.clone(), &operation, &key)
            });
            server.node = None;
            server.disk = Disk {
                shown_key: key,
                ..Disk::default()
            };
            world.restart(&id);
            Ok(())
        };
        self.send(Service::Nova, Delivery::Prompt, Some(permit.server()), act)
            .await
    }

    async fn console_log(&self, _: &Region, id: &ServerId) -> Outcome<String> {
        self.ask_nova(id, |_, _| Ok(String::new())).await
    }

    async fn quota(&self, _: &Region) -> Outcome<Quota> {
        let act = |world: &mut World| {
            Ok(Quota {
                servers_in_use: world.servers.len() as u64,
                ..Quota::default()
            })
        };
        self.send(Service::Nova, Delivery::Prompt, None, act).await
    }

    async fn sizes(&self, _: &Region) -> Outcome<BTreeMap<String, Size>> {
        Ok(BTreeMap::new())
    }
}
