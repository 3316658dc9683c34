//! What we accept, Kubernetes accepts, and what we write reads back as the same amount.

use std::sync::LazyLock;

use regex::Regex;

use crate::domain::quantity::{parse, subtract, whole_mebibytes};

const MEBI_IN_MILLIS: i128 = 1000 << 20;

/// Kubernetes's grammar, without its negative numbers.
static GRAMMAR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$").unwrap()
});

pub fn check(text: &str) {
    let Some(millis) = parse(text) else {
        return;
    };
    assert!(GRAMMAR.is_match(text));
    assert_eq!(parse(&subtract(text, "0").unwrap()), Some(millis));
    assert_eq!(subtract(text, text).unwrap(), "0");
    let rounded = parse(&whole_mebibytes(text).unwrap()).unwrap();
    assert!((0..MEBI_IN_MILLIS).contains(&(millis - rounded)));

    // Rust reads a quantity that has no unit as a float.
    if let Ok(float) = text.parse::<f64>() {
        let ours: f64 = millis.to_string().parse().unwrap();
        assert!((ours - float * 1000.0).abs() <= 1.0 + ours * 1e-12);
    }
}
