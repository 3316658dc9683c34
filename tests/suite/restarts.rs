//! The one process with its embedded Redis restarts, while systemd holds its socket.

use std::{cell::Cell, net::TcpListener};

use futures::future::join_all;

use crate::{
    simulator::{Mischief, Simulator},
    support::{launch::Launch, process::Signal, provider::dial, systemd::Systemd, *},
};

const RESTARTS: usize = 3;

#[tokio::test]
async fn no_call_fails_over_a_sigterm_and_a_restart() {
    let mut systemd = Systemd::new();
    let folder = Folder::new();
    let addr = format!("127.0.0.1:{}", fixed_port());
    let launch = Launch::quick().with(&format!("--addr={addr} --state={}", folder.path("state")));
    let mut process = systemd.start(&launch);
    systemd.receives_a_socket().await;
    let client = dial(&addr);
    let slots = peek(&client).await.machines;

    let (answered, is_over) = (Cell::new(0), Cell::new(false));
    let callers = slots[..8].iter().map(async |slot| {
        while !is_over.get() {
            let call = Call {
                machine: MachineId::new(&slot.id),
                token: None,
                request: Request::Create,
            };
            client.call(call).await.unwrap();
            answered.set(answered.get() + 1);
        }
    });
    let restarting = async {
        for _ in 0..RESTARTS {
            assert!(process.end(Signal::TERM).await.success());
            let before = answered.get();
            process = systemd.start(&launch);
            until("more answers", async || answered.get() > before + 50).await;
        }
        is_over.set(true);
    };
    tokio::join!(join_all(callers), restarting);
    assert_eq!(systemd.log().matches("msg=serving").count(), RESTARTS + 1);
}

#[tokio::test]
async fn a_socket_on_a_wider_address_than_the_flags_is_given_up() {
    let mut systemd = Systemd::new();
    let port = fixed_port();
    let mut process = systemd.start(&Launch::quick().with(&format!("--addr=:{port}")));
    systemd.receives_a_socket().await;
    process.end(Signal::TERM).await;

    let addr = format!("127.0.0.1:{port}");
    let _process = systemd.start(&Launch::quick().with(&format!("--addr={addr}")));
    systemd.receives_a_socket().await;
    let (_, socket) = systemd.held.take().unwrap();
    let held_at = TcpListener::from(socket).local_addr().unwrap();
    assert_eq!(held_at.to_string(), addr);
    assert!(!peek(&dial(&addr)).await.machines.is_empty());
    assert_has(&systemd.log(), &["which neither --addr nor --shard names"]);
}

#[tokio::test]
async fn the_socket_of_a_socket_unit_is_served() {
    let mut systemd = Systemd::new();
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let addr = socket.local_addr().unwrap().to_string();
    systemd.held = Some(("bigfleet-ovh.socket".into(), socket.into()));
    let _process = systemd.start(&Launch::quick().with(&format!("--addr={addr}")));
    assert!(!peek(&dial(&addr)).await.machines.is_empty());
}

#[tokio::test]
async fn a_cloud_that_hangs_holds_a_restart_up_for_less_than_a_shard_waits() {
    let simulator = Simulator::start().await;
    let state = format!("--state={}", simulator.folder.path("state"));
    let mut provider = simulator.provider(&state).await;
    simulator
        .cloud()
        .misbehave("", usize::MAX, Mischief::ActThenHang);
    provider.restart(Signal::TERM, "").await;
    assert_has(&provider.log(), &["the cloud did not answer in 6s"]);
}
