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
    offering::{Offering, OfferingSet, OfferingSpec, Price},
    operation::StoredInput,
};

/// No test lasts this long.
pub const HOUR: Duration = Duration::from_hours(1);
const PROVIDER: &str = "test";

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

    /// With that many Creates in the queue.
    pub async fn with_creates(count: u32, max_spend: Option<Rate>) -> Self {
        let rig = Self::start().await;
        let store = &rig.store;
        let process = Process {
            backend: "fake".into(),
            ..Process::default()
        };
        store.heartbeat(&process, HOUR, false).await.unwrap();
        let region = Region::new("GRA");
        let id = OfferingId::of(PROVIDER, "b2-7", &region);
        let offerings = OfferingSet {
            offerings: vec![Offering {
                id: id.clone(),
                count,
                spec: OfferingSpec::plain("b2-7", region, Price::Fixed(1.0)),
            }],
            max_spend,
            written_at: 0,
            brief_wait: Duration::ZERO,
            long_wait: Duration::ZERO,
        };
        store.publish_offerings(&offerings).await.unwrap();
        store.sync_slots().await.unwrap();

        for slot in 0..count {
            let call = Call {
                machine: MachineId::new(format!("{id}-{slot:03}-g1")),
                token: None,
                request: Request::Create,
            };
            let operation = OperationId::mint();
            let outcome = store
                .accept(&call, None, &operation, StoredInput::default())
                .await;
            assert!(
                matches!(outcome, Ok(CallOutcome::Accepted(..))),
                "{outcome:?}"
            );
        }
        rig
    }

    pub async fn claim(&self, worker: &str, lease_time: Duration) -> Option<Claim> {
        let mut claimed = self.store.claim(worker, lease_time, 1).await.unwrap();
        claimed.claims.pop()
    }
}
