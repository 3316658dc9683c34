//! What went wrong in an activity. A fault is classified once, where it happens.

use std::{fmt, time::Duration};

use super::{code::Code, text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub class: Class,
    pub code: Code,
    cause: String,
}

/// The response that a fault needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Nothing happened that a second try could double. Back off and try again.
    Transient,
    /// As `Transient`, but no sooner than the other side asked.
    Throttled(Option<Duration>),
    /// The request may have taken effect. Check before trying again.
    OutcomeUnknown,
    /// The cloud has no room. Fail, so that the shard buys something else.
    NoCapacity,
    /// Trying again would give the same answer. Fail.
    Rejected,
}

/// Why a machine is FAILED, as its record and the shard have it.
#[derive(Clone, Copy, Debug)]
pub struct MachineError<'a> {
    pub code: Code,
    pub last_error: &'a str,
}

impl Fault {
    /// Causes quote clouds and nodes, so each cause is scrubbed on its way in.
    pub fn new(class: Class, code: Code, cause: impl AsRef<str>) -> Self {
        Self {
            class,
            code,
            cause: text::scrub(cause.as_ref()),
        }
    }

    pub fn transient(code: Code, cause: impl AsRef<str>) -> Self {
        Self::new(Class::Transient, code, cause)
    }

    pub fn rejected(code: Code, cause: impl AsRef<str>) -> Self {
        Self::new(Class::Rejected, code, cause)
    }

    /// The cause quotes an operator's reason, whose links stay whole.
    pub fn ordered(code: Code, cause: &str) -> Self {
        Self {
            class: Class::Rejected,
            code,
            cause: text::scrub_keeping_links(cause),
        }
    }

    /// The same fault, for a caller that knows a better response to it.
    #[must_use]
    pub fn classed(self, class: Class) -> Self {
        Self { class, ..self }
    }

    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// Whether the operation must fail now, as opposed to trying again.
    pub fn is_final(&self) -> bool {
        match self.class {
            Class::Transient | Class::Throttled(_) | Class::OutcomeUnknown => false,
            Class::NoCapacity | Class::Rejected => true,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = self.cause.trim_end_matches('.');
        write!(f, "{cause} [{}: {}]", self.code, self.code.cure())
    }
}

impl std::error::Error for Fault {}

/// A stored `last_error` without the code and the cure that [`Fault`] ends it with.
/// An error from the Go provider has neither, and stays whole.
pub fn without_cure(last_error: &str) -> &str {
    let begins_with_code = |rest: &str| {
        rest.split_once(": ")
            .is_some_and(|(code, _cure)| code.parse::<Code>().is_ok())
    };
    last_error
        .rmatch_indices(" [")
        .find(|(at, opening)| begins_with_code(&last_error[at + opening.len()..]))
        .map_or(last_error, |(at, _)| &last_error[..at])
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::*;

    #[test]
    fn only_our_own_ending_is_taken_off_an_error() {
        let cause = "kubeadm said [slow: etcd] and [preflight]";
        for code in Code::VARIANTS {
            let last_error = Fault::rejected(*code, cause).to_string();
            assert_eq!(without_cure(&last_error), cause);
        }
        let from_go = "bootstrap failed: missing [kubelet kubeadm]";
        assert_eq!(without_cure(from_go), from_go);
    }
}
