//! The names of the store's keys. `docs/store.md` says what each holds.
//!
//! The names are stored, so some keep an older word than the code's.

use std::sync::Arc;

use crate::domain::{
    ids::{ClusterId, MachineId, OfferingId, OperationId, Region},
    machine_spec::MachineSpec,
};

#[derive(Clone)]
pub struct Keys {
    prefix: Arc<str>,
}

macro_rules! single_keys {
    ($($method:ident = $name:literal;)+) => {$(
        pub fn $method(&self) -> String {
            self.named($name)
        }
    )+};
}

impl Keys {
    pub fn of(provider: &str) -> Self {
        let prefix = format!("bigfleet:{{{provider}}}:");
        Self {
            prefix: prefix.into(),
        }
    }

    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    pub fn named(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    single_keys! {
        meta = "meta";
        project = "project";
        changes = "changes";
        occupied = "occupied";
        aliases = "aliases";
        specs = "shapes";
        queue = "queue";
        parked = "parked";
        operation_changes = "operation-changes";
        queue_depths = "depths";
        failing_clusters = "failing-clusters";
        offerings = "offerings";
        offering_versions = "versions";
        unsynced_offerings = "unaligned";
        generations = "generations";
        imported_machines = "lodgers";
        exchange_rates = "exchange-rates";
        reports = "reports";
        controllers = "loops";
        unsearched_regions = "unsurveyed-regions";
        shards = "shards";
        unanswered = "unanswered";
        holds = "holds";
        pauses = "pauses";
        operators_audit = "audit";
        own_audit = "own-audit";
        alive = "alive";
        processes = "processes";
        leader = "leader";
        questions = "questions";
        fake_servers = "fake-servers";
        meters = "meters";
        meter_changes = "meter-changes";
        spend = "spend";
        ledger = "ledger";
        ledger_periods = "ledger-periods";
        upkeep = "upkeep";
        roll_orders = "roll-orders";
        roll_pauses = "roll-pauses";
        decommission = "decommission";
        outdated_counts = "outdated-counts";
    }

    pub fn machine(&self, id: &MachineId) -> String {
        format!("{}machine:{id}", self.prefix)
    }

    pub fn marks(&self, id: &MachineId) -> String {
        format!("{}marks:{id}", self.prefix)
    }

    pub fn operation(&self, id: &OperationId) -> String {
        format!("{}operation:{id}", self.prefix)
    }

    pub fn offering(&self, id: &OfferingId) -> String {
        format!("{}offering:{id}", self.prefix)
    }

    pub fn watching(&self, region: &Region) -> String {
        format!("{}watching:{region}", self.prefix)
    }

    pub fn kept_servers(&self, spec: &MachineSpec) -> String {
        let suffix = spec.id_suffix.as_ref().map(|suffix| format!("/{suffix}"));
        format!(
            "{}kept:{}/{}{}",
            self.prefix,
            spec.flavor,
            spec.region,
            suffix.unwrap_or_default()
        )
    }

    pub fn receipt(&self, id: &str) -> String {
        format!("{}receipt:{id}", self.prefix)
    }

    pub fn joins(&self, cluster: &ClusterId) -> String {
        format!("{}joins:{cluster}", self.prefix)
    }

    pub fn answer(&self, question: &str) -> String {
        format!("{}answer:{question}", self.prefix)
    }

    pub fn ledger_period(&self, name: &str) -> String {
        format!("{}ledger:{name}", self.prefix)
    }
}
