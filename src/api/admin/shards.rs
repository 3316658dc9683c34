//! Each shard's machines and latest List, and what is wrong with any shard.

use std::collections::BTreeMap;

use super::{Admin, views};
use crate::{
    domain::{
        Millis,
        code::Code,
        finding::{Finding, Subject},
        ids::ShardId,
        lifecycle::State,
        shards::{
            connection::ListingConnection,
            roster::{Roster, SILENT_AFTER},
            sharing,
        },
        text,
    },
    store::{self, processes::Registry},
};

/// A shared address takes any shard id, and each becomes a metric's label.
const MAX_SHARDS: usize = 256;
const MAX_NAMES_IN_A_CAUSE: usize = 4;

pub struct ShardReport {
    pub shards: Vec<views::Shard>,
    pub findings: Vec<Finding>,
    /// The only shard that lists and has machines of its own, if there is just one.
    pub only_listing: Option<String>,
}

/// What the pool knows of its shards at one time.
struct Pool {
    roster: Roster,
    connections: Vec<ListingConnection>,
    /// Whether the front ends tell shards apart. If not, the roster's names are out of date.
    names_shards: bool,
    now: Millis,
}

impl Admin {
    pub async fn shards(&self) -> store::Result<views::Shards> {
        let registry = self.api.store.registry().await?;
        Ok(views::Shards {
            now: registry.now,
            shards: self.shard_report(&registry).await?.shards,
        })
    }

    pub(super) async fn shard_report(&self, registry: &Registry) -> store::Result<ShardReport> {
        let processes = &registry.processes;
        let pool = Pool {
            roster: self.api.store.roster().await?,
            connections: processes
                .iter()
                .flat_map(|process| process.connections.clone())
                .collect(),
            names_shards: names_shards(registry),
            now: registry.now,
        };
        let shards = self.count_machines_by_shard(&pool).await?;
        let mut findings = pool.crowding();
        findings.extend(
            pool.connections
                .iter()
                .filter_map(|connection| pool.misdialling(connection)),
        );
        findings.extend(pool.connections.iter().filter_map(not_configuring));
        findings.extend(shards.iter().filter_map(|shard| self.silence(shard, &pool)));
        let listing: Vec<_> = shards
            .iter()
            .filter(|shard| shard.has_own_machines)
            .filter(|shard| shard.listed_at.is_some_and(|at| !self.is_silent(at, &pool)))
            .collect();
        let only_listing = (listing.len() == 1).then(|| listing[0].id.clone());
        Ok(ShardReport {
            shards,
            findings,
            only_listing,
        })
    }

    /// The shard that has the machines whose records name none.
    pub(super) async fn first_shard(&self) -> store::Result<Option<ShardId>> {
        if !names_shards(&self.api.store.registry().await?) {
            return Ok(None);
        }
        Ok(self.api.store.roster().await?.first_shard().cloned())
    }

    /// The shards that have their own machines, to which others can be reassigned.
    pub(super) async fn named_shards(&self) -> store::Result<Vec<ShardId>> {
        let roster = self.api.store.roster().await?;
        Ok(roster
            .named()
            .map(|(shard, _)| shard.clone())
            .take(MAX_SHARDS)
            .collect())
    }

    async fn count_machines_by_shard(&self, pool: &Pool) -> store::Result<Vec<views::Shard>> {
        let mut counts = BTreeMap::<ShardId, BTreeMap<State, usize>>::new();
        let named = pool.roster.named().filter(|_| pool.names_shards);
        let listing = pool.connections.iter().filter_map(ListingConnection::shard);
        for shard in named.map(|(shard, _)| shard).chain(listing) {
            counts.entry(shard.clone()).or_default();
        }
        if self.api.has_open_store() {
            let first_shard = pool.roster.first_shard().filter(|_| pool.names_shards);
            let cache = self.api.inventory.current().await?;
            for (group, count) in cache.records.counts() {
                let is_dealt = pool.names_shards && !group.is_withdrawn;
                if let Some(owner) = group.owner.as_deref().or(first_shard)
                    && (group.state != State::Speculative || is_dealt)
                {
                    let of_shard = counts.entry(owner.clone()).or_default();
                    *of_shard.entry(group.state).or_default() += count;
                }
            }
        }
        let view = |(shard, machines)| pool.view_of(&shard, machines);
        Ok(counts.into_iter().take(MAX_SHARDS).map(view).collect())
    }

    fn is_silent(&self, since: Millis, pool: &Pool) -> bool {
        let silent_after = self.api.shards.options.timing.scale(SILENT_AFTER);
        pool.roster.is_silent(since, silent_after, pool.now)
    }

    fn silence(&self, shard: &views::Shard, pool: &Pool) -> Option<Finding> {
        let machines = shard.in_use();
        // A shard that has never listed has had its chance since the first shard did.
        let first_shard = pool.roster.first_shard().filter(|_| pool.names_shards);
        let first_seen_at = |shard| Some(pool.roster.record(shard).first_seen_at);
        let since = shard.listed_at.or_else(|| first_seen_at(first_shard?))?;
        if machines == 0 || !self.is_silent(since, pool) {
            return None;
        }
        let how = if shard.listed_at.is_some() {
            "has stopped listing"
        } else {
            "has never listed"
        };

        let cause = format!(
            "shard {} {how}, and has {} that no shard looks after",
            shard.id,
            text::count_of(machines, "machine")
        );
        Some(finding(Code::ShardSilent, &shard.id, cause, since))
    }
}

impl Pool {
    fn view_of(&self, shard: &ShardId, machines: BTreeMap<State, usize>) -> views::Shard {
        let is_named = self.names_shards && self.roster.has_seen(shard);
        let record_name = if self.names_shards {
            shard.clone()
        } else {
            ShardId::shared()
        };
        let connection = self
            .connections
            .iter()
            .filter(|connection| connection.shard() == Some(shard))
            .max_by_key(|connection| connection.listed_at);
        let listed_at = match connection {
            Some(connection) => connection.listed_at,
            None => self.roster.record(&record_name).listed_at,
        };
        views::Shard {
            id: shard.to_string(),
            has_own_machines: is_named,
            is_incremental: connection.is_some_and(|connection| connection.is_incremental),
            listed_at: (listed_at > 0).then_some(listed_at),
            machines,
        }
    }

    fn misdialling(&self, connection: &ListingConnection) -> Option<Finding> {
        let address_of = connection.name.as_ref()?;
        let mut callers = connection.shard_ids.iter();
        let shard = callers.find(|id| *id != address_of && self.roster.has_seen(id))?;
        let cause = format!(
            "{shard} dials the address of shard {address_of}, where it takes that shard's machines \
             for its own"
        );
        let since = connection.first_listed_at;
        Some(finding(Code::SeveralShards, shard.as_str(), cause, since))
    }

    fn crowding(&self) -> Vec<Finding> {
        let mut crowded = sharing::crowded_shards(&self.connections);
        let mut what = "dial one address";
        if crowded.is_empty() && self.names_shards {
            let on_shared_address = self.connections.iter().filter(|other| other.name.is_none());
            crowded.extend(on_shared_address.filter_map(ListingConnection::shard));
            what = "still dials --addr";
        }
        let names: Vec<_> = crowded.into_iter().map(ShardId::as_str).collect();
        let cause = format!(
            "{} {what}, where a shard sees other shards' machines and takes them for its own",
            text::list_up_to(&names, MAX_NAMES_IN_A_CAUSE)
        );
        let connected = self
            .connections
            .iter()
            .map(|connection| connection.first_listed_at);
        let since = connected.max().unwrap_or(self.now);
        let of_shard = |shard: &&str| finding(Code::SeveralShards, shard, cause.clone(), since);
        names.iter().map(of_shard).collect()
    }
}

fn names_shards(registry: &Registry) -> bool {
    registry
        .processes
        .iter()
        .any(|process| process.names_shards)
}

fn not_configuring(connection: &ListingConnection) -> Option<Finding> {
    let unused = connection.unused_servers?;
    let shard = connection.shard().map_or("with no id", ShardId::as_str);
    let cause = format!(
        "shard {shard} has bought {} servers and configured none, so it is offered only one free \
         slot of each offering, now and then",
        text::thousands(unused.count)
    );
    Some(finding(
        Code::ShardNotConfiguring,
        shard,
        cause,
        unused.since,
    ))
}

fn finding(code: Code, shard: &str, cause: String, since: Millis) -> Finding {
    Finding {
        code,
        subject: Subject::Shard(shard.into()),
        cause,
        since,
        usd_per_hour: 0.0,
    }
}
