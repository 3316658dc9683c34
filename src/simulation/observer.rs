//! Reads Redis from outside the provider, and checks each operation that ends and each budget.

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    path::Path,
};

use redis::{Commands, Connection};
use serde::Deserialize;

use super::{
    report::{Promise, breach, count_operation},
    shards::Calls,
    world::World,
};
use crate::domain::{Millis, ids::ClusterId, operation::StoredInput};

/// It is the cheapest, and has few slots, so that the shards compete for them.
pub const SCARCE_FLAVOR: &str = "b2-7";
const PREFIX: &str = "bigfleet:{ovh-public}:";
/// More than can end between two looks.
const LATEST_ENDINGS: isize = 500;
/// For a worker to notice a deadline and commit the failure, through an outage of Redis.
const DEADLINE_SLACK_MS: Millis = 60_000;
/// No fault of a run holds an operation up for longer than this in all.
const LONGEST_DELAY_MS: Millis = 600_000;
/// The leader decides on a count that is a little old, and the cluster may have shrunk since.
const SIZES_REMEMBERED: usize = 15;
const ROLL_BUDGET_PERCENT: usize = 10;
const REPAIR_BUDGET_PERCENT: usize = 20;

const READ_CLUSTERS: &str = "
    local clusters = {}
    for _, id in ipairs(redis.call('SMEMBERS', ARGV[1] .. 'occupied')) do
        local state, host, binding = unpack(redis.call('HMGET', ARGV[1] .. 'machine:' .. id, 'state', 'host', 'binding'))
        local reason = state == 'DRAINING' and host:match('\"reason\":\"(%a+)\"')
        if state == 'CONFIGURED' or reason then
            local name = cjson.decode(binding).cluster
            local cluster = clusters[name] or { counts = { roll = 0, repair = 0 }, members = {} }
            local counts = cluster.counts
            if reason then counts[reason] = counts[reason] + 1 end
            cluster.members[id] = not reason
            cluster.is_rolling = (redis.call('HGET', ARGV[1] .. 'upkeep', name) or ''):find('\"roll\":{') ~= nil
            clusters[name] = cluster
        end
    end
    return cjson.encode(clusters)";

#[derive(Deserialize)]
struct Cluster {
    counts: Counts,
    /// Its machines. Each is CONFIGURED if true, and is being replaced if false.
    members: HashMap<String, bool>,
    is_rolling: bool,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
struct Counts {
    #[serde(skip)]
    size: usize,
    roll: usize,
    repair: usize,
}

pub struct Observer {
    redis: Connection,
    last_ended: Option<String>,
    pub ended: HashSet<String>,
    pub failed_at: HashMap<String, Millis>,
    last_clusters: BTreeMap<String, Cluster>,
    /// Newest first.
    recent_counts: VecDeque<BTreeMap<String, Counts>>,
}

impl Observer {
    pub fn connect(folder: &Path) -> Self {
        let url = format!("unix://{}", folder.join("redis.sock").display());
        Self {
            redis: redis::Client::open(url).unwrap().get_connection().unwrap(),
            last_ended: None,
            ended: HashSet::new(),
            failed_at: HashMap::new(),
            last_clusters: BTreeMap::new(),
            recent_counts: VecDeque::new(),
        }
    }

    /// Of the last change, except to the scarce flavor's free slots, at which the shards take turns.
    pub fn revision(&mut self) -> u64 {
        let occupied: HashSet<String> = self.redis.smembers(format!("{PREFIX}occupied")).unwrap();
        let changes = self
            .redis
            .zrevrange_withscores(format!("{PREFIX}changes"), 0, -1);
        let changes: Vec<(String, u64)> = changes.unwrap();
        let counts = |id: &String| occupied.contains(id) || !id.contains(SCARCE_FLAVOR);
        changes.iter().find(|(id, _)| counts(id)).unwrap().1
    }

    pub fn check_endings(&mut self, world: &World, calls: &Calls) {
        let finished = format!("{PREFIX}finished");
        let mut latest: Vec<String> = self.redis.lrange(finished, -LATEST_ENDINGS, -1).unwrap();
        if let Some(last) = &self.last_ended {
            let seen = latest
                .iter()
                .position(|id| id == last)
                .expect("it looks often enough");
            latest.drain(..=seen);
        }
        for id in latest {
            let fields = self
                .redis
                .hgetall(format!("{PREFIX}operation:{id}"))
                .unwrap();
            if !self.ended.insert(id.clone()) {
                breach(Promise::Fenced, format!("{id} ended twice"));
            }
            self.check_ending(&id, &fields, world, calls);
            self.last_ended = Some(id);
        }
    }

    fn check_ending(
        &mut self,
        id: &str,
        fields: &HashMap<String, String>,
        world: &World,
        calls: &Calls,
    ) {
        let (machine, workflow) = (&fields["machine"], &fields["kind"]);
        let what = format!("the {workflow} {id} of {machine}");
        count_operation(workflow);

        let [accepted, deadline, ended] =
            ["accepted", "deadline", "ended"].map(|name| fields[name].parse::<Millis>().unwrap());
        let input: StoredInput = serde_json::from_str(&fields["terms"]).unwrap();
        let latest_end =
            (deadline + DEADLINE_SLACK_MS).min(accepted + input.timeout_ms + LONGEST_DELAY_MS);
        if deadline > 0 && ended > latest_end {
            breach(
                Promise::Settles,
                format!("{what} ended {} ms late", ended - latest_end),
            );
        }

        let Some(error) = fields.get("error") else {
            return;
        };
        self.failed_at.entry(machine.clone()).or_insert(ended);
        let is_forgotten = error.contains("[forgotten: ") && calls.written_off.contains(machine);
        if !world.harmed.contains(machine) && !is_forgotten {
            breach(Promise::Survives, format!("{what} failed: {error}"));
        }
        let has_live_server = world
            .servers
            .values()
            .any(|server| server.name() == machine && server.is_up());
        // Then the live server is a duplicate.
        let names_deleted_server = || {
            let mut deleted = world.deleted.iter();
            deleted.any(|server| error.contains(server.shown.id.as_str()))
        };
        if error.contains("[server-lost: ") && has_live_server && !names_deleted_server() {
            breach(
                Promise::SparesTheLiving,
                format!("{what} took a live server for lost"),
            );
        }
    }

    pub fn check_clusters(&mut self, world: &mut World) {
        let mut read = redis::cmd("EVAL");
        read.arg(READ_CLUSTERS).arg(0).arg(PREFIX);
        let json: String = read.query(&mut self.redis).unwrap();
        let clusters: BTreeMap<String, Cluster> = serde_json::from_str(&json).unwrap();

        let mut counts = BTreeMap::new();
        for (name, cluster) in &clusters {
            if !cluster.is_rolling {
                let is_configured = |machine: &str| cluster.members.get(machine) == Some(&true);
                world.count_before_a_roll(&ClusterId::new(name), is_configured);
            }
            // One machine may have come before another went, between this look and the last.
            let mut members: HashSet<_> = cluster.members.keys().collect();
            if let Some(before) = self.last_clusters.get(name) {
                members.extend(before.members.keys());
            }
            let size = members.len();
            counts.insert(
                name.clone(),
                Counts {
                    size,
                    ..cluster.counts
                },
            );
        }
        self.last_clusters = clusters;
        self.check_budgets(counts);
    }

    /// A budget binds when a replacement begins. A cluster may shrink while the replacement runs.
    fn check_budgets(&mut self, counts: BTreeMap<String, Counts>) {
        self.recent_counts.push_front(counts);
        self.recent_counts.truncate(SIZES_REMEMBERED);

        for (cluster, counts) in &self.recent_counts[0] {
            let lately = self
                .recent_counts
                .iter()
                .map(|all| all.get(cluster).copied().unwrap_or_default());
            let size = lately.clone().map(|counts| counts.size).max().unwrap_or(0);
            let before = lately.clone().nth(1).unwrap_or_default();
            let budget = |percent: usize| (size * percent / 100).max(1);
            if counts.roll > before.roll.max(budget(ROLL_BUDGET_PERCENT))
                || counts.repair > before.repair.max(budget(REPAIR_BUDGET_PERCENT))
            {
                breach(Promise::NoStampede, format!("{cluster} has {counts:?}"));
            }
        }
    }
}
