//! Making one process's offerings the current ones.

use std::collections::BTreeMap;

use redis::Cmd;

use super::{OFFERING_FIELDS, read_facts, sync};
use crate::{
    domain::{
        Millis,
        cost::Rate,
        elapsed,
        ids::OfferingId,
        offering::{Offering, OfferingSet},
        offering_ids,
    },
    store::{FORMAT, Result, Store, fields::to_json, transaction::Transaction},
};

const MAX_VERSIONS: isize = 100;

impl Store {
    /// False if newer offerings stay. `sync_slots` then brings the free slots into line.
    pub async fn publish_offerings(&self, ours: &OfferingSet) -> Result<bool> {
        let digest = &ours.digest();
        self.transact(|tx| async move { publish(&tx, &self.provider, ours, digest).await })
            .await
    }
}

async fn publish(
    tx: &Transaction,
    provider: &str,
    ours: &OfferingSet,
    digest: &str,
) -> Result<bool> {
    let meta = tx.fields(tx.keys.meta(), &["format", "offerings"]).await?;
    if !meta.is("format", FORMAT) {
        return Ok(false);
    }
    if meta.is("offerings", digest) {
        return Ok(true);
    }

    let our_version = version_of(tx, digest).await?;
    let current_version = version_of(tx, &meta.text("offerings").unwrap_or_default()).await?;
    // Each heartbeat of a process that holds the current offerings changes this.
    let held = tx
        .unwatched
        .fields(tx.keys.meta(), &["offerings_held"])
        .await?;
    let now = tx.now().await?;
    let unheld_for = elapsed(held.parse("offerings_held").unwrap_or(0), now);
    if !ours.may_replace(our_version, current_version, unheld_for) {
        return Ok(false);
    }

    let fields = [("offerings", digest), ("offerings_held", &now.to_string())];
    tx.write(Cmd::hset_multiple(tx.keys.meta(), &fields));
    if our_version.is_none() {
        let version = now.max(current_version.unwrap_or(0) + 1);
        tx.write(Cmd::zadd(tx.keys.offering_versions(), digest, version));
        tx.write(Cmd::zremrangebyrank(
            tx.keys.offering_versions(),
            0,
            -MAX_VERSIONS - 1,
        ));
    }
    tx.write(match ours.max_spend {
        Some(Rate(cap)) => Cmd::hset(tx.keys.spend(), "cap", cap),
        None => Cmd::hdel(tx.keys.spend(), "cap"),
    });
    write_offerings(tx, provider, &ours.offerings).await?;
    Ok(true)
}

/// A set's version is the time at which it was first published.
async fn version_of(tx: &Transaction, digest: &str) -> Result<Option<Millis>> {
    tx.read(Cmd::zscore(tx.keys.offering_versions(), digest))
        .await
}

/// An offering as it is stored. The default stands for one that is no longer offered.
#[derive(Default)]
struct Declared {
    count: u32,
    spec: String,
    machine_spec: String,
}

async fn write_offerings(tx: &Transaction, provider: &str, offerings: &[Offering]) -> Result<()> {
    let stored_ids: Vec<String> = tx.read(Cmd::smembers(tx.keys.offerings())).await?;
    let mut wanted = BTreeMap::new();
    for id in stored_ids {
        wanted.insert(OfferingId::new(id), Declared::default());
    }
    // Only a publication changes the specs, and it changes the digest that this one has read.
    let keys = wanted.keys().map(|id| tx.keys.offering(id));
    let stored = tx.unwatched.fields_of_each(keys, OFFERING_FIELDS).await?;
    let stored_facts = stored.iter().map(read_facts);
    let mut facts: BTreeMap<_, _> = wanted.keys().cloned().zip(stored_facts).collect();
    let stored_specs: Vec<_> = stored
        .iter()
        .filter_map(|fields| fields.json("spec"))
        .collect();
    for Offering { id, count, spec } in &offering_ids::assign(provider, offerings, &stored_specs) {
        // With what is known of its size and price, an edit changes no more than it says.
        let machine_spec = to_json(&spec.machine_spec(&facts.remove(id).unwrap_or_default()));
        wanted.insert(
            id.clone(),
            Declared {
                count: *count,
                spec: to_json(spec),
                machine_spec,
            },
        );
    }

    let keys = wanted.keys().map(|id| tx.keys.offering(id));
    let stored = tx
        .unwatched
        .fields_of_each(keys, &["count", "spec", "extent", "shape"])
        .await?;
    for ((id, declared), stored) in wanted.iter().zip(stored) {
        let has_same_spec = stored.is("spec", &declared.spec);
        if has_same_spec && stored.parse("count") == Some(declared.count) {
            continue;
        }
        tx.watch(&stored.read);
        let key = tx.keys.offering(id);
        if !has_same_spec {
            if let Some(old) = stored.bytes("shape") {
                sync::keep_as_announced(tx, id, old);
            }
            tx.write(Cmd::hset_multiple(
                &key,
                &[("spec", &declared.spec), ("shape", &declared.machine_spec)],
            ));
        }
        // The extent covers every slot that may exist, so that shrinking reaches them all.
        let extent = declared.count.max(stored.parse("extent").unwrap_or(0));
        tx.write(Cmd::hset_multiple(
            &key,
            &[("count", declared.count), ("extent", extent)],
        ));
        tx.write(Cmd::sadd(tx.keys.offerings(), id.as_str()));
        sync::restart(tx, id);
    }
    Ok(())
}
