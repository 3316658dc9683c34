//! What a mistyped name may have meant.

/// `; did you mean "a" or "b"?`, or nothing if no name is close.
pub fn near_matches<'a>(wanted: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let wanted = wanted.to_lowercase();
    let mut scored: Vec<_> = names
        .into_iter()
        .map(|name| (strsim::jaro_winkler(&wanted, &name.to_lowercase()), name))
        .filter(|(score, _)| *score >= 0.7)
        .collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    scored.dedup_by_key(|(_, name)| *name);
    let closest: Vec<_> = scored
        .iter()
        .take(3)
        .map(|(_, name)| format!("{name:?}"))
        .collect();
    if closest.is_empty() {
        return String::new();
    }
    format!("; did you mean {}?", closest.join(" or "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_close_names_are_suggested() {
        assert_eq!(
            near_matches("ext-net", ["private", "Ext-Net"]),
            "; did you mean \"Ext-Net\"?"
        );
        assert_eq!(near_matches("zzz", ["private"]), "");
    }
}
