//! Runs libFuzzer on the parser that `FUZZ_PARSER` names. `./dev fuzz` builds and starts it.

#![no_main]

use std::{env, sync::LazyLock};

use bigfleet_ovh::fuzzing::Parser;

static PARSER: LazyLock<Parser> =
    LazyLock::new(|| env::var("FUZZ_PARSER").unwrap().parse().unwrap());

libfuzzer_sys::fuzz_target!(
    // Its own hook would abort even at a panic that the parser catches.
    init: drop(std::panic::take_hook()),
    |input: &[u8]| PARSER.check(input)
);
