//! The last exchange rates that were fetched, which outlast a restart and an outage of their source.

use redis::Cmd;

use crate::{
    domain::exchange::Rates,
    store::{
        Result, Store,
        machines::record::{Field, lenient, to_json},
    },
};

const KEY: &str = "exchange-rates";

impl Store {
    pub async fn exchange_rates(&self) -> Result<Option<Rates>> {
        let json: Field = self.redis.query(&Cmd::get(self.key(KEY))).await?;
        Ok(lenient(json.as_deref()))
    }

    pub async fn save_exchange_rates(&self, rates: &Rates) -> Result<()> {
        self.redis
            .query(&Cmd::set(self.key(KEY), to_json(rates)))
            .await
    }
}
