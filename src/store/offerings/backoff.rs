//! What the end of an operation does to its offering: the count of failed Creates, and the recount
//! of its listed slots.

use redis::Cmd;

use super::sync;
use crate::{
    domain::{
        Millis,
        fault::MachineError,
        ids::{MachineId, OfferingId},
        slot::Slot,
        supply::{CreateFailures, OfferingBackoff},
    },
    store::{Result, redis::reads::Fields, transaction::Transaction},
};

/// What decides how many of an offering's slots are listed.
pub struct OfferingSupply {
    id: OfferingId,
    fields: Fields,
}

/// `None` if the machine's offering is gone.
pub async fn read_supply(tx: &Transaction, machine: &MachineId) -> Result<Option<OfferingSupply>> {
    let Some(Slot { offering: id, .. }) = Slot::of(machine) else {
        return Ok(None);
    };
    let names = &[
        "count",
        "allowance",
        "failures",
        "strikes",
        "struck",
        "cause",
    ];
    let fields = tx.fields(tx.keys.offering(&id), names).await?;
    Ok(fields.has("count").then_some(OfferingSupply { id, fields }))
}

pub fn read_backoff(offering: &Fields) -> Option<OfferingBackoff> {
    Some(OfferingBackoff {
        level: offering.parse("strikes")?,
        began_at: offering.parse("struck")?,
        cause: offering.text("cause").unwrap_or_default(),
    })
}

impl OfferingSupply {
    /// `error` is `None` for a Create that succeeded.
    pub async fn count_create(
        &self,
        tx: &Transaction,
        accepted_at: Millis,
        error: Option<MachineError<'_>>,
    ) -> Result<()> {
        let before = CreateFailures {
            in_a_row: self.fields.parse("failures").unwrap_or(0),
            backoff: read_backoff(&self.fields),
        };
        let after = match error {
            Some(error) => before.after_failure(accepted_at, error, tx.now().await?),
            None => before.after_success(accepted_at),
        };
        if after == before {
            return Ok(());
        }
        let key = tx.keys.offering(&self.id);
        tx.write(Cmd::hdel(&key, &["failures", "strikes", "struck", "cause"]));
        if after.in_a_row > 0 {
            tx.write(Cmd::hset(&key, "failures", after.in_a_row));
        }
        if let Some(backoff) = after.backoff {
            let fields = [
                ("strikes", backoff.level.to_string()),
                ("struck", backoff.began_at.to_string()),
                ("cause", backoff.cause),
            ];
            tx.write(Cmd::hset_multiple(&key, &fields));
        }
        Ok(())
    }

    /// If the offering lists only some of its free slots, a pass must choose them again.
    pub fn recount_listed_slots(&self, tx: &Transaction) {
        if self.fields.has("allowance") {
            sync::request(tx, &self.id);
        }
    }
}
