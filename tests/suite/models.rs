//! Seeded random calls, against simple models of the fence, the lifecycle and paging.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use tonic::Code;

use crate::support::*;

#[tokio::test]
async fn the_fence_orders_the_whole_of_int64_exactly() {
    let provider = Provider::fake("").await;
    let mut random = StdRng::seed_from_u64(1);
    let edges = [
        i64::MIN,
        -(1 << 53),
        -(1 << 32),
        0,
        1 << 31,
        1 << 32,
        1 << 53,
        i64::MAX,
    ];
    let mut marks = HashMap::new();
    let mut passed = 0;
    for round in 0..1500 {
        let mut number = |edge: i64| edge.saturating_add(random.random_range(-1..=1));
        // Each machine's tokens crowd around one pair of edges, where rounding would show.
        let token = (
            number(edges[round / 15 % 8]),
            number(edges[round / 120 % 8]),
        );
        let token = if round % 15 == 14 {
            (*edges.choose(&mut random).unwrap(), random.random())
        } else {
            token
        };
        let shard = *["a", "b"].choose(&mut random).unwrap();
        let machine = format!("ghost-{}", round / 15);
        let call = Call {
            machine: MachineId::new(&machine),
            token: Token::new(shard.into(), token.0, token.1),
            request: Request::Delete,
        };

        let passes = marks
            .get(&(shard, machine.clone()))
            .is_none_or(|mark| token > *mark);
        let code = provider.client.call(call).await.unwrap_err().code();
        assert_eq!(
            code,
            if passes {
                Code::NotFound
            } else {
                Code::FailedPrecondition
            },
            "round {round}: {token:?}"
        );
        if passes {
            marks.insert((shard, machine), token);
            passed += 1;
        }
    }
    assert!(
        (300..1200).contains(&passed),
        "{passed} passed, which tests too little of one side"
    );
}

#[tokio::test]
async fn any_call_from_any_state_does_what_the_table_says() {
    let provider = Provider::fake("--seed-count=4").await;
    let mut random = StdRng::seed_from_u64(2);
    let ids = provider.slots::<4>().await;
    let mut states: BTreeMap<_, _> = ids.iter().map(|id| (id, Speculative)).collect();
    let mut latest = HashMap::new();
    let mut used = BTreeSet::new();
    let mut tried = BTreeSet::new();
    for _ in 0..40 {
        provider.all_workflows("pause").await;
        for _ in 0..20 {
            let id = ids.choose(&mut random).unwrap();
            let kind = *KINDS.choose(&mut random).unwrap();
            let moves = kind.transition();
            let state = states[id];
            let answer = provider
                .call(id, request(kind))
                .await
                .map(|ack| ack.operation_id)
                .map_err(|status| status.code());
            match latest
                .get(&(id, kind))
                .cloned()
                .filter(|_| [moves.running, moves.to].contains(&state))
            {
                Some(operation) => assert_eq!(answer, Ok(operation), "{kind} from {state}"),
                None if state == moves.from => {
                    assert!(used.insert(answer.clone().unwrap()));
                    latest.insert((id, kind), answer.unwrap());
                    states.insert(id, moves.running);
                }
                None => assert_eq!(answer, Err(Code::Aborted), "{kind} from {state}"),
            }
            assert_eq!(provider.state(id).await, states[id]);
            tried.insert((state, kind.to_string()));
        }
        provider.all_workflows("resume").await;
        for (id, state) in &mut states {
            *state = KINDS
                .iter()
                .map(|kind| kind.transition())
                .find(|moves| moves.running == *state)
                .map_or(*state, |moves| moves.to);
            provider.reaches(id, *state).await;
        }
    }
    assert_eq!(
        tried.len(),
        7 * 4,
        "every call was tried from every state but FAILED"
    );
}

#[tokio::test]
async fn paging_skips_no_change_and_repeats_none_while_machines_move() {
    let provider = Provider::fake("--seed-count=24").await;
    let mut random = StdRng::seed_from_u64(3);
    let ids = provider.ids(Speculative).await;
    let mut calls_made = vec![0; ids.len()];
    for _ in 0..15 {
        let mut unseen: BTreeSet<_> = ids.iter().cloned().collect();
        let mut since_revision = Vec::new();
        for page in 0.. {
            let max_results = random.random_range(1..8);
            let list = provider
                .client
                .list(wire::ListFilter {
                    states: Vec::new(),
                    max_results,
                    since_revision,
                })
                .await
                .unwrap();
            assert_eq!(
                list.machines.len(),
                unseen.len().min(max_results.try_into().unwrap())
            );
            for machine in &list.machines {
                assert!(
                    unseen.remove(&machine.id),
                    "{} came again unchanged",
                    machine.id
                );
                assert_eq!(*machine, provider.get(&machine.id).await);
            }
            if list.machines.is_empty() {
                break;
            }
            since_revision = list.revision;
            if page < 6 {
                let at = random.random_range(0..ids.len());
                provider.drive(&ids[at], &[KINDS[calls_made[at] % 4]]).await;
                calls_made[at] += 1;
                unseen.insert(ids[at].clone());
            }
        }
    }
}
