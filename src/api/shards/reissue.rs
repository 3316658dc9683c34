//! A reoffer to an incremental shard, which never sees an id go: its free slots get new ids.
//!
//! The shard would go on trying the old ids. So its next two Lists take each old id to FAILED, by
//! the only legal steps.

use std::{collections::HashMap, sync::Arc};

use super::Session;
use crate::{
    api::inventory::{Cache, EncodedSpec, Run, retired_slots},
    domain::{
        Millis,
        ids::MachineId,
        lifecycle::State,
        shards::{Share, roster::ShardRecord},
    },
    store::{self, machines::changes::Revision},
};

/// Well under the number of retirements that the store remembers, so that no front end must reload.
const SLOTS_IN_A_ROUND: usize = 2000;

type OldIds = Vec<(MachineId, Arc<EncodedSpec>)>;

#[derive(Default)]
pub struct Reissue {
    /// The free slots up to this revision have been checked. `None` before the first check.
    checked_until: Option<Revision>,
    /// The time of the request that the check is to meet.
    meets_request: Option<Millis>,
    to_show_creating: OldIds,
    to_show_failed: OldIds,
}

impl Reissue {
    pub fn begin(&mut self, requested_at: Millis) {
        self.checked_until = Some(0);
        self.meets_request = Some(requested_at);
    }

    /// The old ids for this List, each one step further.
    pub fn next_steps(&mut self) -> Vec<Run> {
        let creating = std::mem::take(&mut self.to_show_creating);
        let mut runs = retired_slots(&creating, State::Creating);
        let failed = std::mem::replace(&mut self.to_show_failed, creating);
        runs.extend(retired_slots(&failed, State::Failed));
        runs
    }
}

impl Session {
    /// Also checks each slot that has become free since, or been dealt to this shard.
    pub(super) async fn reissue_stale_ids(&self) -> store::Result<()> {
        let name = self.caller.roster_name();
        let share = self.share();
        while self.state().history.is_incremental() {
            let cache = self.shards.inventory.current().await?;
            let (after, request) = {
                let reissue = &mut self.state().reissue;
                (
                    *reissue.checked_until.get_or_insert(cache.head),
                    reissue.meets_request,
                )
            };
            // Read after the request. A List sets both, and an older time would retire nothing.
            let stale_before = self.roster_record().ids_stale_before;
            let (mut slots, reached) = free_slots_after(&cache, after, share.as_ref());
            let is_last_round = reached == cache.head;
            drop(cache);

            let ids: Vec<_> = slots.keys().cloned().collect();
            let retired = self.shards.store.reissue_slots(&ids, stale_before).await?;
            let reissue = &mut self.state().reissue;
            let old_ids = retired.iter().filter_map(|id| slots.remove_entry(id));
            reissue.to_show_creating.extend(old_ids);
            // A newer request has begun the check again.
            if reissue.meets_request != request {
                continue;
            }
            reissue.checked_until = Some(reached);
            if is_last_round {
                if let Some(reoffered_for) = reissue.meets_request.take() {
                    let news = ShardRecord {
                        reoffered_for,
                        ..ShardRecord::default()
                    };
                    self.shards.note(&name, news);
                }
                break;
            }
        }
        Ok(())
    }
}

/// Returns one round of the share's free slots, and the revision up to which it has looked.
fn free_slots_after(
    cache: &Cache,
    after: Revision,
    share: Option<&Share>,
) -> (HashMap<MachineId, Arc<EncodedSpec>>, Revision) {
    let mut slots = HashMap::new();
    for record in cache.records.after(after) {
        let is_ours = share.is_none_or(|share| share.includes(record.owner.as_deref()));
        if record.is_listed_slot() && is_ours {
            slots.insert(MachineId::new(record.id()), record.shared.clone());
        }
        if slots.len() == SLOTS_IN_A_ROUND {
            return (slots, record.revision());
        }
    }
    (slots, cache.head)
}
