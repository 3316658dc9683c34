//! Gives all the operations that have not ended.
//!
//! A few are read afresh each time. Many would hold Redis up, so a process then keeps a copy and
//! reads only those that may have changed:
//!
//! - an operation that is new or was woken has the time of that as its score in the queue;
//! - one that was claimed, parked, unparked, given an order or ended is in `operation-changes`;
//! - one that is leased may be saved at any time, and is always read.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak},
};

use redis::Cmd;

use super::list::PendingOperation;
use crate::{
    domain::Millis,
    store::{Result, Store, fields::Field, redis::Link},
};

/// Up to this many are read afresh.
const FEW: u64 = 1000;
const CHANGES_KEPT_MS: Millis = 30_000;
/// A copy that is further behind may have missed changes that are no longer kept.
const MAX_LAG_MS: Millis = 20_000;
/// A write that is not noted, such as one by hand, shows after this time at the latest.
const RELOAD_AFTER_MS: Millis = 120_000;
/// The changes of this long make one reply of a few thousand ids at most.
const WINDOW_MS: usize = 250;
const IDS_IN_A_SCAN: usize = 1000;

pub type Pending = Vec<Arc<PendingOperation>>;

#[derive(Default)]
pub struct PendingCopy {
    /// A new link may lead to a Redis that has lost writes.
    link: Weak<Link>,
    loaded_at: Millis,
    /// The copy has every change from before this time.
    as_of: Millis,
    operations: BTreeMap<String, Arc<PendingOperation>>,
}

impl PendingCopy {
    fn can_catch_up(&self, link: &Arc<Link>, now: Millis) -> bool {
        let is_same_link = std::ptr::eq(self.link.as_ptr(), Arc::as_ptr(link));
        // Only a front end reloads in the background.
        let is_overdue = now > self.loaded_at + 2 * RELOAD_AFTER_MS;
        is_same_link && !is_overdue && (self.as_of..self.as_of + MAX_LAG_MS).contains(&now)
    }

    fn to_list(&self) -> Pending {
        self.operations.values().cloned().collect()
    }
}

impl Store {
    pub async fn pending(&self) -> Result<Pending> {
        let link = self.redis.link().await?;
        if self.count_pending(&link).await? <= FEW {
            return Ok(self.load_pending(&link).await?.to_list());
        }
        let mut copy = self.pending_copy.lock().await;
        self.update_pending(&link, &mut copy).await?;
        Ok(copy.to_list())
    }

    /// Keeps this process's copy current, so that no caller of `pending` has much to read.
    pub async fn refresh_pending(&self) -> Result<()> {
        let link = self.redis.link().await?;
        if self.count_pending(&link).await? <= FEW {
            *self.pending_copy.lock().await = PendingCopy::default();
            return Ok(());
        }
        let mut copy = self.pending_copy.lock().await;
        self.update_pending(&link, &mut copy).await?;
        if copy.as_of >= copy.loaded_at + RELOAD_AFTER_MS {
            // Callers go on with the old copy meanwhile.
            drop(copy);
            let reloaded = self.load_pending(&link).await?;
            *self.pending_copy.lock().await = reloaded;
        }
        Ok(())
    }

    pub async fn forget_old_operation_changes(&self) -> Result<()> {
        let link = self.redis.link().await?;
        let oldest = link.now().await?.saturating_sub(CHANGES_KEPT_MS);
        let changes = self.keys.operation_changes();
        link.query(&Cmd::zrembyscore(changes, "-inf", oldest)).await
    }

    async fn update_pending(&self, link: &Arc<Link>, copy: &mut PendingCopy) -> Result<()> {
        let now = link.now().await?;
        if !copy.can_catch_up(link, now) {
            *copy = self.load_pending(link).await?;
            return Ok(());
        }

        let mut changed = BTreeSet::new();
        for (id, operation) in &copy.operations {
            if operation.worker.is_some() {
                changed.insert(id.clone());
            }
        }
        for key in [self.keys.queue(), self.keys.operation_changes()] {
            for first in (copy.as_of..=now).step_by(WINDOW_MS) {
                let last = now.min(first + WINDOW_MS as Millis - 1);
                let ids: Vec<String> = link.query(&Cmd::zrangebyscore(&key, first, last)).await?;
                changed.extend(ids);
            }
        }

        let changed = Vec::from_iter(changed);
        let still_pending = self.read_pending(link, &changed).await?;
        for id in &changed {
            copy.operations.remove(id);
        }
        copy.operations.extend(still_pending);
        copy.as_of = now;
        Ok(())
    }

    async fn load_pending(&self, link: &Arc<Link>) -> Result<PendingCopy> {
        let now = link.now().await?;
        let mut operations = BTreeMap::new();
        for key in [self.keys.queue(), self.keys.parked()] {
            let mut cursor = 0_u64;
            loop {
                let mut scan = redis::cmd("ZSCAN");
                scan.arg(&key).arg(cursor).arg("COUNT").arg(IDS_IN_A_SCAN);
                let (next, scored): (u64, Vec<(String, Field)>) = link.query(&scan).await?;
                let ids: Vec<_> = scored.into_iter().map(|(id, _)| id).collect();
                operations.extend(self.read_pending(link, &ids).await?);
                if next == 0 {
                    break;
                }
                cursor = next;
            }
        }
        Ok(PendingCopy {
            link: Arc::downgrade(link),
            loaded_at: now,
            as_of: now,
            operations,
        })
    }
}
