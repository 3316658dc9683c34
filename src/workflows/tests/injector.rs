//! Makes one activity call fail, before or after its effect.

use std::{sync::Mutex, time::Duration};

use crate::{
    activities::{
        Outcome,
        observed::{ApiCall, Observer},
    },
    domain::{
        code::Code,
        fault::{Class, Fault},
    },
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Injection {
    RunTwice,
    DieBeforeCommit,
    /// The worker pauses before the step, and wakes when another worker has finished the operation.
    CommitFromStaleLease,
    /// The number is the index of the activity call within the step.
    FailBeforeEffect(usize),
    FailAfterEffect(usize),
}

#[derive(Default)]
pub struct FaultInjector {
    state: Mutex<InjectorState>,
}

#[derive(Default)]
struct InjectorState {
    /// How many activity calls have ended since the injector was armed.
    calls: usize,
    pending: Option<Injection>,
}

impl FaultInjector {
    pub fn calls(&self) -> usize {
        self.state.lock().unwrap().calls
    }

    pub fn pending(&self) -> Option<Injection> {
        self.state.lock().unwrap().pending
    }

    pub fn arm(&self, injection: Injection) {
        *self.state.lock().unwrap() = InjectorState {
            calls: 0,
            pending: Some(injection),
        };
    }
}

impl InjectorState {
    fn fail_if_pending(&mut self, injection: Injection, class: Class) -> Outcome {
        if self.pending != Some(injection) {
            return Ok(());
        }
        self.pending = None;
        Err(Fault::new(class, Code::CloudUnavailable, "injected"))
    }
}

impl Observer for FaultInjector {
    fn before(&self) -> Outcome {
        let mut state = self.state.lock().unwrap();
        let injection = Injection::FailBeforeEffect(state.calls);
        state.fail_if_pending(injection, Class::Transient)
    }

    fn after(&self, _: Option<ApiCall>, _: Duration, _: bool) -> Outcome {
        let mut state = self.state.lock().unwrap();
        let injection = Injection::FailAfterEffect(state.calls);
        state.calls += 1;
        state.fail_if_pending(injection, Class::OutcomeUnknown)
    }
}
