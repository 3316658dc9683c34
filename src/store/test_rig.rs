//! A store on a real Redis, for the store's own tests.

use std::time::Duration;

use tempfile::TempDir;

use super::{
    Store,
    operations::{accept::CallOutcome, claim::Claim},
    processes::Process,
    redis::{Durability, Settings, embedded::Embedded},
    retry::WHILE_REDIS_IS_AWAY,
    seal::Sealer,
};
use crate::domain::{
    call::{Call, Request},
    cost::Rate,
    ids::{MachineId, OfferingId, OperationId, Region},
    millis,
    offering::{Offering, OfferingSet, OfferingSpec, Price},
    operation::StoredInput,
};

/// No test lasts this long.
pub const HOUR: Duration = Duration::from_hours(1);
const PROVIDER: &str = "test";
const FLAVOR: &str = "b2-7";
const REGION: &str = "GRA";

fn offering() -> OfferingId {
    OfferingId::of(PROVIDER, FLAVOR, &Region::new(REGION))
}

pub fn slot(number: u32) -> MachineId {
    MachineId::new(format!("{}-{number:03}-g1", offering()))
}

pub struct Rig {
    pub store: Store,
    _redis: Embedded,
    _scratch: TempDir,
}

impl Rig {
    pub async fn start() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let redis = Embedded::start(None, scratch.path()).unwrap();
        let settings = Settings {
            address: redis.address(),
            durability: Durability::default(),
            diagnosis: None,
        };
        let store = Store::new(settings, PROVIDER, Sealer::new(b"key", &[]));
        WHILE_REDIS_IS_AWAY
            .retry(|| store.read_state("fake"), |_| true)
            .await
            .unwrap();
        Self {
            store,
            _redis: redis,
            _scratch: scratch,
        }
    }

    pub async fn with_slots(count: u32, max_spend: Option<Rate>) -> Self {
        let rig = Self::start().await;
        let process = Process {
            backend: "fake".into(),
            ..Process::default()
        };
        rig.store.heartbeat(&process, HOUR, false).await.unwrap();
        rig.offer(count, max_spend).await;
        rig
    }

    /// With a Create in the queue for each slot.
    pub async fn with_creates(count: u32, max_spend: Option<Rate>) -> Self {
        let rig = Self::with_slots(count, max_spend).await;
        for number in 0..count {
            let call = Call {
                machine: slot(number),
                token: None,
                request: Request::Create,
            };
            let input = StoredInput {
                timeout_ms: millis(HOUR),
                ..StoredInput::default()
            };
            let outcome = rig
                .store
                .accept(&call, None, &OperationId::mint(), input)
                .await;
            assert!(
                matches!(outcome, Ok(CallOutcome::Accepted(..))),
                "{outcome:?}"
            );
        }
        rig
    }

    pub async fn offer(&self, count: u32, max_spend: Option<Rate>) {
        let offerings = OfferingSet {
            offerings: vec![Offering {
                id: offering(),
                count,
                spec: OfferingSpec::plain(FLAVOR, Region::new(REGION), Price::Fixed(1.0)),
            }],
            max_spend,
            written_at: count.into(),
            brief_wait: Duration::ZERO,
            long_wait: Duration::ZERO,
        };
        self.store.publish_offerings(&offerings).await.unwrap();
        self.store.sync_slots().await.unwrap();
    }

    pub async fn claim(&self, worker: &str, lease_time: Duration) -> Option<Claim> {
        let mut claimed = self.store.claim(worker, lease_time, 1).await.unwrap();
        claimed.claims.pop()
    }
}
