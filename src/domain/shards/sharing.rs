//! Keeps two shards that dial one address from harming each other.
//!
//! There, only the ids in its tokens tell one shard's connection from another's.

use std::collections::BTreeSet;

use super::connection::ListingConnection;
use crate::domain::{Millis, ids::ShardId};

/// The call that last began work on a machine.
pub struct LastMove {
    pub shard: ShardId,
    pub at: Millis,
}

/// Whether the shard that made this move is another caller, and is still listing.
pub fn was_made_by_rival(
    last_move: &LastMove,
    own_ids: &[ShardId],
    others: &[ListingConnection],
) -> bool {
    // A shard that has reconnected sends no id until it next moves a machine.
    let may_be_mover = |other: &ListingConnection| {
        let is_unidentified = other.shard().is_none() && other.first_listed_at > last_move.at;
        is_unidentified || other.shard_ids.contains(&last_move.shard)
    };
    !own_ids.contains(&last_move.shard) && others.iter().any(may_be_mover)
}

/// The shards that list on the same address as another shard.
pub fn crowded_shards(connections: &[ListingConnection]) -> BTreeSet<&ShardId> {
    let mut crowded = BTreeSet::new();
    for connection in connections {
        let is_another_shard_here = |other: &ListingConnection| {
            let has_common_id = other
                .shard_ids
                .iter()
                .any(|id| connection.shard_ids.contains(id));
            other.name == connection.name && !other.shard_ids.is_empty() && !has_common_id
        };
        if connections.iter().any(is_another_shard_here) {
            crowded.extend(connection.shard_ids.last());
        }
    }
    crowded
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ids(names: &str) -> Vec<ShardId> {
        names.split_whitespace().map(ShardId::new).collect()
    }

    fn connection(shard_ids: &str, first_listed_at: Millis) -> ListingConnection {
        ListingConnection {
            shard_ids: ids(shard_ids),
            first_listed_at,
            ..ListingConnection::default()
        }
    }

    #[test]
    fn a_machine_is_protected_while_its_shard_may_be_listing_on_another_connection() {
        let last_move = LastMove {
            shard: ShardId::new("b"),
            at: 50,
        };
        for (own_ids, other, expected) in [
            ("a", connection("b", 10), true),
            ("a b", connection("b", 10), false),
            ("a", connection("c", 90), false),
            ("a", connection("", 90), true),
            ("a", connection("", 10), false),
        ] {
            assert_eq!(
                was_made_by_rival(&last_move, &ids(own_ids), &[other]),
                expected
            );
        }
    }

    #[test]
    fn one_connection_with_several_ids_is_one_shard_and_so_are_two_with_one_id() {
        let crowded = |all: &[&str]| {
            let connections: Vec<_> = all.iter().map(|names| connection(names, 0)).collect();
            crowded_shards(&connections).len()
        };
        assert_eq!(crowded(&["a b c", ""]), 0);
        assert_eq!(crowded(&["a", "a"]), 0);
        assert_eq!(crowded(&["a", "b", ""]), 2);
    }
}
