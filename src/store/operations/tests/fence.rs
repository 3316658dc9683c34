use std::collections::BTreeSet;

use redis::Cmd;

use crate::{
    domain::{
        call::{Call, Request, Token},
        ids::{MachineId, OperationId},
        lifecycle::State,
        operation::StoredInput,
    },
    store::{
        Store,
        machines::marks,
        operations::{Written, accept::CallOutcome, finish::Ending},
        test_rig::{HOUR, Rig, slot},
    },
};

const MAX_MARKS: usize = 256;
const MAX_MARKS_ON_UNKNOWN_ID: usize = 16;
const MAX_UNKNOWN_IDS: usize = 100_000;

/// A call under the id that the front end gives each of its tries.
struct Try(Call, OperationId);

impl Try {
    fn new(machine: &MachineId, request: Request, shard: &str, sequence: i64) -> Self {
        let call = Call {
            machine: machine.clone(),
            token: Token::new(shard.into(), 1, sequence),
            request,
        };
        Self(call, OperationId::mint())
    }

    async fn send(&self, store: &Store) -> CallOutcome {
        let outcome = store.accept(&self.0, None, &self.1, StoredInput::default());
        outcome.await.unwrap()
    }
}

/// A call that passes the fence, and begins no work.
async fn send_refused(store: &Store, machine: &MachineId, shard: &str, sequence: i64) {
    let outcome = Try::new(machine, Request::Delete, shard, sequence)
        .send(store)
        .await;
    assert!(
        matches!(
            outcome,
            CallOutcome::OutOfPosition(_) | CallOutcome::UnknownMachine
        ),
        "{outcome:?}"
    );
}

async fn shards_with_marks(store: &Store, machine: &MachineId) -> BTreeSet<String> {
    store
        .redis
        .query(&Cmd::hkeys(store.keys.marks(machine)))
        .await
        .unwrap()
}

/// Adds the marks of shards that once moved the machine, until there is no room for more.
async fn fill_with_marks(store: &Store, machine: &MachineId) {
    let mark = marks::encode(&Token::new("earlier".into(), 1, 1).unwrap());
    let marks: Vec<_> = (shards_with_marks(store, machine).await.len()..MAX_MARKS)
        .map(|number| (format!("earlier-{number}"), &mark))
        .collect();
    let fill = Cmd::hset_multiple(store.keys.marks(machine), &marks);
    store.redis.query::<()>(&fill).await.unwrap();
}

#[tokio::test]
async fn our_second_try_of_a_refused_call_is_refused_for_the_same_reason() {
    let Rig { store, .. } = &Rig::with_slots(1, None).await;
    let delete = Try::new(&slot(0), Request::Delete, "shard", 1);
    for _ in 0..2 {
        assert!(matches!(
            delete.send(store).await,
            CallOutcome::OutOfPosition(State::Speculative)
        ));
    }
}

#[tokio::test]
async fn our_late_second_try_is_not_fenced_and_begins_nothing() {
    let rig = Rig::with_slots(1, None).await;
    let store = &rig.store;
    let create = Try::new(&slot(0), Request::Create, "shard", 1);
    create.send(store).await;
    let lease = rig.claim("worker", HOUR).await.unwrap().lease;
    let freed = store
        .finish(&lease, None, Ending::At(State::Speculative))
        .await;
    assert_eq!(freed.unwrap(), Written::Yes);
    send_refused(store, &slot(0), "shard", 2).await;

    let outcome = create.send(store).await;
    assert!(
        matches!(&outcome, CallOutcome::Accepted(operation, _) if *operation == create.1),
        "{outcome:?}"
    );
    assert!(rig.claim("worker", HOUR).await.is_none());
}

#[tokio::test]
async fn only_a_new_shard_costs_a_mark_and_that_is_one_that_began_no_work() {
    let Rig { store, .. } = &Rig::with_slots(1, None).await;
    let machine = &slot(0);
    send_refused(store, machine, "stranger", 1).await;
    fill_with_marks(store, machine).await;
    let mut expected = shards_with_marks(store, machine).await;

    for number in 1..MAX_MARKS {
        send_refused(store, machine, &format!("earlier-{number}"), 2).await;
    }
    assert_eq!(shards_with_marks(store, machine).await, expected);

    send_refused(store, machine, "newcomer", 1).await;
    expected.remove("stranger");
    expected.insert("newcomer".into());
    assert_eq!(shards_with_marks(store, machine).await, expected);
}

#[tokio::test]
async fn the_shard_that_last_moved_a_machine_keeps_its_mark_even_after_a_reset() {
    let Rig { store, .. } = &Rig::with_slots(1, None).await;
    let machine = &slot(0);
    Try::new(machine, Request::Create, "mover", 1)
        .send(store)
        .await;
    let reset = Cmd::del(store.keys.marks(machine));
    store.redis.query::<()>(&reset).await.unwrap();
    send_refused(store, machine, "mover", 1).await;
    fill_with_marks(store, machine).await;

    send_refused(store, machine, "newcomer", 1).await;
    assert!(shards_with_marks(store, machine).await.contains("mover"));
}

#[tokio::test]
async fn an_id_that_names_no_machine_keeps_few_marks() {
    let Rig { store, .. } = &Rig::with_slots(1, None).await;
    let ghost = &MachineId::new("ghost");
    for number in 0..=MAX_MARKS_ON_UNKNOWN_ID {
        send_refused(store, ghost, &format!("shard-{number}"), 1).await;
    }
    assert_eq!(
        shards_with_marks(store, ghost).await.len(),
        MAX_MARKS_ON_UNKNOWN_ID
    );
}

#[tokio::test]
async fn the_oldest_unknown_id_loses_its_marks_unless_it_has_become_a_machine() {
    let rig = Rig::with_slots(1, None).await;
    let store = &rig.store;
    let (ghost, future_slot) = (&MachineId::new("ghost"), &slot(1));
    for id in [ghost, future_slot] {
        send_refused(store, id, "shard", 1).await;
    }
    rig.offer(2, None).await;
    let unknown_ids = format!("{}strays", store.keys.prefix());
    let fill = Cmd::rpush(unknown_ids, vec!["other"; MAX_UNKNOWN_IDS - 2]);
    store.redis.query::<()>(&fill).await.unwrap();

    for id in ["one-more", "two-more"] {
        send_refused(store, &MachineId::new(id), "shard", 1).await;
    }
    assert_eq!(shards_with_marks(store, ghost).await.len(), 0);
    assert_eq!(shards_with_marks(store, future_slot).await.len(), 1);
}
