//! The provider's processes, wired as the binary wires them, and the ways in which they end.

use std::{
    collections::BTreeMap,
    io,
    sync::{Arc, Mutex},
};

use clap::Parser;
use hyper_util::rt::TokioIo;
use rand::seq::IteratorRandom;
use tokio::{io::DuplexStream, sync::mpsc};
use tonic::transport::Endpoint;

use super::{
    network::{Condition, Wire},
    redis::Redis,
    world::{self, SharedWorld},
};
use crate::{
    api::{
        admin::{Admin, Tokens},
        grpc::{GrpcPort, Listener, client::Client},
    },
    app::{
        preflight::Prepared,
        process::{Instruments, Running},
        scratch::Scratch,
    },
    config::{
        flags::{Backend, ProviderFlags},
        offerings,
    },
    domain::{ids::ShardId, offering::OfferingSet},
    store::{
        Store,
        redis::{Address, Durability, Settings},
        seal::Sealer,
    },
    workflows::adapters::StoreCoordinator,
};

#[derive(Parser)]
struct CommandLine {
    #[command(flatten)]
    flags: ProviderFlags,
}

pub struct Pool {
    flags: String,
    offering_set: OfferingSet,
    redis: Redis,
    world: SharedWorld,
    front_ends: Arc<Mutex<Vec<FrontEnd>>>,
}

struct FrontEnd {
    wire: Wire,
    admin: Admin,
    ports: BTreeMap<ShardId, mpsc::UnboundedSender<DuplexStream>>,
}

/// Dropping it kills the process.
pub struct Process {
    pub wire: Wire,
    pub running: Running,
}

impl Drop for Process {
    fn drop(&mut self) {
        self.wire.set(Condition::Dead);
    }
}

fn parse(flags: &str) -> ProviderFlags {
    let arguments = ["bigfleet-ovh"].into_iter().chain(flags.split_whitespace());
    CommandLine::parse_from(arguments).flags
}

impl Pool {
    pub async fn new(flags: String, redis: Redis, world: SharedWorld) -> Self {
        let offering_set = offerings::load(&parse(&flags), Backend::Ovh).await;
        Self {
            offering_set: offering_set.unwrap(),
            flags,
            redis,
            world,
            front_ends: Arc::default(),
        }
    }

    pub async fn start(&self, role: &str) -> Process {
        let flags = parse(&format!("{} --role={role}", self.flags));
        let wire = Wire::new();
        let instruments = Instruments::default();
        let store = self.connect_store(&flags, &wire);
        let interval = flags.cloud.request_interval();
        let coordinator =
            StoreCoordinator::new(store.clone(), interval, instruments.metrics.clone());
        let client = world::Client {
            world: self.world.clone(),
            wire: wire.clone(),
            coordinator: Arc::new(coordinator),
        };
        let has_api = flags.role.has_api();
        let prepared = Prepared {
            backend: Backend::Ovh,
            offering_set: has_api.then(|| self.offering_set.clone()),
            activities: flags.role.has_worker().then(|| client.into_activities()),
            cloud_check: None,
            go_state: None,
            tls: None,
            tokens: Tokens::default(),
            storage: store.into(),
            scratch: Scratch::new().unwrap(),
        };

        let mut ports = BTreeMap::new();
        let mut listeners = Vec::new();
        for own in &flags.listeners.shards {
            let (sender, receiver) = mpsc::unbounded_channel();
            ports.insert(own.shard.clone(), sender);
            listeners.push(GrpcPort {
                listener: Listener::InMemory(receiver),
                shard: Some(own.shard.clone()),
            });
        }
        let started =
            Running::start_prepared(flags, instruments, prepared, async |_| Ok(listeners));
        let running = started.await.unwrap();
        if has_api {
            let mut front_ends = self.front_ends.lock().unwrap();
            front_ends.retain(|front_end| !front_end.wire.is(Condition::Dead));
            front_ends.push(FrontEnd {
                wire: wire.clone(),
                admin: running.admin.clone(),
                ports,
            });
        }
        Process { wire, running }
    }

    fn connect_store(&self, flags: &ProviderFlags, wire: &Wire) -> Store {
        let settings = Settings {
            address: Address::parse("redis://simulated").unwrap(),
            durability: Durability::default(),
            diagnosis: None,
        };
        let store = Store::new(settings, &flags.provider, Sealer::new(b"key", &[]));
        let (redis, wire) = (self.redis.clone(), wire.clone());
        let _ = store.redis().dial.set(Box::new(move || redis.dial(&wire)));
        store
    }

    /// Of some front end that answers, if any does.
    pub fn admin(&self) -> Option<Admin> {
        let front_ends = self.front_ends.lock().unwrap();
        let up = front_ends
            .iter()
            .filter(|front_end| front_end.wire.is(Condition::Up));
        Some(up.choose(&mut rand::rng())?.admin.clone())
    }

    /// One connection at a time, to any front end that takes it.
    pub fn dial(&self, shard: &str) -> Client {
        let (front_ends, shard) = (self.front_ends.clone(), ShardId::new(shard));
        let connect = move |_| {
            let front_ends = front_ends.lock().unwrap();
            let listening = front_ends.iter().filter(|front_end| {
                !front_end.wire.is(Condition::Dead) && !front_end.admin.api.stopping.is_cancelled()
            });
            let stream = listening.choose(&mut rand::rng()).map(|front_end| {
                let (ours, theirs) = front_end.wire.connect();
                let _ = front_end.ports[&shard].send(theirs);
                TokioIo::new(ours)
            });
            std::future::ready(stream.ok_or(io::Error::from(io::ErrorKind::ConnectionRefused)))
        };
        let endpoint = Endpoint::from_static("http://simulated");
        Client::new(endpoint.connect_with_connector_lazy(tower::service_fn(connect)))
    }
}
