//! Nothing that a job prints changes what we take its state to be.

use crate::activities::ssh::reply::{self, State};

pub fn check(input: &[u8]) {
    if reply::parse(input).is_some() {
        assert!(reply::has_begun(input));
    }

    let printed = [b"bigfleet-output\n", input, b"\nbigfleet-state exited 7\n"].concat();
    let whole = reply::parse(&printed).unwrap();
    assert_eq!((whole.output, whole.state), (input, State::Exited(7)));

    assert!(reply::parse(&printed[..printed.len() - 1]).is_none());
}
