//! What a mistyped name may have meant.

use strsim::jaro_winkler;

/// On a scale from 0 to 1, where 1 is the same name.
const MIN_SIMILARITY: f64 = 0.7;
const MAX_SUGGESTIONS: usize = 3;

struct Candidate<'a> {
    name: &'a str,
    similarity: f64,
}

/// Returns `; did you mean "a" or "b"?`, or nothing if no name is close.
pub fn near_matches<'a>(wanted: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let wanted = wanted.to_lowercase();
    let mut candidates = Vec::new();
    for name in names {
        let similarity = jaro_winkler(&wanted, &name.to_lowercase());
        if similarity >= MIN_SIMILARITY {
            candidates.push(Candidate { name, similarity });
        }
    }
    candidates.sort_by(|left, right| {
        let closest_first = right.similarity.total_cmp(&left.similarity);
        closest_first.then(left.name.cmp(right.name))
    });
    candidates.dedup_by_key(|candidate| candidate.name);
    let closest: Vec<_> = candidates
        .iter()
        .take(MAX_SUGGESTIONS)
        .map(|candidate| format!("{:?}", candidate.name))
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
