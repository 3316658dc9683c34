//! A cursor that we did not issue gives every machine. No cursor makes paging go on for ever.

use std::sync::{Arc, LazyLock};

use prost::Message;

use crate::{
    api::{
        grpc::{paging, wire},
        inventory::{Cache, EncodedSpec, Summary, View},
    },
    domain::{
        ids::{MachineId, OfferingId},
        lifecycle::State,
    },
};

const MACHINES: usize = 8;
/// Even a forged cursor has only three ranges, after which paging may start again.
const MAX_PAGES: usize = 4 * MACHINES;

static SPEC: LazyLock<Arc<EncodedSpec>> = LazyLock::new(|| {
    let spec = r#"{"flavor":"b2-7","region":"GRA","usd_per_hour":1,
        "resources":{},"allocatable":{},"labels":{}}"#;
    Arc::new(EncodedSpec {
        offering: OfferingId::new("b2-7").into(),
        spec: serde_json::from_str(spec).unwrap(),
        bytes: Vec::new(),
    })
});

pub fn check(input: &[u8]) {
    let mut cache = Cache::default();
    for index in 0..MACHINES {
        // Retired machines leave gaps.
        cache.head += 2;
        let id = MachineId::new(index.to_string());
        let own = wire::id_and_state(&id, State::Idle).encode_to_vec();
        let summary = Summary::bare(&id, State::Idle, SPEC.clone());
        cache.records.push(cache.head, summary, &own);
    }

    let is_ours = input
        .split_last_chunk()
        .is_some_and(|(body, check)| *check == paging::checksum(body, &cache));
    if !is_ours {
        assert_eq!(list(&mut cache, input, 0).0, MACHINES);
    }

    let mut cursor = [input, &paging::checksum(input, &cache)].concat();
    for _ in 0..=MAX_PAGES {
        let (count, next) = list(&mut cache, &cursor, 1);
        if count == 0 {
            return;
        }
        assert_eq!(count, 1);
        cursor = next;
    }
    panic!("the pages do not end");
}

/// How many machines a List returns, and its cursor.
fn list(cache: &mut Cache, cursor: &[u8], max_results: i32) -> (usize, Vec<u8>) {
    let filter = wire::ListFilter {
        since_revision: cursor.to_vec(),
        max_results,
        ..wire::ListFilter::default()
    };
    let selection = paging::select(cache, &filter, &View::default());
    let runs = selection.runs.iter();
    let lists = runs.map(|run| wire::MachineList::decode(run.as_ref()).unwrap());
    (
        lists.map(|list| list.machines.len()).sum(),
        selection.cursor,
    )
}
