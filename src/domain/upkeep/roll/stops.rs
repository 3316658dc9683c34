//! A roll stops itself when its replacements fail.

use super::{Hindrance, WAS_PAUSED};
use crate::domain::{
    text,
    upkeep::{Planner, Roll, spares::Spares},
};

const FAILED_JOINS_BEFORE_STOP: u32 = 3;

impl Planner<'_, '_> {
    pub(super) fn stop_if_failing(
        &mut self,
        roll: &mut Roll,
        spares: &Spares<'_>,
    ) -> Result<(), Hindrance> {
        match self.find_failure(roll, spares) {
            Some(why) => Err(self.stop(roll, &why)),
            None => Ok(()),
        }
    }

    pub(super) fn stop(&mut self, roll: &mut Roll, why: &str) -> Hindrance {
        roll.was_halted = true;
        self.plan.stop = Some(text::scrub(why));
        Hindrance::passing(WAS_PAUSED)
    }

    fn find_failure(&self, roll: &Roll, spares: &Spares<'_>) -> Option<String> {
        for new in self.unproven_since(roll.counts_from) {
            if let Some(symptom) = self.facts.view.symptom(&new.id)
                && self.is_due(new)
            {
                return Some(format!(
                    "the new machine {} is unhealthy: {}",
                    new.id,
                    symptom.in_words()
                ));
            }
        }
        let waiting = self.waiting();
        let since = waiting.first()?.since.max(roll.counts_from);
        if let Some(failing) = self.facts.failing
            && failing.failures >= FAILED_JOINS_BEFORE_STOP
            && failing.latest_at >= since
        {
            return Some(format!(
                "new machines fail to join: {}",
                failing.common_cause()
            ));
        }
        let mut backoffs = waiting
            .iter()
            .filter_map(|machine| spares.backoff_for(&machine.spec));
        let backoff = backoffs.find(|backoff| backoff.began_at >= since)?;
        Some(format!("new servers fail to start: {}", backoff.cause))
    }
}
