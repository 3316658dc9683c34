//! Reads the ledger for a span of time, and adds it up.

use std::collections::BTreeMap;

use futures::future::try_join_all;

use super::{
    Admin, Refusal,
    views::{CostGroup, CostQuery, CostRow, Costs, Grouping},
};
use crate::{
    domain::{
        Millis,
        cost::{
            Account,
            ledger::{Amount, Ledger},
            period::{self, Period},
        },
    },
    store,
};

const NOTE: &str = "This is our own estimate, in USD before tax. It is not OVHcloud's invoice.";

/// The ledger's entries between two times.
pub struct Statement {
    since: Millis,
    until: Millis,
    pub entries: Vec<(Period, BTreeMap<Account, Amount>)>,
}

impl Admin {
    pub async fn costs(&self, query: &CostQuery) -> Result<Costs, Refusal> {
        Ok(self.statement_for(query).await?.add_up(query.by))
    }

    pub async fn costs_this_month(&self) -> store::Result<Costs> {
        let now = self.api.store.now().await?;
        let statement = self
            .statement(period::start_of_month(now), now, now)
            .await?;
        Ok(statement.add_up(Grouping::Cluster))
    }

    pub(super) async fn statement_for(&self, query: &CostQuery) -> Result<Statement, Refusal> {
        let now = self.api.store.now().await?;
        let parse = |name, text: &str, default| match text.trim() {
            "" => Ok(default),
            text => period::parse_time(text, now)
                .map_err(|why| Refusal::BadRequest(format!("{name}: {why}"))),
        };
        let until = parse("until", &query.until, now)?;
        let last_moment = until.min(now).saturating_sub(1);
        let since = parse("since", &query.since, period::start_of_month(last_moment))?;
        if since >= until {
            return Err(Refusal::BadRequest(
                "since must be earlier than until, and than now; a date stands for the start of that day".into(),
            ));
        }
        Ok(self.statement(since, until, now).await?)
    }

    async fn statement(
        &self,
        since: Millis,
        until: Millis,
        now: Millis,
    ) -> store::Result<Statement> {
        let store = &self.api.store;
        let ledger = store.ledger().await?.unwrap_or(Ledger::begin(now));
        let mut periods = Period::covering(&(since..until), now);
        periods.retain(|period| period.end() > ledger.began_at);
        let entries =
            try_join_all(periods.iter().map(|period| store.ledger_entries(*period))).await?;
        let (since, until) = match periods.first().zip(periods.last()) {
            Some((first, last)) => {
                let start = first.start.max(ledger.began_at);
                (start, last.end().min(ledger.booked_until).max(start))
            }
            None => (since, until),
        };
        Ok(Statement {
            since,
            until,
            entries: periods.into_iter().zip(entries).collect(),
        })
    }
}

impl Statement {
    /// Days are in order of time. Otherwise the dearest come first, and clusters before overhead.
    pub fn add_up(&self, by: Grouping) -> Costs {
        let mut sums = BTreeMap::<CostGroup, Amount>::new();
        let mut total = Amount::default();
        for (period, entries) in &self.entries {
            for (account, amount) in entries {
                *sums.entry(group_of(by, *period, account)).or_default() += *amount;
                total += *amount;
            }
        }
        let mut sums: Vec<_> = sums.into_iter().collect();
        if by != Grouping::Day {
            sums.sort_by_key(|(group, amount)| (group.is_overhead(), -amount.cost));
        }
        let to_row = |(group, amount): (CostGroup, Amount)| CostRow {
            group,
            usd: amount.usd(),
            server_hours: amount.server_hours(),
        };
        Costs {
            since: self.since,
            until: self.until,
            by,
            usd: total.usd(),
            server_hours: total.server_hours(),
            rows: sums.into_iter().map(to_row).collect(),
            note: NOTE.into(),
        }
    }
}

pub fn group_of(by: Grouping, period: Period, account: &Account) -> CostGroup {
    match by {
        Grouping::Cluster => CostGroup::Cluster {
            kind: account.usage,
            cluster: account.cluster.as_ref().map(ToString::to_string),
        },
        Grouping::Offering => CostGroup::Offering {
            offering: account.offering.to_string(),
        },
        Grouping::Day => CostGroup::Day {
            day: period::day_of(period.start).to_string(),
        },
    }
}
