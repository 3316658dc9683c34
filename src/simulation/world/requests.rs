//! How one process's requests reach the world, and what goes wrong with them.

use std::{future, sync::Arc};

use super::{SharedWorld, World};
use crate::{
    activities::{
        Activities, Outcome,
        kubernetes::ExitStatusOnly,
        openstack::{self, Coordinator},
    },
    domain::{
        code::Code,
        fault::{Class, Fault},
        ids::{ClusterId, ServerId},
    },
    simulation::{
        clock::{now, sleep_ms, sleep_secs},
        network::Wire,
        report,
    },
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    Nova,
    Ssh,
    Cluster(ClusterId),
}

#[derive(Clone)]
pub struct Client {
    pub world: SharedWorld,
    pub wire: Wire,
    pub coordinator: Arc<dyn Coordinator>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    Prompt,
    /// If the process stalls, the request arrives when the stall is over, whatever has become of
    /// the lease by then. It may also arrive some seconds after its sender has given up on it.
    MayBeLate,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Answered,
    Refused,
    Throttled,
    AnswerLost,
    AnswerHangs,
    ArrivesAfterError,
}

impl Service {
    fn fault(&self, class: Class) -> Fault {
        let (class, code) = match self {
            Self::Nova => (class, Code::CloudUnavailable),
            Self::Ssh => (Class::Transient, Code::SshUnreachable),
            Self::Cluster(_) => (Class::Transient, Code::ClusterUnavailable),
        };
        Fault::new(class, code, format!("{self:?} did not answer"))
    }
}

impl World {
    fn choose_fate(&self, service: &Service, delivery: Delivery) -> Fate {
        if self.away.contains(service) {
            return Fate::Refused;
        }
        if !self.goes_wrong(1.0) {
            return Fate::Answered;
        }
        report::count_bad_reply();
        match rand::random_range(0..100) {
            0 if *service == Service::Nova => Fate::Throttled,
            1..10 => Fate::AnswerHangs,
            10..25 if delivery == Delivery::MayBeLate => Fate::ArrivesAfterError,
            25..60 => Fate::AnswerLost,
            _ => Fate::Refused,
        }
    }
}

impl Client {
    pub fn into_activities(self) -> Activities {
        let client = Arc::new(self);
        Activities {
            cloud: client.clone(),
            hosts: client.clone(),
            clusters: client.clone(),
            exit_status_clusters: Arc::new(ExitStatusOnly(client)),
        }
    }

    /// A request that has been sent takes effect, even if its sender is gone by then.
    pub(super) async fn send<T: Send + 'static>(
        &self,
        service: Service,
        delivery: Delivery,
        about: Option<&ServerId>,
        act: impl FnOnce(&mut World) -> Outcome<T> + Send + 'static,
    ) -> Outcome<T> {
        if service == Service::Nova {
            let turn = self
                .coordinator
                .wait_for_rate_limit(openstack::Service::Compute);
            turn.await?;
        }
        self.wire.until_up().await;
        let fate = {
            let mut world = self.world.get();
            if let Some(server) = about.and_then(|id| world.servers.get_mut(id)) {
                server.asked_about_at = now();
            }
            world.choose_fate(&service, delivery)
        };

        let outcome = match fate {
            Fate::Refused => Err(service.fault(Class::Transient)),
            Fate::Throttled => {
                let compute = openstack::Service::Compute;
                self.coordinator.report_throttled(compute, None).await;
                let class = Class::Throttled(None);
                Err(Fault::new(class, Code::RateLimited, "Nova answered 429"))
            }
            _ => {
                let answer = self.deliver(delivery, fate, act).await;
                answer.unwrap_or_else(|| Err(service.fault(Class::OutcomeUnknown)))
            }
        };
        sleep_ms(1..60).await;
        self.wire.until_up().await;
        outcome
    }

    async fn deliver<T: Send + 'static>(
        &self,
        delivery: Delivery,
        fate: Fate,
        act: impl FnOnce(&mut World) -> Outcome<T> + Send + 'static,
    ) -> Option<Outcome<T>> {
        let (world, wire) = (self.world.clone(), self.wire.clone());
        let arrival = tokio::spawn(async move {
            let is_slow = fate == Fate::ArrivesAfterError;
            sleep_ms(if is_slow { 1000..15_000 } else { 1..60 }).await;
            if delivery == Delivery::MayBeLate {
                wire.until_not_stalled().await;
            }
            act(&mut world.get())
        });
        if fate == Fate::ArrivesAfterError {
            return None;
        }
        let Ok(answer) = arrival.await else {
            // The run is over.
            return future::pending().await;
        };
        if fate == Fate::AnswerHangs {
            sleep_secs(5..30).await;
        }
        (fate == Fate::Answered).then_some(answer)
    }
}
