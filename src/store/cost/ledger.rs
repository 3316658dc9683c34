//! The ledger: a hash for each hour and each day, with two counters for each account.

use std::collections::{BTreeMap, BTreeSet};

use redis::Cmd;

use super::meters;
use crate::{
    domain::{
        Millis,
        cost::{
            Account,
            ledger::{Amount, Entries, Ledger, MeterChange},
            period::Period,
        },
    },
    store::{
        Result, Store,
        fields::{Field, from_json, to_json},
        transaction::Transaction,
    },
};

const CHANGES_IN_A_COMMIT: usize = 500;
const TIME_PREFIX: &str = "ms ";
const COST_PREFIX: &str = "cost ";

impl Store {
    /// Books the meters' changes and the time up to now.
    ///
    /// Each commit depends on the ledger as it was read, and changes it. So two leaders, or a commit
    /// that is sent twice, book nothing twice.
    pub async fn update_ledger(&self) -> Result<()> {
        while self
            .transact(|tx| async move { book_batch(&tx).await })
            .await?
        {}
        Ok(())
    }

    /// `None` until the leader has begun it.
    pub async fn ledger(&self) -> Result<Option<Ledger>> {
        let json: Field = self.redis.query(&Cmd::get(self.keys.ledger())).await?;
        json.map(|json| from_json("ledger", &json)).transpose()
    }

    pub async fn ledger_entries(&self, period: Period) -> Result<BTreeMap<Account, Amount>> {
        let key = self.keys.ledger_period(&period.to_string());
        let stored = self.redis.scan_hash(&key).await?;
        let read = |(field, server_ms): (&String, &String)| {
            let account = field.strip_prefix(TIME_PREFIX)?;
            let amount = Amount {
                server_ms: server_ms.parse().ok().filter(|ms| *ms > 0)?,
                cost: stored
                    .get(&format!("{COST_PREFIX}{account}"))?
                    .parse()
                    .ok()?,
            };
            Some((serde_json::from_str(account).ok()?, amount))
        };
        Ok(stored.iter().filter_map(read).collect())
    }
}

/// True if more changes may be waiting.
async fn book_batch(tx: &Transaction) -> Result<bool> {
    tx.allow_when_full();
    let json: Field = tx.read(Cmd::get(tx.keys.ledger())).await?;
    // Only this function removes changes, so those that are read here stay at the head.
    let last = CHANGES_IN_A_COMMIT.cast_signed() - 1;
    let read_changes = Cmd::lrange(tx.keys.meter_changes(), 0, last);
    let lines: Vec<String> = tx.unwatched.query(&read_changes).await?;
    let now = tx.now().await?;
    let mut ledger: Ledger = match &json {
        Some(json) => from_json("ledger", json)?,
        None => Ledger::begin(now - 1),
    };
    let changes: Vec<_> = lines
        .iter()
        .filter_map(|line| decode_change(line))
        .collect();
    // After a failover, Redis's clock may be behind its own records.
    if now <= ledger.booked_until || changes.iter().any(|change| change.new.since > now) {
        return Ok(false);
    }

    write_entries(tx, ledger.book(&changes, now));
    tx.write(Cmd::set(tx.keys.ledger(), to_json(&ledger)));
    tx.write(Cmd::ltrim(
        tx.keys.meter_changes(),
        lines.len().cast_signed(),
        -1,
    ));
    drop_expired_periods(tx, now).await?;
    Ok(lines.len() == CHANGES_IN_A_COMMIT)
}

fn decode_change(line: &str) -> Option<MeterChange> {
    let (old, new) = line.split_once('\n')?;
    Some(MeterChange {
        old: meters::decode(old),
        new: meters::decode(new),
    })
}

fn write_entries(tx: &Transaction, entries: Entries) {
    let periods: BTreeSet<_> = entries.keys().map(|(period, _)| *period).collect();
    for period in periods {
        tx.write(Cmd::zadd(
            tx.keys.ledger_periods(),
            period.to_string(),
            period.expires_at(),
        ));
    }
    for ((period, account), amount) in entries {
        let key = tx.keys.ledger_period(&period.to_string());
        let account = to_json(&account);
        tx.write(Cmd::hincr(
            &key,
            format!("{TIME_PREFIX}{account}"),
            amount.server_ms,
        ));
        tx.write(Cmd::hincr(
            &key,
            format!("{COST_PREFIX}{account}"),
            amount.cost,
        ));
    }
}

async fn drop_expired_periods(tx: &Transaction, now: Millis) -> Result<()> {
    let read_expired = Cmd::zrangebyscore(tx.keys.ledger_periods(), 0, now);
    for name in tx.unwatched.query::<Vec<String>>(&read_expired).await? {
        tx.write(Cmd::del(tx.keys.ledger_period(&name)));
        tx.write(Cmd::zrem(tx.keys.ledger_periods(), name));
    }
    Ok(())
}
