//! Checks the values that both flags and the offerings file take.

use crate::domain::{ids::Region, node::is_label_value};

const MAX_USD: f64 = 100_000.0;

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

/// An amount of dollars, which may be 0.
pub fn usd(text: &str) -> Result<f64, String> {
    match text.trim().trim_start_matches('$').parse::<f64>() {
        Ok(amount) if (0.0..=MAX_USD).contains(&amount) => Ok(amount.abs()),
        _ => Err(format!(
            "{text:?} is not an amount of US dollars from 0 to {MAX_USD}; \
             write it as 12.50, with a point and no unit"
        )),
    }
}
