//! The checkers for repairs and rolls.

use crate::{
    chaos::{budgets::Counts, history::History},
    simulator::Takedown,
};

const ROLL_BUDGET_PERCENT: usize = 10;
const REPAIR_BUDGET_PERCENT: usize = 20;
/// The leader decides on a count that is a little old, and the cluster may have shrunk since.
const SIZE_COUNTS_FOR_MS: i64 = 10_000;

/// The simulator counts the nodes each time that the provider cordons one.
pub fn no_dip(history: &History) -> Vec<String> {
    let cordons = history
        .disruptions
        .iter()
        .filter(|disruption| disruption.kind == Takedown::Cordon);
    let dips = cordons.filter(|cordon| {
        let began_with = history
            .roll_began_with
            .get(&cordon.cluster)
            .copied()
            .unwrap_or(0);
        cordon.was_well && cordon.serving + cordon.harmed_lately < began_with
    });
    dips.map(|cordon| format!("{cordon:?}")).collect()
}

/// A budget binds when a replacement begins. A cluster may shrink while the replacement runs.
pub fn no_stampede(history: &History) -> Vec<String> {
    let mut breaches = Vec::new();
    let samples = &history.budget_samples;
    for (index, sample) in samples.iter().enumerate().skip(1) {
        if history.harm.follows_a_restore(sample.at) {
            continue;
        }
        for (cluster, counts) in &sample.clusters {
            let counts_at = |index: usize| {
                samples[index]
                    .clusters
                    .get(cluster)
                    .copied()
                    .unwrap_or_default()
            };
            let lately = (0..=index).rev().take_while(|earlier| {
                *earlier + 1 >= index || samples[*earlier].at + SIZE_COUNTS_FOR_MS >= sample.at
            });
            let size_of = |counts: Counts| counts.configured + counts.roll + counts.repair;
            let size = lately.map(counts_at).map(size_of).max().unwrap_or(0);
            let budget = |percent: usize| (size * percent / 100).max(1);
            let before = counts_at(index - 1);
            if (counts.roll > before.roll && counts.roll > budget(ROLL_BUDGET_PERCENT))
                || (counts.repair > before.repair && counts.repair > budget(REPAIR_BUDGET_PERCENT))
            {
                breaches.push(format!("{cluster} at {}: {counts:?}", sample.at));
            }
        }
    }
    let reboots = history
        .disruptions
        .iter()
        .filter(|disruption| disruption.kind == Takedown::Reboot);
    breaches.extend(
        reboots
            .filter(|reboot| reboot.was_well)
            .map(|reboot| format!("a node that was well: {reboot:?}")),
    );
    breaches
}
