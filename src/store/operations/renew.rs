//! Extending a lease.

use std::time::Duration;

use super::{Lease, Written};
use crate::{
    domain::millis,
    store::{Result, Store, redis::script::script},
};

script! {
    struct Renew<'a> {
        operation: &'a str,
        lease: &'a str,
        lease_ms: u64,
    }
    reply: Written;
    lua: [include_str!("renew.lua")];
}

impl Store {
    pub async fn renew(&self, lease: &Lease, lease_time: Duration) -> Result<Written> {
        let renew = Renew {
            operation: lease.operation.as_str(),
            lease: &lease.token,
            lease_ms: millis(lease_time),
        };
        self.redis.run(&renew).await
    }
}
