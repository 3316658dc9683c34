//! What a machine takes of Redis and of a front end, and whether that creeps.

use std::time::{Duration, Instant};

use crate::{measure::*, rig::Rig, support::*};

pub async fn at_rest() {
    const SLOTS: usize = 50_000;
    let empty = Rig::front_end(4).await;
    let rig = Rig::front_end(SLOTS).await;
    let free = (rig.redis_bytes().await - empty.redis_bytes().await) / SLOTS as f64;
    let _worker = rig.worker("").await;
    let mut used = Vec::new();
    // The first half also fills the store with all the ended operations that it will ever keep.
    for half in rig.ids.chunks(SLOTS / 2) {
        rig.carry_out(half, CallKind::Create).await;
        rig.carry_out(half, CallKind::Configure).await;
        // The fake's servers stand for the cloud, and a real store has none.
        let fakes: f64 = rig
            .redis
            .ask("MEMORY USAGE bigfleet:{ovh-public}:fake-servers SAMPLES 0")
            .await;
        used.push(rig.redis_bytes().await - fakes);
    }
    let configured = free + (used[1] - used[0]) / (SLOTS / 2) as f64;
    let fixed = (used[1] - configured * SLOTS as f64) / MIB;
    println!(
        "Redis: {free:.0} B for a free slot, {configured:.0} B for a CONFIGURED machine, and {fixed:.0} MiB besides"
    );
}

pub async fn soak() {
    let rig = Rig::front_end(10_000).await;
    // The rig's long slow log would pass for a leak.
    rig.redis.run("CONFIG SET slowlog-max-len 128").await;
    let worker = rig.worker("").await;
    let began = Instant::now();
    let mut calls = 0;
    let mut batches = rig.ids.chunks(1000).cycle();
    for minute in (2..=20).step_by(2) {
        while began.elapsed() < Duration::from_mins(minute) {
            let batch = batches.next().unwrap();
            for kind in KINDS {
                rig.carry_out(batch, kind).await;
                rig.callers.list_all().await;
                calls += batch.len();
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
        }
        let front = resident_mib(rig.provider.process.pid());
        let working = resident_mib(worker.process.pid());
        let redis = rig.redis_bytes().await / MIB;
        println!(
            "minute {minute}, {calls} calls: front end {front:.0} MiB, worker {working:.0} MiB, Redis {redis:.0} MiB"
        );
    }
}
