//! Checks the values that both flags and the offerings file take.

use crate::domain::{ids::Region, node::is_label_value};

pub fn region(name: &str) -> Result<Region, String> {
    let name = name.trim();
    is_label_value(name)
        .then(|| Region::new(name.to_uppercase()))
        .ok_or_else(|| format!("{name:?} is not a region's name, such as GRA11"))
}

/// It goes into ssh's arguments and its config.
pub fn ssh_user(name: &str) -> Result<String, String> {
    is_label_value(name.trim_matches('_'))
        .then(|| name.into())
        .ok_or_else(|| format!("{name:?} is not a user's name, such as ubuntu"))
}
