//! Text by name, as in labels and resource lists.

use std::collections::BTreeMap;

pub type Pairs = BTreeMap<String, String>;

pub fn pairs<const N: usize>(entries: [(&str, &str); N]) -> Pairs {
    entries
        .into_iter()
        .map(|(key, value)| (key.into(), value.into()))
        .collect()
}
