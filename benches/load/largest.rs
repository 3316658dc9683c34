//! Half a million slots: a full List, and the longest script.

use std::{convert::Infallible, net::TcpListener, time::Duration};

use bytes::Bytes;
use tonic::transport::{Server, server::TcpIncoming};

use crate::{callers::Callers, measure::*, rig::Rig, support::*};

pub const SLOTS: usize = 500_000;
const CALLS_A_SECOND: f64 = 500.0;

pub async fn lists_and_scripts() {
    let rig = Rig::front_end(SLOTS).await;
    let plain = from_memory(rig.callers.list_all().await);
    let mut batches = rig.ids.chunks(1500);
    let mut rounds = Vec::new();
    for _ in 0..5 {
        let alone = rig
            .callers
            .p99_at(batches.next().unwrap(), CALLS_A_SECOND)
            .await;
        let (ours, during) = while_listing(&rig, &rig.provider.addr, batches.next().unwrap()).await;
        let (limit, _) = while_listing(&rig, &plain, batches.next().unwrap()).await;
        rounds.push([ours, limit, ours / limit, alone, during]);
    }
    let [ours, limit, ratio, alone, during] =
        std::array::from_fn(|at| median(rounds.iter().map(|round| round[at])));
    println!(
        "full List, during 500 calls a second: {ours:.0} ms; from memory: {limit:.0} ms; ratio {ratio:.2}"
    );
    println!("p99 of those calls: {alone:.1} ms alone, {during:.1} ms with Lists");

    rig.provider.all_workflows("pause").await;
    let _worker = rig.worker("").await;
    rig.works_it_off().await;
    rig.provider.all_workflows("resume").await;
    rig.rests().await;
    println!(
        "stuck answers in {:.0} ms",
        median_ms(5, || rig.provider.cli("stuck")).await
    );
    println!(
        "a search takes {:.0} ms",
        median_ms(5, || rig.provider.admin("machines?q=-4242-")).await
    );
    longest_commands(&rig.redis).await;
}

/// The slow log goes by the wall clock, so it counts any time for which Redis had no core.
async fn longest_commands(redis: &Redis) {
    let mut slow: Vec<(u64, u64, u64, Vec<String>, String, String)> =
        redis.ask("SLOWLOG GET 100000").await;
    slow.sort_by_key(|(_, _, micros, ..)| std::cmp::Reverse(*micros));
    let over = |ms: u64| slow.partition_point(|(_, _, micros, ..)| *micros > ms * 1000);
    println!(
        "commands that held Redis for over 5 ms: {}; over 20 ms: {}; the longest:",
        over(5),
        over(20)
    );
    for (_, _, micros, words, ..) in slow.iter().take(5) {
        println!(
            "  {:.1} ms: {:.140}",
            *micros as f64 / 1000.0,
            words.join(" ")
        );
    }
}

/// The Lists' median and the calls' p99. Lists come ten times as often as a shard's, and are read
/// on a thread of their own, so that reading one does not hold up the timing of a call.
async fn while_listing(rig: &Rig, addr: &str, ids: &[String]) -> (f64, f64) {
    let addr = addr.to_owned();
    let lists = on_a_thread(async move || {
        let reader = Callers::dial(&addr).await;
        let mut times = Vec::new();
        for _ in 0..3 {
            times.push(timed(reader.list_all()).await);
            tokio::time::sleep(Duration::from_millis(800)).await;
        }
        percentile(times, 50)
    });
    let p99 = rig.callers.p99_at(ids, CALLS_A_SECOND).await;
    (lists.join().unwrap(), p99)
}

fn on_a_thread<T: Send + 'static>(
    work: impl AsyncFnOnce() -> T + Send + 'static,
) -> std::thread::JoinHandle<T> {
    std::thread::spawn(|| {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
            .block_on(work())
    })
}

/// The address of a server that answers any call with that many bytes.
pub fn from_memory(size: usize) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let bytes = Bytes::from(vec![1_u8; size]);
    let addr = listener.local_addr().unwrap().to_string();
    listener.set_nonblocking(true).unwrap();
    let answer = tower::service_fn(move |_| {
        let response = http::Response::builder()
            .header("grpc-status", "0")
            .body(axum::body::Body::from(bytes.clone()));
        std::future::ready(Ok::<_, Infallible>(response.unwrap()))
    });
    on_a_thread(async move || {
        let incoming = TcpIncoming::from(tokio::net::TcpListener::from_std(listener).unwrap());
        Server::builder()
            .serve_with_incoming(answer, incoming.with_nodelay(Some(true)))
            .await
            .unwrap();
    });
    addr
}
