//! How long a provider with half a million slots is away when it restarts.

use std::{
    cell::Cell,
    io::{Read, Write},
    net::TcpStream,
    time::{Duration, Instant},
};

use crate::{
    callers::Callers,
    largest::SLOTS,
    measure::*,
    rig::free_slots,
    support::{launch::Launch, process::Signal, provider::dial, systemd::Systemd, *},
};

const ROUNDS: usize = 5;
const CALL_EVERY: Duration = Duration::from_millis(10);

fn largest() -> Launch {
    Launch::plain().with(&format!("--seed-count={SLOTS} --price-refresh=0"))
}

pub async fn start_up() {
    let redis = Redis::start("hash-max-ziplist-value 1024").await;
    let ids = after_kills("a shared", redis.shared_by(largest())).await;
    let limit = median((0..ROUNDS).map(|_| seconds_to_read(&redis, &ids)));
    println!("reading those records from Redis, and parsing none: {limit:.2} s");
    drop(redis);

    let folder = Folder::new();
    let embedded = largest().with(&format!("--state={}", folder.path("state")));
    after_kills("the embedded", embedded.clone()).await;
    under_systemd(embedded, &ids).await;
}

/// Gives the ids of the slots.
async fn after_kills(store: &str, launch: Launch) -> Vec<String> {
    let mut provider = launch.clone().start().await;
    let ids = free_slots(&provider.client).await;
    let (mut acknowledged, mut listed) = (Vec::new(), Vec::new());
    for id in &ids[..ROUNDS] {
        provider.process.end(Signal::KILL).await;
        let began = Instant::now();
        provider = launch.clone().start().await;
        let callers = Callers::dial(&provider.addr).await;
        callers.send(id, CallKind::Create).await;
        acknowledged.push(began.elapsed().as_secs_f64());
        callers.list_all().await;
        listed.push(began.elapsed().as_secs_f64());
    }
    println!(
        "500,000 slots in {store} Redis: a Create is acknowledged {:.2} s after a start, \
         and a full List has arrived after {:.2} s",
        median(acknowledged),
        median(listed)
    );
    ids
}

/// Every record, asked for in one stream of commands.
fn seconds_to_read(redis: &Redis, ids: &[String]) -> f64 {
    const LAST_REPLY: &[u8] = b"+PONG\r\n";
    let mut commands = ::redis::pipe();
    for id in ids {
        commands.hgetall(format!("{PREFIX}machine:{id}"));
    }
    let commands = commands.cmd("PING").get_packed_pipeline();
    let stream = TcpStream::connect(("127.0.0.1", redis.port)).unwrap();

    let began = Instant::now();
    std::thread::scope(|scope| {
        scope.spawn(|| (&stream).write_all(&commands).unwrap());
        let mut replies = Vec::new();
        let mut buffer = vec![0; 1 << 20];
        while !replies.ends_with(LAST_REPLY) {
            let length = (&stream).read(&mut buffer).unwrap();
            replies.extend_from_slice(&buffer[..length]);
        }
    });
    began.elapsed().as_secs_f64()
}

/// Creates go on through each SIGTERM and start, while the socket is held as systemd holds it.
async fn under_systemd(launch: Launch, ids: &[String]) {
    let mut systemd = Systemd::new();
    let addr = format!("127.0.0.1:{}", fixed_port());
    let launch = launch.with(&format!("--addr={addr}"));
    let mut process = systemd.start(&launch);
    systemd.receives_a_socket().await;
    let client = dial(&addr);

    let is_over = Cell::new(false);
    let calling = async {
        let mut calls = Vec::new();
        for id in ids.iter().take_while(|_| !is_over.get()) {
            let client = client.clone();
            let call = Call {
                machine: MachineId::new(id),
                token: None,
                request: Request::Create,
            };
            calls.push(tokio::spawn(async move {
                let began = Instant::now();
                client.call(call).await.ok().map(|_| began.elapsed())
            }));
            tokio::time::sleep(CALL_EVERY).await;
        }
        futures::future::join_all(calls).await
    };
    let restarting = async {
        for _ in 0..ROUNDS {
            process.end(Signal::TERM).await;
            process = systemd.start(&launch);
            tokio::time::sleep(Duration::from_secs(6)).await;
        }
        is_over.set(true);
    };
    let (calls, ()) = tokio::join!(calling, restarting);

    let sent = calls.len();
    let answered: Vec<_> = calls.into_iter().filter_map(Result::unwrap).collect();
    println!(
        "over {ROUNDS} restarts with the socket held: {} of {sent} calls failed, and the slowest took {:.2} s",
        sent - answered.len(),
        percentile(answered, 100) / 1000.0
    );
}
