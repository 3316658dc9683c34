//! Half a million slots, dealt between two shards.

use std::time::Duration;

use crate::{
    callers::Callers,
    largest::{SLOTS, from_memory},
    measure::*,
    rig::Rig,
    support::launch::Launch,
};

pub async fn dealing_and_lists() {
    let flags =
        format!("--role=api --seed-count={SLOTS} --shard=a=127.0.0.1:0 --shard=b=127.0.0.1:0");
    let rig = Rig::start(Launch::plain().with(&flags)).await;
    let first = Callers::dial(&rig.provider.shard_addrs["a"]).await;
    let second = Callers::dial(&rig.provider.shard_addrs["b"]).await;
    let dealing = timed(async {
        let mut earlier = 0;
        loop {
            first.list_all().await;
            let size = second.list_all().await;
            if size == earlier {
                break;
            }
            earlier = size;
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    })
    .await;
    println!("the deal was over {dealing:.0?} after the first List");
    rig.rests().await;

    for (name, shard) in [("first", first), ("second", second)] {
        let size = shard.list_all().await;
        let plain = Callers::dial(&from_memory(size)).await;
        let ours = median_ms(9, || shard.list_all()).await;
        let limit = median_ms(9, || plain.list_all()).await;
        println!(
            "the {name} shard's full List, {} MB: {ours:.0} ms; from memory: {limit:.0} ms; ratio {:.2}",
            size / 1_000_000,
            ours / limit
        );
    }
}
