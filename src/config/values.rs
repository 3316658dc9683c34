//! Checks the values that both flags and the offerings file take.

use crate::domain::{ids::Region, node::is_label_value};

pub fn region(name: &str) -> Result<Region, String> {
    let name = name.trim();
    if !is_label_value(name) {
        return Err(format!("{name:?} is not a region's name, such as GRA11"));
    }
    Ok(Region::new(name.to_uppercase()))
}

/// The name goes into ssh's arguments and its config, so only plain characters are safe.
pub fn ssh_user(name: &str) -> Result<String, String> {
    if !is_label_value(name.trim_matches('_')) {
        return Err(format!("{name:?} is not a user's name, such as ubuntu"));
    }
    Ok(name.into())
}
