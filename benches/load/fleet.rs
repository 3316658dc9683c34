//! What calls and reads cost as the fleet grows.

use crate::{
    callers::Callers,
    measure::*,
    rig::{Rig, free_slots},
    support::{process::Signal, provider::dial, *},
};

const SIZES: [usize; 4] = [1000, 10_000, 100_000, 500_000];
/// All that the smallest fleet has.
const BATCH: usize = 1000;
const ROUNDS: usize = 24;

struct Sample {
    bare: f64,
    acks: f64,
    get_ms: f64,
    changes_ms: f64,
}

pub async fn any_provider(addr: &str) {
    let callers = Callers::dial(addr).await;
    let ids = free_slots(&dial(addr)).await;
    println!(
        "{} free slots; a full List takes {:.1} ms",
        ids.len(),
        median_ms(5, || callers.list_all()).await
    );
    let machine = wire::MachineRef {
        id: ids.first().expect("the provider has a free slot").clone(),
    };
    println!(
        "Get takes {:.3} ms",
        median_ms(200, || callers.call("Get", &machine)).await
    );
    let rate = callers
        .send_all(&ids[..ids.len().min(5000)], CallKind::Create)
        .await;
    println!("{rate:.0} Creates a second are acknowledged");
}

/// The sizes take turns, so that a change in the host's speed touches all alike.
pub async fn by_size() {
    let mut fleets = Vec::new();
    for size in SIZES {
        fleets.push((Rig::front_end(size).await, Vec::new()));
    }
    for kind in KINDS.into_iter().cycle().take(ROUNDS) {
        for (rig, samples) in &mut fleets {
            samples.push(sample(rig, kind).await);
        }
    }
    println!("slots\tbare/s\tacks/s\tratio\tget ms\tchanges ms\tlist ms\tfront MiB");
    for (rig, samples) in &fleets {
        let of = |figure: fn(&Sample) -> f64| median(samples.iter().map(figure));
        println!(
            "{}\t{:.0}\t{:.0}\t{:.2}\t{:.3}\t{:.3}\t{:.1}\t{:.0}",
            rig.ids.len(),
            of(|sample| sample.bare),
            of(|sample| sample.acks),
            of(|sample| sample.acks / sample.bare),
            of(|sample| sample.get_ms),
            of(|sample| sample.changes_ms),
            median_ms(9, || rig.callers.list_all()).await,
            resident_mib(rig.provider.process.pid())
        );
    }
}

async fn sample(rig: &Rig, kind: CallKind) -> Sample {
    let callers = &rig.callers;
    let (most, last_ten) = rig.ids[..BATCH].split_at(BATCH - 10);
    let bare = rig.bare_script_rate().await;
    let acks = callers.send_all(most, kind).await;

    let nothing = wire::ListFilter {
        states: vec![wire::MachineState::Unspecified.into()],
        ..Default::default()
    };
    let since_revision = rig.provider.client.list(nothing).await.unwrap().revision;
    callers.send_all(last_ten, kind).await;
    let changes = wire::ListFilter {
        since_revision,
        ..Default::default()
    };
    let machine = wire::MachineRef {
        id: most[0].clone(),
    };
    let get_ms = median_ms(200, || callers.call("Get", &machine)).await;
    let changes_ms = median_ms(200, || callers.call("List", &changes)).await;

    let mut worker = rig.worker("").await;
    rig.rests().await;
    worker.process.end(Signal::TERM).await;
    Sample {
        bare,
        acks,
        get_ms,
        changes_ms,
    }
}

pub async fn latency() {
    let rig = Rig::front_end(60_000).await;
    let mut batches = rig.ids.chunks(6000);
    let mut rates = Vec::new();
    for batch in batches.next().unwrap().chunks(2000) {
        rates.push(rig.callers.send_all(batch, CallKind::Create).await);
    }
    let half = median(rates) / 2.0;
    let _worker = rig.worker("").await;
    let mut usual = Vec::new();
    let mut rewriting = Vec::new();
    for batch in batches {
        rig.rests().await;
        let rewrites = rig.redis.info("aof_rewrites").await;
        let p99 = rig.callers.p99_at(batch, half).await;
        if rig.redis.info("aof_rewrites").await == rewrites {
            &mut usual
        } else {
            &mut rewriting
        }
        .push(p99);
    }
    println!(
        "p99 at {half:.0} calls a second, with a worker running, in each round: {usual:.0?} ms"
    );
    println!("and in rounds in which Redis began to rewrite its log: {rewriting:.0?} ms");
}
