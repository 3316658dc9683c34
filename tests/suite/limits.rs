//! Clients that send too much, too slowly, or nothing at all, beside a shard that must still be
//! served.

use bytes::Bytes;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    healing::fleet,
    support::{launch::Launch, process::Signal, provider::dial, *},
};

/// The chart's limit.
const MOST_MIB: u64 = 256;

fn open_files(provider: &Provider) -> usize {
    std::fs::read_dir(format!("/proc/{}/fd", provider.process.pid()))
        .unwrap()
        .count()
}

fn peak_mib(provider: &Provider) -> u64 {
    let status =
        std::fs::read_to_string(format!("/proc/{}/status", provider.process.pid())).unwrap();
    status
        .split("VmHWM:")
        .nth(1)
        .unwrap()
        .split_whitespace()
        .next()
        .unwrap()
        .parse::<u64>()
        .unwrap()
        >> 10
}

async fn connect(provider: &Provider) -> h2::client::SendRequest<Bytes> {
    let (sender, connection) =
        h2::client::handshake(TcpStream::connect(&provider.addr).await.unwrap())
            .await
            .unwrap();
    tokio::spawn(connection);
    sender.ready().await.unwrap()
}

/// Announces a message of one size, sends another amount, and never ends it. Gives gRPC's status.
async fn stall(mut sender: h2::client::SendRequest<Bytes>, announced: u32, sent: usize) -> String {
    let request =
        http::Request::post("http://provider/bigfleet.v1alpha1.CapacityProvider/Configure")
            .header("content-type", "application/grpc");
    let (response, mut body) = sender
        .send_request(request.body(()).unwrap(), false)
        .unwrap();
    body.send_data(
        [&[0][..], &announced.to_be_bytes(), &vec![0; sent]]
            .concat()
            .into(),
        false,
    )
    .unwrap();
    response.await.unwrap().headers()["grpc-status"]
        .to_str()
        .unwrap()
        .into()
}

#[tokio::test]
async fn large_and_slow_requests_are_refused_while_a_shard_is_served() {
    let provider = Provider::fake("").await;
    let sender = connect(&provider).await;
    let [id] = provider.slots().await;
    assert_eq!(
        stall(sender.clone(), 1 << 30, 0).await,
        "11",
        "a size past the limit is refused before it is sent"
    );

    let floods =
        futures::future::join_all((0..6).map(|_| stall(sender.clone(), 20 << 20, 16 << 20)));
    let (mut statuses, ..) = tokio::join!(floods, provider.drive(&id, &KINDS));
    statuses.sort();
    statuses.dedup();
    assert_eq!(
        statuses,
        ["4", "8"],
        "some found no room, and the rest took too long"
    );
    provider.drive(&id, &[CallKind::Create]).await;
    provider
        .call(&id, configure_with("prod", &vec![0; 4 << 20]))
        .await
        .unwrap();
}

#[tokio::test]
async fn many_small_stalled_requests_are_refused_too() {
    let provider = Provider::fake("").await;
    let [id] = provider.slots().await;
    let mut stalls = futures::stream::FuturesUnordered::new();
    for _ in 0..6 {
        let sender = connect(&provider).await;
        stalls.extend((0..400).map(|_| stall(sender.clone(), 60_000, 30_000)));
    }
    assert_eq!(futures::StreamExt::next(&mut stalls).await.unwrap(), "8");
    provider.drive(&id, &KINDS).await;
    dial(&provider.addr).get(&id).await.unwrap();
}

#[tokio::test]
async fn idle_connections_give_way_to_a_shard_and_are_closed_in_the_end() {
    let provider = Provider::fake("").await;
    let [id] = provider.slots().await;
    let mut idle = Vec::new();
    for _ in 0..400 {
        idle.push(TcpStream::connect(&provider.addr).await.unwrap());
    }
    dial(&provider.addr).get(&id).await.unwrap();
    let files = open_files(&provider);
    assert!(files < 330, "{files} files are open");
    provider.drive(&id, &[CallKind::Create]).await;
    for mut stream in idle {
        drop(
            tokio::time::timeout(
                std::time::Duration::from_mins(1),
                stream.read_to_end(&mut Vec::new()),
            )
            .await
            .unwrap(),
        );
    }
}

#[tokio::test]
async fn one_connection_may_have_only_so_many_calls_open() {
    let provider = Provider::fake("").await;
    let sender = connect(&provider).await;
    until("the server's settings", async || {
        sender.current_max_send_streams() == 512
    })
    .await;
}

#[tokio::test]
async fn large_calls_that_wait_for_redis_stay_within_the_memory_limit() {
    let mut redis = Redis::start("appendonly no").await;
    let provider = redis
        .shared_by(Launch::quick())
        .with("--seed-count=48 --lease=30s")
        .start()
        .await;
    let machines = fleet::<48>(&provider, &[CallKind::Create]).await;
    redis.process.signal(Signal::STOP);
    let mut calls = tokio::task::JoinSet::new();
    let blob = vec![7; 4 << 20];
    for (id, _) in &machines {
        let client = provider.client.clone();
        let request = configure_with("prod", &blob);
        let call = Call {
            machine: MachineId::new(id),
            token: None,
            request,
        };
        calls.spawn(async move { client.call(call).await.map(|ack| ack.machine.unwrap().id) });
        // They come one after another, and not all at once.
        for _ in 0..8 {
            drop(provider.client.get("").await);
        }
    }
    let refusal = calls.join_next().await.unwrap().unwrap().unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::ResourceExhausted, "{refusal}");
    redis.process.signal(Signal::CONT);
    let accepted: Vec<_> = calls.join_all().await.into_iter().flatten().collect();
    for id in &accepted {
        provider.reaches(id, Configured).await;
    }
    assert!(
        !accepted.is_empty() && peak_mib(&provider) < MOST_MIB,
        "{} MiB",
        peak_mib(&provider)
    );
}

#[tokio::test]
async fn a_request_that_would_grow_as_it_is_decoded_is_refused_first() {
    let provider = Provider::fake("").await;
    let entry = |key: u32| {
        [
            &[0x3a, 6, 0x0a, 4][..],
            &[0, 6, 12, 18].map(|shift| 48 + (key >> shift).to_le_bytes()[0] % 64),
        ]
        .concat()
    };
    let states = [&[0x0a, 0x80, 0x80, 0x80, 0x0a][..], &vec![1; 20 << 20]].concat();
    for (method, message) in [
        ("Configure", (0..3_000_000).flat_map(entry).collect()),
        ("List", states),
    ] {
        let request = http::Request::post(format!(
            "http://provider/bigfleet.v1alpha1.CapacityProvider/{method}"
        ));
        let request = request
            .header("content-type", "application/grpc")
            .body(())
            .unwrap();
        let (response, mut body) = connect(&provider)
            .await
            .send_request(request, false)
            .unwrap();
        let length = u32::try_from(message.len()).unwrap().to_be_bytes();
        body.send_data([&[0][..], &length, &message].concat().into(), true)
            .unwrap();
        assert_eq!(
            response.await.unwrap().headers()["grpc-status"],
            "3",
            "{method}"
        );
    }
    assert!(
        peak_mib(&provider) < MOST_MIB,
        "{} MiB",
        peak_mib(&provider)
    );
}

#[tokio::test]
async fn unfinished_requests_on_the_side_ports_are_few_and_are_closed_in_the_end() {
    let provider = Provider::fake("").await;
    let mut unfinished = Vec::new();
    for address in [&provider.metrics_addr, &provider.admin_addr] {
        for _ in 0..200 {
            let mut stream = TcpStream::connect(address).await.unwrap();
            drop(
                stream
                    .write_all(b"GET /metrics HTTP/1.1\r\nHost: loc")
                    .await,
            );
            unfinished.push(stream);
        }
    }
    provider.logs("connections are taken").await;
    assert_eq!(
        (provider.probe("readyz").await.0, provider.findings().await),
        (200, Vec::new())
    );
    assert!(
        open_files(&provider) < 200,
        "{} files are open",
        open_files(&provider)
    );

    let mut order = TcpStream::connect(&provider.admin_addr).await.unwrap();
    let head = "POST /api/v1/orders HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: 9\r\n\r\n";
    order.write_all(head.as_bytes()).await.unwrap();
    for mut stream in unfinished.into_iter().chain([order]) {
        drop(
            tokio::time::timeout(
                std::time::Duration::from_mins(1),
                stream.read_to_end(&mut Vec::new()),
            )
            .await
            .unwrap(),
        );
    }
}

#[tokio::test]
async fn refused_calls_under_new_shard_ids_leave_few_marks_and_spare_a_real_shards() {
    let provider = Provider::fake("").await;
    let [id] = provider.slots().await;
    let call = async |shard: &str, sequence, kind| {
        let token = Token::new(shard.into(), 1, sequence);
        let request = request(kind);
        provider
            .client
            .call(Call {
                machine: MachineId::new(&id),
                token,
                request,
            })
            .await
            .err()
            .map(|status| status.code())
    };
    for (shard, kind) in [
        ("earlier", CallKind::Create),
        ("latest", CallKind::Configure),
    ] {
        call(shard, 5, kind).await;
        provider.reaches(&id, kind.transition().to).await;
    }
    for stranger in 0..600 {
        assert_eq!(
            call(&format!("stranger-{stranger}"), 1, CallKind::Delete).await,
            Some(tonic::Code::Aborted)
        );
    }
    assert_eq!(
        provider.describe(&id).await["marks"]
            .as_array()
            .unwrap()
            .len(),
        256
    );
    for shard in ["earlier", "latest", "stranger-599"] {
        assert_eq!(
            call(shard, 1, CallKind::Drain).await,
            Some(tonic::Code::FailedPrecondition),
            "{shard}"
        );
    }
}
