//! Which machine fills each slot. `domain::supply` decides what becomes of a free one.

use std::ops::Range;

use redis::{Cmd, Value};

use crate::{
    domain::{
        Millis,
        ids::{MachineId, OfferingId},
        lifecycle::State,
        machine_spec::MachineSpec,
        slot::{FIRST_GENERATION, Slot},
        supply::{self, Occupant, SlotFacts, SlotLimits, SlotPlan},
    },
    store::{
        Error, Result, fields::Field, machines::record::spec_name, redis::reads::Fields,
        transaction::Transaction,
    },
};

const RECORD_FIELDS: &[&str] = &["state", "shape", "since", "withdrawn", "delete"];

/// A slot, and the machine of its current generation.
pub struct StoredSlot {
    index: u32,
    machine: MachineId,
    /// That machine's record, which may be absent.
    record: Fields,
    has_imported_machine: bool,
    /// Its Delete ends in this transaction, though its record does not show that yet.
    is_being_freed: bool,
}

/// Brings the slots of one offering into line with it.
pub struct SlotWriter {
    limits: SlotLimits,
    spec_json: Vec<u8>,
    /// The name that records give that spec. `None` if no record has it yet.
    spec_name: Option<String>,
    now: Millis,
}

impl SlotWriter {
    pub async fn read(tx: &Transaction, offering: &OfferingId) -> Result<Self> {
        let stored = tx
            .fields(tx.keys.offering(offering), &["count", "shape", "allowance"])
            .await?;
        let spec_json = stored.bytes("shape").unwrap_or_default().to_vec();
        let name = spec_name(&spec_json);
        let is_spec_stored = Cmd::hexists(tx.keys.specs(), &name);
        let (is_spec_stored, now) =
            tokio::try_join!(tx.unwatched.query::<bool>(&is_spec_stored), tx.now())?;
        Ok(Self {
            limits: SlotLimits {
                count: stored.parse("count").unwrap_or(0),
                max_listed: stored.parse("allowance"),
            },
            spec_json,
            spec_name: is_spec_stored.then_some(name),
            now,
        })
    }

    pub fn is_offered(&self) -> bool {
        !self.spec_json.is_empty()
    }

    /// `listed` counts the offering's free slots that are listed already. Gives the new count.
    ///
    /// Only the records that change are watched, so that busy machines cannot hold a pass up.
    pub fn sync(&self, tx: &Transaction, slots: &[StoredSlot], mut listed: u32) -> u32 {
        let mut new_listed = Vec::new();
        let mut new_withdrawn = Vec::new();
        for slot in slots {
            let facts = slot.facts(self.now);
            let plan = supply::plan_slot(&facts, self.limits, listed, self.now);
            listed = listed.saturating_add((plan == SlotPlan::List).into());
            match (plan, facts.occupant) {
                (SlotPlan::Leave, _) => {}
                (SlotPlan::Retire, _) => {
                    tx.watch(&slot.record.read);
                    tx.retire(&slot.machine);
                }
                (SlotPlan::List, Occupant::None) => new_listed.push(&slot.machine),
                (SlotPlan::Withdraw, Occupant::None) => new_withdrawn.push(&slot.machine),
                (SlotPlan::List, _) => self.update_free_machine(tx, slot, false),
                (SlotPlan::Withdraw, _) => self.update_free_machine(tx, slot, true),
            }
        }

        let new_keys: Vec<_> = new_listed
            .iter()
            .chain(&new_withdrawn)
            .map(|id| tx.keys.machine(id))
            .collect();
        if !new_keys.is_empty() {
            tx.require(&Cmd::exists(new_keys), &Value::Int(0));
        }
        tx.add_free_slots(&new_listed, &self.spec_json, false);
        tx.add_free_slots(&new_withdrawn, &self.spec_json, true);
        listed
    }

    fn update_free_machine(&self, tx: &Transaction, slot: &StoredSlot, is_withdrawn: bool) {
        let has_current_spec =
            self.spec_name.is_some() && slot.record.text("shape") == self.spec_name;
        if has_current_spec && slot.record.has("withdrawn") == is_withdrawn {
            return;
        }
        tx.watch(&slot.record.read);
        let key = tx.keys.machine(&slot.machine);
        tx.write(if is_withdrawn {
            Cmd::hset(key, "withdrawn", 1)
        } else {
            Cmd::hdel(key, "withdrawn")
        });
        if !has_current_spec {
            tx.set_spec(&slot.machine, &self.spec_json);
        }
        tx.bump_revision(&slot.machine);
    }
}

impl StoredSlot {
    fn facts(&self, now: Millis) -> SlotFacts {
        let record = &self.record;
        let is_absent =
            !record.is_wrong_type() && RECORD_FIELDS.iter().all(|name| !record.has(name));
        let occupant = if is_absent {
            Occupant::None
        } else if self.is_being_freed || record.parse("state") == Some(State::Speculative) {
            let free_since = if self.is_being_freed {
                now
            } else {
                record.parse("since").unwrap_or(0)
            };
            Occupant::Free {
                is_withdrawn: record.has("withdrawn"),
                deleted_at: record.has("delete").then_some(free_since),
            }
        } else {
            Occupant::InUse
        };
        SlotFacts {
            index: self.index,
            occupant,
            has_imported_machine: self.has_imported_machine,
        }
    }
}

pub async fn read_batch(
    tx: &Transaction,
    offering: &OfferingId,
    indexes: Range<u32>,
) -> Result<Vec<StoredSlot>> {
    let slots: Vec<_> = indexes
        .map(|index| Slot {
            offering: offering.clone(),
            index,
        })
        .collect();
    if slots.is_empty() {
        return Ok(Vec::new());
    }
    let names: Vec<_> = slots.iter().map(Slot::name).collect();
    let (generations, imported) = tokio::try_join!(
        tx.read::<Vec<Option<u64>>>(Cmd::hmget(tx.keys.generations(), &names)),
        tx.read::<Vec<Option<String>>>(Cmd::hmget(tx.keys.imported_machines(), &names)),
    )?;
    let mut machines = Vec::new();
    for (slot, generation) in slots.iter().zip(generations) {
        machines.push(slot.machine_id(generation.unwrap_or(FIRST_GENERATION)));
    }
    let keys = machines.iter().map(|id| tx.keys.machine(id));
    let records = tx.unwatched.fields_of_each(keys, RECORD_FIELDS).await?;

    let mut batch = Vec::new();
    for (position, (machine, record)) in machines.into_iter().zip(records).enumerate() {
        batch.push(StoredSlot {
            index: slots[position].index,
            machine,
            record,
            has_imported_machine: imported[position].is_some(),
            is_being_freed: false,
        });
    }
    Ok(batch)
}

pub async fn read_generation(tx: &Transaction, slot: &Slot) -> Result<u64> {
    let generation: Option<u64> = tx
        .read(Cmd::hget(tx.keys.generations(), slot.name()))
        .await?;
    Ok(generation.unwrap_or(FIRST_GENERATION))
}

/// After a Delete. The machine stays as the slot's free one, unless its id does not fit the slot.
pub async fn free(tx: &Transaction, id: &MachineId) -> Result<()> {
    release(tx, id, false).await
}

/// After a clean-up. The id goes, and the slot gets a free machine of the next generation.
pub async fn retire_and_reissue(tx: &Transaction, id: &MachineId) -> Result<()> {
    release(tx, id, true).await
}

/// Gives a free slot the id of its next generation, and keeps everything else. `record` must have
/// the fields `shape`, `owner` and `withdrawn`.
pub async fn reissue_free(tx: &Transaction, id: &MachineId, record: &Fields) -> Result<()> {
    let unreadable = || Error::Unreadable(format!("free slot {id} cannot be read"));
    let (slot, generation) = Slot::with_generation(id).ok_or_else(unreadable)?;
    let read_spec = Cmd::hget(tx.keys.specs(), record.text("shape").unwrap_or_default());
    let spec_json: Field = tx.unwatched.query(&read_spec).await?;
    let next = slot.machine_id(generation + 1);
    tx.watch(&record.read);
    tx.require(&Cmd::exists(tx.keys.machine(&next)), &Value::Int(0));
    tx.write(Cmd::hset(
        tx.keys.generations(),
        slot.name(),
        generation + 1,
    ));
    tx.add_free_slots(
        &[&next],
        &spec_json.ok_or_else(unreadable)?,
        record.has("withdrawn"),
    );
    if let Some(owner) = record.text("owner") {
        tx.write(Cmd::hset(tx.keys.machine(&next), "owner", owner));
    }
    tx.retire(id);
    Ok(())
}

/// The machine's server is gone, and its offering may have changed or gone while the server lived.
async fn release(tx: &Transaction, id: &MachineId, must_retire: bool) -> Result<()> {
    tx.set_host(id, None);
    tx.remove_meter(id.as_str(), Millis::MAX);
    let record = tx.fields(tx.keys.machine(id), &["slot"]).await?;
    let lodging = record.text("slot").and_then(|name| Slot::named(&name));
    let Some(slot) = lodging.or_else(|| Slot::of(id)) else {
        tx.retire(id);
        return Ok(());
    };
    let (mut generation, mut imported, writer) = tokio::try_join!(
        read_generation(tx, &slot),
        tx.read::<Option<String>>(Cmd::hget(tx.keys.imported_machines(), slot.name())),
        SlotWriter::read(tx, &slot.offering),
    )?;

    let is_current = slot.machine_id(generation) == *id;
    if must_retire || !is_current {
        tx.retire(id);
    }
    if must_retire && is_current {
        generation += 1;
        tx.write(Cmd::hset(tx.keys.generations(), slot.name(), generation));
    }
    if imported
        .take_if(|imported| imported == id.as_str())
        .is_some()
    {
        tx.write(Cmd::hdel(tx.keys.imported_machines(), slot.name()));
    }

    let machine = slot.machine_id(generation);
    let stored = StoredSlot {
        index: slot.index,
        record: tx.fields(tx.keys.machine(&machine), RECORD_FIELDS).await?,
        has_imported_machine: imported.is_some(),
        is_being_freed: machine == *id,
        machine,
    };
    // Only a whole pass can tell whether a limited offering has room to list one more.
    writer.sync(tx, &[stored], u32::MAX);
    Ok(())
}

/// Gives a recovered machine its slot, in which a free machine may have been put meanwhile.
///
/// A machine whose id does not name its offering, as after the offering was given a name, takes the
/// slot of the same index there.
pub async fn occupy(tx: &Transaction, id: &MachineId, spec: &MachineSpec) -> Result<()> {
    let Some(Slot { offering, index }) = Slot::of(id) else {
        return Ok(());
    };
    let offering = offering.with_suffix(spec.id_suffix.as_deref());
    let slot = Slot { offering, index };
    let current_generation = read_generation(tx, &slot).await?;
    match Slot::with_generation(id).filter(|(own, _)| *own == slot) {
        Some((_, generation)) if generation <= current_generation => return Ok(()),
        Some((_, generation)) => {
            tx.write(Cmd::hset(tx.keys.generations(), slot.name(), generation))
        }
        None => {
            tx.write(Cmd::hset(tx.keys.machine(id), "slot", slot.name()));
            tx.write(Cmd::hset(
                tx.keys.imported_machines(),
                slot.name(),
                id.as_str(),
            ));
        }
    }
    let displaced = slot.machine_id(current_generation);
    let record = tx.fields(tx.keys.machine(&displaced), &["state"]).await?;
    if record.parse("state") == Some(State::Speculative) {
        tx.retire(&displaced);
    }
    Ok(())
}
