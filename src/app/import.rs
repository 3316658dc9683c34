//! Fills an empty store from a backup, or from the Go provider's state file.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result, anyhow, ensure};

use super::{backend, scratch::Scratch, storage::Storage};
use crate::{
    activities::fake::Fake,
    config::{
        flags::{Backend, ProviderFlags},
        offerings,
        problems::Problems,
    },
    domain::{
        go_state::GoState,
        ids::nonce,
        machine_spec::first_specs,
        millis,
        server::{Owner, Ownership, Server},
    },
    store::{
        backup::Backup,
        processes::{Process, status::StoreState},
    },
    workflows::{
        adapters::NoCoordinator,
        recovery::{
            fleet::{Fleet, foreign_servers},
            go_import::Imported,
            machines::MachineRecovery,
            rebuild,
        },
    },
};

const IN_USE: &str = "that store is in use already; import into an empty Redis or a new --state, \
    with no provider running on it";
/// The import creates the store with one heartbeat, and then leaves the registry.
const REGISTRY_LEASE: Duration = Duration::from_secs(1);

pub async fn restore_backup(flags: &ProviderFlags, backup: &Backup) -> Result<()> {
    let scratch = Scratch::new()?;
    let storage = Storage::open_to_copy(flags, scratch.path())?;
    storage.wait_for_redis(Backend::Ovh).await?;
    ensure!(storage.store.is_unused().await?, IN_USE);
    let has_real_servers = backup.backend == Backend::Ovh.to_string();
    let store = &storage.store;
    Ok(store.restore_backup(backup, has_real_servers).await?)
}

/// The Go provider's file, merged with what the cloud shows. Nothing is written yet.
pub struct GoImport<'a> {
    pub machines: Vec<Imported>,
    go_state: &'a GoState,
    backend: Backend,
    ownership: Ownership,
    fleet: Fleet,
}

impl<'a> GoImport<'a> {
    pub async fn plan(flags: &ProviderFlags, go_state: &'a GoState) -> Result<Self> {
        let backend = flags
            .cloud
            .backend(&flags.nodes)
            .map_err(|why| anyhow!(why))?;
        let mut problems = Problems::default();
        let offering_set = problems.record_all(offerings::load(flags, backend).await);
        let cloud = match backend {
            Backend::Ovh => backend::cloud(&flags.cloud, Arc::new(NoCoordinator), &mut problems),
            Backend::Fake => None,
        };
        problems.ensure_no_errors()?;

        let specs = offering_set
            .map(|set| first_specs(&set.offerings))
            .unwrap_or_default();
        let mut regions = go_state.regions();
        regions.extend(specs.iter().map(|spec| spec.region.clone()));
        let fleet = match &cloud {
            Some(cloud) => rebuild::find_servers(cloud, &regions, Some(go_state)).await?,
            None => go_state.servers(),
        };
        let ownership = Ownership {
            provider: flags.provider.clone(),
            store: None,
            adopted: Vec::new(),
        };
        ensure!(
            foreign_servers(&ownership, &fleet).is_none(),
            "a bigfleet-ovh of this name has launched servers since; start it on an empty store \
             and run `adopt`"
        );
        let recovery = MachineRecovery {
            on_demand_prices: BTreeMap::new(),
            ownership: ownership.clone(),
            specs,
            create_timeout: flags.timing.timeouts().create,
            eur_usd: flags.offerings.fixed_exchange().eur_usd(),
            now: UNIX_EPOCH.elapsed().map_or(0, millis),
        };
        Ok(Self {
            machines: go_state.merge(&recovery, &fleet),
            go_state,
            backend,
            ownership,
            fleet,
        })
    }

    /// Our servers that no imported machine has.
    pub fn leaked_servers(&self) -> Vec<&Server> {
        let hosts = self
            .machines
            .iter()
            .filter_map(|imported| imported.recovered.machine.phase.host());
        let recorded: BTreeSet<_> = hosts.map(|host| &host.server).collect();
        let servers = self.fleet.iter().map(|(_, server)| server);
        servers
            .filter(|server| matches!(self.ownership.owner_of(server), Owner::Ours(_)))
            .filter(|server| !recorded.contains(&server.id))
            .collect()
    }

    pub async fn write(self, flags: &ProviderFlags) -> Result<()> {
        let scratch = Scratch::new()?;
        let storage = Storage::open_to_copy(flags, scratch.path())?;
        let store = &storage.store;
        let state = storage.wait_for_redis(self.backend).await?;
        let is_unused = matches!(
            state,
            None | Some(StoreState::AwaitingOfferings | StoreState::AwaitingRebuild)
        );
        ensure!(is_unused, IN_USE);

        let process = Process {
            id: nonce(),
            role: "import".into(),
            backend: self.backend.to_string(),
            ..Process::default()
        };
        let store_id = store.heartbeat(&process, REGISTRY_LEASE, true).await?.store;
        if self.backend == Backend::Fake {
            let fake = Fake::new(Arc::new(store.clone()), Duration::ZERO);
            for (region, server) in &self.fleet {
                fake.insert_server(region, server).await?;
            }
        }
        let machines: Vec<_> = self
            .machines
            .into_iter()
            .map(|imported| imported.recovered)
            .collect();
        rebuild::fill_and_open(store, &store_id, &machines, Some(self.go_state))
            .await
            .context(IN_USE)
    }
}
