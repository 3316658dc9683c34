//! The faults of a run. Each lane injects one fault at a time, beside all the other lanes.

use std::ops::Range;

use futures::future::join_all;
use rand::seq::IndexedRandom;
use strum::VariantArray;

use super::{
    clock::{sleep_ms, sleep_secs},
    network::Condition,
    pool::Process,
    report::count_fault,
    run::{Phase, Run},
    world::{Harm, Service},
};
use crate::domain::{Millis, ids::ClusterId};

const BAD_REPLY_SHARE: f64 = 0.02;
const BROKEN_CONNECTION_SHARE: f64 = 0.0001;
const HOLDS_AT_ONCE: usize = 6;

impl Run<'_> {
    /// Ends when the faults are over, and so is the last of their effects.
    pub(super) async fn inject_faults(&self) {
        self.world.get().bad_share = BAD_REPLY_SHARE;
        self.redis.set_breaking_share(BROKEN_CONNECTION_SHARE);
        let operator = self.operator();
        let holds = (0..HOLDS_AT_ONCE).map(|_| self.every(0..5, || operator.hold_for_a_while()));
        tokio::join!(
            self.every(0..3, || self.harm_a_server()),
            self.every(30..120, || self.harm_redis()),
            self.every(20..100, || self.take_a_service_away()),
            self.every(60..300, || self.deny_servers()),
            self.every(60..200, || operator.pause_for_a_while()),
            self.every(60..200, || operator.roll_some_machines()),
            self.every(0..10, || {
                let action = ["retry", "cancel", "retire"].choose(&mut rand::rng());
                operator.order_on_a_whim(action.unwrap())
            }),
            self.every(20..60, || operator.attend_to_findings()),
            join_all(holds),
        );
        self.world.get().bad_share = 0.0;
        self.redis.set_breaking_share(0.0);
    }

    async fn every<F: Future>(&self, seconds: Range<Millis>, fault: impl Fn() -> F) {
        loop {
            sleep_secs(seconds.clone()).await;
            if self.phase.get() != Phase::Faults {
                return;
            }
            fault().await;
        }
    }

    /// Keeps one process running, as a supervisor would. It never ends.
    pub(super) async fn supervise(&self, role: &str) {
        loop {
            let process = self.pool.start(role).await;
            self.harm_until_it_ends(process, role).await;
            sleep_ms(100..8000).await;
        }
    }

    async fn harm_until_it_ends(&self, mut process: Process, role: &str) {
        loop {
            sleep_secs(1..60).await;
            if self.phase.get() != Phase::Faults {
                continue;
            }
            match rand::random_range(0..3) {
                0 => return count_fault("Kill", role),
                1 => {
                    count_fault("Terminate", role);
                    return process.running.shut_down().await;
                }
                _ => {
                    count_fault("Stall", role);
                    process.wire.set(Condition::Stalled);
                    sleep_ms(100..20_000).await;
                    process.wire.set(Condition::Up);
                }
            }
        }
    }

    async fn harm_a_server(&self) {
        let harm = Harm::VARIANTS.choose(&mut rand::rng()).unwrap();
        self.world.get().harm_some_server(*harm);
        tokio::task::yield_now().await;
    }

    async fn harm_redis(&self) {
        if rand::random() {
            count_fault("RestartRedis", "");
            self.redis.stop();
            sleep_ms(100..8000).await;
            self.redis.start_again();
        } else {
            count_fault("StallRedis", "");
            self.redis.wire.set(Condition::Stalled);
            sleep_ms(100..8000).await;
            self.redis.wire.set(Condition::Up);
        }
    }

    async fn take_a_service_away(&self) {
        let cluster = ClusterId::new(self.clusters.choose(&mut rand::rng()).unwrap());
        let services = [Service::Nova, Service::Ssh, Service::Cluster(cluster)];
        let service = services.choose(&mut rand::rng()).unwrap();
        count_fault("Outage", format!("of {service:?}"));
        self.world.get().away.insert(service.clone());
        sleep_secs(1..40).await;
        self.world.get().away.clear();
    }

    async fn deny_servers(&self) {
        count_fault("DenyServers", "");
        self.world.get().denies_servers = true;
        sleep_secs(1..8).await;
        self.world.get().denies_servers = false;
    }
}
