//! The rules of repairs and rolls, on a cluster and a clock that the test owns.

mod repair;
mod roll;

use super::{
    health::{ClusterHealth, NodeHealth, Symptom},
    policy::{Budget, RepairMode, RollMode},
    spares::Supply,
    *,
};
use crate::domain::{
    ids::ShardId,
    machine::{Phase, Removal},
    supply::OfferingBackoff,
};

const MINUTE: Duration = Duration::from_mins(1);
const PASS: Duration = Duration::from_secs(5);
const REBOOT: ActionKind = ActionKind::Reboot;
const REPAIR: ActionKind = ActionKind::Replace(RemovalReason::Repair);
const ROLL: ActionKind = ActionKind::Replace(RemovalReason::Roll);

struct World {
    machines: Vec<Machine>,
    nodes: HashMap<MachineId, NodeHealth>,
    others_not_ready: usize,
    is_away: bool,
    held: HashSet<MachineId>,
    to_roll: HashMap<MachineId, String>,
    failing: Option<FailingCluster>,
    backoff: Option<OfferingBackoff>,
    spares: usize,
    pause: Option<String>,
    is_shard_listing: bool,
    is_decommissioning: bool,
    policy: Policy,
    upkeep: Upkeep,
    findings: Vec<Finding>,
    now: Millis,
}

fn not_ready() -> Symptom {
    Symptom::NotReady("Ready=Unknown".into())
}

impl World {
    fn of(size: u32) -> Self {
        let mut world = Self {
            machines: Vec::new(),
            nodes: HashMap::new(),
            others_not_ready: 0,
            is_away: false,
            held: HashSet::new(),
            to_roll: HashMap::new(),
            failing: None,
            backoff: None,
            spares: 100,
            pause: None,
            is_shard_listing: true,
            is_decommissioning: false,
            policy: Policy {
                repair: RepairMode::On,
                unhealthy_after: MINUTE * 10,
                unhealthy_conditions: Vec::new(),
                reboot_wait: MINUTE * 5,
                roll: RollMode::Manual,
                roll_budget: Budget::Percent(10),
                roll_windows: Vec::new(),
                roll_wait: MINUTE * 15,
            },
            upkeep: Upkeep::default(),
            findings: Vec::new(),
            now: 1,
        };
        for _ in 0..size {
            world.add(State::Configured);
        }
        world
    }

    fn rolling(size: u32) -> Self {
        let mut world = Self::of(size);
        world.roll_all();
        world
    }

    fn roll_all(&mut self) {
        self.to_roll = self
            .machines
            .iter()
            .map(|machine| (machine.id.clone(), "old".into()))
            .collect();
    }

    fn add(&mut self, state: State) -> usize {
        let index = self.machines.len();
        let machine = Machine::example(index.try_into().unwrap(), state, |_| {});
        self.nodes.insert(machine.id.clone(), NodeHealth::default());
        self.machines.push(Machine {
            since: self.now,
            ..machine
        });
        index
    }

    fn node(&mut self, index: usize) -> &mut NodeHealth {
        self.nodes.get_mut(&self.machines[index].id).unwrap()
    }

    /// Ends the Replace workflow of each machine that may be evicted, and says how many there were.
    fn evict(&mut self) -> usize {
        let leaving = &self.upkeep.leaving;
        let mut count = 0;
        for machine in &mut self.machines {
            if leaving
                .get(&machine.id)
                .is_some_and(|leaving| !leaving.is_waiting())
            {
                machine.phase = Phase::Speculative;
                count += 1;
            }
        }
        count
    }

    fn view(&self) -> View {
        if self.is_away {
            return View::Lost("no answer".into());
        }
        let health = ClusterHealth {
            nodes: self.nodes.clone(),
            all_nodes: self.nodes.len() + self.others_not_ready,
            all_not_ready: self.others_not_ready,
        };
        View::Seen {
            at: self.now,
            usual_gap: PASS * 6,
            health,
        }
    }

    fn pass(&mut self) -> Vec<ActionKind> {
        self.now += millis(PASS);
        let machines = self.machines.clone();
        let (members, unbound): (Vec<_>, Vec<_>) = machines
            .iter()
            .partition(|machine| machine.phase.binding().is_some());
        let creating: Vec<_> = unbound
            .into_iter()
            .filter(|machine| machine.phase.state() == State::Creating)
            .collect();
        let facts = Facts {
            cluster: &ClusterId::new("prod"),
            members: &members,
            view: &self.view(),
            held: &self.held,
            to_roll: &self.to_roll,
            creating: &creating,
            failing: self.failing.as_ref(),
            pause: self.pause.clone(),
            obstacle: None,
            is_shard_listing: self.is_shard_listing,
            is_decommissioning: self.is_decommissioning,
            policy: &self.policy,
            timing: &Timing::unscaled(),
            now: self.now,
        };
        let spec = &machines[0].spec;
        let supply = Supply {
            id: &spec.offering("ovh"),
            spec,
            backoff: self.backoff.as_ref(),
            free_slots: self.spares,
            machines: machines
                .iter()
                .filter(|machine| machine.phase.state() == State::Idle)
                .collect(),
        };
        let mut plan = plan(
            &facts,
            self.upkeep.clone(),
            &mut Spares::new("ovh", vec![supply]),
        );
        for action in &plan.actions {
            plan.upkeep.note_begun(action, self.now);
            plan.upkeep
                .set_reboot(&action.machine.id, Reboot::Sent { waited_ms: 0 });
            let machine = self
                .machines
                .iter_mut()
                .find(|machine| machine.id == action.machine.id)
                .unwrap();
            if let (ActionKind::Replace(reason), Phase::Configured(mut host, binding)) =
                (action.kind, machine.phase.clone())
            {
                host.removal = Some(Removal {
                    reason,
                    why: String::new(),
                    has_left_cluster: false,
                });
                machine.phase = Phase::Draining(host, binding);
                machine.since = self.now;
            }
        }
        self.pause = plan.stop.or(self.pause.take());
        self.upkeep = plan.upkeep;
        self.findings = plan.findings;
        plan.actions.iter().map(|action| action.kind).collect()
    }

    fn run(&mut self, minutes: u32) -> Vec<ActionKind> {
        (0..minutes * 12).flat_map(|_| self.pass()).collect()
    }

    fn reports(&self, code: Code) -> bool {
        self.findings.iter().any(|finding| finding.code == code)
    }

    #[track_caller]
    fn assert_reports(&self, code: Code, words: &str) {
        let is_it = |finding: &Finding| finding.code == code && finding.cause.contains(words);
        assert!(self.findings.iter().any(is_it), "{:?}", self.findings);
    }
}
