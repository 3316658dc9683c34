//! The last exchange rates. They outlast a restart, and an outage of their source.

use redis::Cmd;

use crate::{
    domain::exchange::Rates,
    store::{
        Result, Store,
        fields::{Field, parse_json, to_json},
    },
};

impl Store {
    pub async fn exchange_rates(&self) -> Result<Option<Rates>> {
        let json: Field = self
            .redis
            .query(&Cmd::get(self.keys.exchange_rates()))
            .await?;
        Ok(parse_json(json.as_deref()))
    }

    pub async fn save_exchange_rates(&self, rates: &Rates) -> Result<()> {
        self.redis
            .query(&Cmd::set(self.keys.exchange_rates(), to_json(rates)))
            .await
    }
}
