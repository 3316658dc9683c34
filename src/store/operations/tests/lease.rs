use std::time::Duration;

use redis::{Cmd, cmd};

use crate::{
    domain::{
        cost::{Rate, meter::Meter},
        failing_cluster::FailingCluster,
        ids::ClusterId,
        lifecycle::State,
        millis,
    },
    store::{
        Store,
        cost::cap::Reservation,
        fields::to_json,
        operations::{Checkpoint, Lease, Written, finish::Ending, save::Requeue},
        test_rig::{HOUR, Rig},
    },
};

/// A lease that has run out by the next claim.
const INSTANT: Duration = Duration::ZERO;

async fn count_writes(store: &Store) -> String {
    let info: redis::InfoDict = store
        .redis
        .query(cmd("INFO").arg("persistence"))
        .await
        .unwrap();
    info.get("rdb_changes_since_last_save").unwrap()
}

async fn assert_can_write_nothing(store: &Store, lease: &Lease) {
    let (cluster, failing) = (ClusterId::new("prod"), FailingCluster::default());
    let fail = Cmd::hset(store.keys.failing_clusters(), "prod", to_json(&failing));
    store.redis.query::<()>(&fail).await.unwrap();
    let writes_before = count_writes(store).await;

    let checkpoint = Checkpoint::default();
    let answers = [
        store.renew(lease, HOUR).await,
        store.save(lease, &checkpoint).await,
        store
            .requeue(lease, Some(&checkpoint), Requeue::default())
            .await,
        store
            .finish(lease, Some(&checkpoint), Ending::At(State::Speculative))
            .await,
    ];
    assert_eq!(answers.map(Result::unwrap), [Written::StaleLease; 4]);
    let reserved = store.reserve_spend(lease, &Meter::stopped(1)).await;
    assert_eq!(reserved.unwrap(), Reservation::StaleLease);
    assert!(!store.start_probe(lease, &cluster, &failing).await.unwrap());
    assert_eq!(count_writes(store).await, writes_before);
}

#[tokio::test]
async fn a_lease_that_has_run_out_is_taken_over_and_can_then_write_nothing() {
    let rig = Rig::with_creates(1, Some(Rate(1))).await;
    let first = rig.claim("first", INSTANT).await.unwrap();
    let second = rig.claim("second", HOUR).await.unwrap();
    assert_eq!(second.taken_from.as_deref(), Some("first"));
    assert!(rig.claim("third", HOUR).await.is_none());

    assert_can_write_nothing(&rig.store, &first.lease).await;
    let saved = rig.store.save(&second.lease, &Checkpoint::default()).await;
    assert_eq!(saved.unwrap(), Written::Yes);
    assert!(rig.claim("third", HOUR).await.is_none());
}

#[tokio::test]
async fn a_worker_that_takes_over_from_itself_gets_a_new_lease() {
    let rig = Rig::with_creates(1, None).await;
    let first = rig.claim("worker", INSTANT).await.unwrap();
    rig.claim("worker", HOUR).await.unwrap();
    assert_can_write_nothing(&rig.store, &first.lease).await;
}

#[tokio::test]
async fn a_renewal_keeps_other_workers_away() {
    let rig = Rig::with_creates(1, None).await;
    let claim = rig.claim("first", INSTANT).await.unwrap();
    let renewed = rig.store.renew(&claim.lease, HOUR).await;
    assert_eq!(renewed.unwrap(), Written::Yes);
    assert!(rig.claim("second", HOUR).await.is_none());
}

#[tokio::test]
async fn a_lease_that_was_given_back_can_write_nothing_and_its_next_claim_is_no_takeover() {
    let rig = Rig::with_creates(1, None).await;
    let first = rig.claim("first", HOUR).await.unwrap();
    let given_back = rig
        .store
        .requeue(&first.lease, None, Requeue::default())
        .await;
    assert_eq!(given_back.unwrap(), Written::Yes);

    assert_can_write_nothing(&rig.store, &first.lease).await;
    assert_eq!(rig.claim("second", HOUR).await.unwrap().taken_from, None);
}

#[tokio::test]
async fn a_lease_ends_with_its_operation() {
    let rig = Rig::with_creates(1, None).await;
    let claim = rig.claim("first", INSTANT).await.unwrap();
    let finished = rig
        .store
        .finish(&claim.lease, None, Ending::At(State::Speculative))
        .await;
    assert_eq!(finished.unwrap(), Written::Yes);

    assert_can_write_nothing(&rig.store, &claim.lease).await;
    assert!(rig.claim("second", HOUR).await.is_none());
}

#[tokio::test]
async fn a_lease_that_has_run_out_ends_when_its_operation_is_parked() {
    let rig = Rig::with_creates(1, None).await;
    let claim = rig.claim("first", INSTANT).await.unwrap();
    let hold = Cmd::hset(rig.store.keys.holds(), claim.lease.machine.as_str(), "{}");
    rig.store.redis.query::<()>(&hold).await.unwrap();

    assert!(rig.claim("second", HOUR).await.is_none());
    assert_can_write_nothing(&rig.store, &claim.lease).await;
}

#[tokio::test]
async fn an_operation_that_is_no_longer_its_machines_is_not_leased_out() {
    let rig = Rig::with_creates(1, None).await;
    let claim = rig.claim("first", INSTANT).await.unwrap();
    let replace = Cmd::hset(
        rig.store.keys.machine(&claim.lease.machine),
        "operation",
        "another",
    );
    rig.store.redis.query::<()>(&replace).await.unwrap();
    assert!(rig.claim("second", HOUR).await.is_none());
}

#[tokio::test]
async fn waking_an_operation_does_not_cut_its_lease_short() {
    let rig = Rig::with_creates(1, None).await;
    let operation = &rig.claim("first", HOUR).await.unwrap().lease.operation;
    let wake = rig.store.transact(|tx| async move {
        tx.wake(operation);
        Ok(())
    });
    wake.await.unwrap();
    assert!(rig.claim("second", HOUR).await.is_none());
}

#[tokio::test]
async fn only_the_time_since_a_worker_was_last_heard_of_moves_the_deadline() {
    for (last_word, moved_hours) in [("claim", 1), ("renewal", 0), ("requeue", 0)] {
        let rig = Rig::with_creates(1, None).await;
        let store = &rig.store;
        let first = rig.claim("first", INSTANT).await.unwrap();
        let key = store.keys.operation(&first.lease.operation);
        let claim_an_hour_ago = Cmd::hset(key, "renewed", first.claimed_at - millis(HOUR));
        store.redis.query::<()>(&claim_an_hour_ago).await.unwrap();
        let written = match last_word {
            "renewal" => store.renew(&first.lease, INSTANT).await,
            "requeue" => store.requeue(&first.lease, None, Requeue::default()).await,
            _ => Ok(Written::Yes),
        };
        assert_eq!(written.unwrap(), Written::Yes);

        let second = rig.claim("second", HOUR).await.unwrap();
        let moved = second.deadline.unwrap() - first.deadline.unwrap();
        assert_eq!(moved / millis(HOUR), moved_hours, "{last_word}");
    }
}
