//! The real binary, as a process that serves.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};
use tonic::Status;

use super::{
    launch::{Launch, Ran},
    process::{Process, Signal},
    *,
};

pub struct Provider {
    pub process: Process,
    pub client: Client,
    pub addr: String,
    /// The addresses of `--shard`, by name.
    pub shard_addrs: BTreeMap<String, String>,
    pub admin_addr: String,
    pub metrics_addr: String,
    /// Empty unless the provider made one.
    pub admin_token: String,
    pub launch: Launch,
    folder: Folder,
}

impl Launch {
    pub async fn start(self) -> Provider {
        self.try_start()
            .await
            .unwrap_or_else(|log| panic!("the provider did not start:\n{log}"))
    }

    pub async fn try_start(self) -> Result<Provider, String> {
        last_panic::remember();
        let folder = Folder::new();
        let mut process = Process::spawn(&mut self.command(), &folder.path("log"));
        let serving = until("the provider to serve", async || {
            let has_ended = process.status().is_some();
            let log = folder.read("log");
            let line = log.split_inclusive('\n').find(|line| {
                line.ends_with('\n')
                    && line.replace('"', "").contains("serving")
                    && line.contains("role")
            });
            line.map(|line| Ok(line.replace("\":\"", "=").replace(['"', ','], " ")))
                .or(has_ended.then_some(Err(log)))
        });
        let serving = serving.await?;
        let field = |name: &str| {
            serving
                .split_whitespace()
                .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
                .unwrap_or("off:1")
                .to_owned()
        };
        let addr = field("addr");
        let shard_addrs = serving
            .split_once("shard_addrs=")
            .and_then(|(_, rest)| rest.split_once("metrics_addr="))
            .map_or("", |(pairs, _)| pairs)
            .split_whitespace()
            .filter_map(|pair| pair.split_once('='))
            .map(|(name, addr)| (name.to_owned(), addr.to_owned()))
            .collect();
        let admin_addr = field("admin_addr");
        let metrics_addr = field("metrics_addr");
        let admin_token = std::fs::read_to_string(field("admin_token_file")).unwrap_or_default();
        Ok(Provider {
            process,
            client: dial(&addr),
            addr,
            shard_addrs,
            admin_addr,
            metrics_addr,
            admin_token,
            launch: self,
            folder,
        })
    }
}

pub fn dial(addr: &str) -> Client {
    Client::new(
        DialFlags {
            addr: addr.into(),
            ..DialFlags::default()
        }
        .channel()
        .unwrap(),
    )
}

/// Lists everything, with a cap, so that the provider does not take the caller for a shard.
pub async fn peek(client: &Client) -> wire::MachineList {
    let filter = wire::ListFilter {
        max_results: i32::MAX,
        ..wire::ListFilter::default()
    };
    client.list(filter).await.unwrap()
}

impl Provider {
    pub async fn fake(flags: &str) -> Self {
        Launch::quick().with(flags).start().await
    }

    /// Ends it with that signal, and starts it again with these flags added.
    pub async fn restart(&mut self, signal: Signal, more: &str) {
        self.process.end(signal).await;
        *self = self.launch.clone().with(more).start().await;
    }

    /// A model shard with a connection of its own, to its own address if it has one.
    pub fn shard(&self, id: &str) -> model_shard::Shard {
        model_shard::Shard::new(self.dial_as(id), id)
    }

    pub fn dial_as(&self, shard: &str) -> Client {
        dial(self.shard_addrs.get(shard).unwrap_or(&self.addr))
    }

    pub fn log(&self) -> String {
        self.folder.read("log")
    }

    pub async fn logs(&self, words: &str) {
        until(&format!("{words:?} in the log"), async || {
            self.log().contains(words)
        })
        .await;
    }

    /// For a call that our own client would not make.
    pub fn raw_client(
        &self,
    ) -> wire::capacity_provider_client::CapacityProviderClient<tonic::transport::Channel> {
        let channel = DialFlags {
            addr: self.addr.clone(),
            ..DialFlags::default()
        }
        .channel()
        .unwrap();
        wire::capacity_provider_client::CapacityProviderClient::new(channel)
    }

    pub async fn all(&self) -> Vec<wire::Machine> {
        peek(&self.client).await.machines
    }

    pub async fn revision(&self) -> Vec<u8> {
        peek(&self.client).await.revision
    }

    /// In order of id.
    pub async fn ids(&self, state: State) -> Vec<String> {
        let mut ids: Vec<_> = self
            .all()
            .await
            .into_iter()
            .filter(|machine| machine.our_state() == Some(state))
            .map(|machine| machine.id)
            .collect();
        ids.sort();
        ids
    }

    pub async fn slots<const N: usize>(&self) -> [String; N] {
        let ids = self.ids(Speculative).await;
        std::array::from_fn(|at| ids[at].clone())
    }

    pub async fn get(&self, id: &str) -> wire::Machine {
        self.client.get(id).await.unwrap()
    }

    pub async fn state(&self, id: &str) -> State {
        self.get(id).await.our_state().unwrap()
    }

    /// With no token.
    pub async fn call(&self, id: &str, request: Request) -> Result<wire::TransitionAck, Status> {
        self.client
            .call(Call {
                machine: MachineId::new(id),
                token: None,
                request,
            })
            .await
    }

    pub async fn send(&self, id: &str, kind: CallKind) -> wire::TransitionAck {
        self.call(id, request(kind)).await.unwrap()
    }

    pub async fn reaches(&self, id: &str, state: State) -> wire::Machine {
        until(&format!("{id} to be {state}"), async || {
            let machine = self.get(id).await;
            assert!(
                state == Failed || machine.our_state() != Some(Failed),
                "{id} failed: {}",
                machine.last_error
            );
            (machine.our_state() == Some(state)).then_some(machine)
        })
        .await
    }

    /// Waits until that many machines are in the state, and gives their ids.
    pub async fn has(&self, count: usize, state: State) -> Vec<String> {
        until(&format!("{count} machines to be {state}"), async || {
            Some(self.ids(state).await).filter(|ids| ids.len() == count)
        })
        .await
    }

    /// Writes its offerings file anew, and waits until it has read the file.
    pub async fn reload(&self, offerings: &str) {
        let mut flags = self.launch.flags.iter().rev();
        let path = flags
            .find_map(|flag| flag.strip_prefix("--offerings="))
            .unwrap();
        std::fs::write(path, offerings).unwrap();
        let reloads = || self.log().matches("read the offerings again").count();
        let before = reloads();
        self.process.hang_up();
        until("the reload", async || reloads() > before).await;
    }

    /// Sends each call, and waits for its end.
    pub async fn drive(&self, id: &str, kinds: &[CallKind]) -> wire::Machine {
        for kind in kinds {
            self.send(id, *kind).await;
            self.reaches(id, kind.transition().to).await;
        }
        self.get(id).await
    }

    /// Gives its `last_error`.
    pub async fn fails(&self, id: &str, request: Request) -> String {
        self.call(id, request).await.unwrap();
        self.reaches(id, Failed).await.last_error
    }

    pub async fn retires(&self, id: &str) {
        until(&format!("{id} to be retired"), async || {
            self.client
                .get(id)
                .await
                .is_err_and(|status| status.code() == tonic::Code::NotFound)
        })
        .await;
    }

    pub fn admin_request(&self, method: &str, path: &str) -> reqwest::RequestBuilder {
        http()
            .request(
                method.parse().unwrap(),
                format!("http://{}/{path}", self.admin_addr),
            )
            .bearer_auth(&self.admin_token)
    }

    pub async fn admin(&self, path: &str) -> Value {
        let reply = self
            .admin_request("GET", &format!("api/v1/{path}"))
            .send()
            .await
            .unwrap();
        assert!(
            reply.status().is_success(),
            "{path}: {}",
            reply.text().await.unwrap()
        );
        reply.json().await.unwrap()
    }

    /// Gives the status and the reply. `who` and `why` are filled in.
    pub async fn post_order(&self, order: &Value) -> (u16, Value) {
        let mut order = order.clone();
        order["who"] = "test".into();
        order["why"] = "test".into();
        let reply = self
            .admin_request("POST", "api/v1/orders")
            .json(&order)
            .send()
            .await
            .unwrap();
        (reply.status().as_u16(), reply.json().await.unwrap())
    }

    pub async fn page(&self, path: &str) -> String {
        let reply = self.admin_request("GET", path).send().await.unwrap();
        reply.text().await.unwrap()
    }

    pub async fn describe(&self, id: &str) -> Value {
        self.admin(&format!("machines/{}", id.replace('/', "%2F")))
            .await
    }

    /// Waits until the machine's latest operation is held up for a reason that has these words.
    pub async fn waits_on(&self, id: &str, words: &str) {
        until(&format!("{id} to wait on {words:?}"), async || {
            let described = self.describe(id).await;
            let latest = described["operations"].as_array().unwrap().last().unwrap();
            latest["position"]["waiting"]["text"]
                .as_str()
                .is_some_and(|text| text.contains(words))
        })
        .await;
    }

    /// All that the ledger has, once it has booked the present moment.
    pub async fn costs(&self) -> Value {
        let now = jiff::Timestamp::now().as_millisecond();
        until("the ledger to catch up", async || {
            let costs = self.admin("cost?since=30d").await;
            (costs["rows"] != json!([]) && costs["until"].as_i64().unwrap() > now).then_some(costs)
        })
        .await
    }

    pub async fn findings(&self) -> Vec<Value> {
        self.admin("stuck").await["stuck"]
            .as_array()
            .unwrap()
            .clone()
    }

    pub async fn finding(&self, code: &str) -> Value {
        until(&format!("a finding of {code}"), async || {
            self.findings()
                .await
                .into_iter()
                .find(|finding| finding["code"] == code)
        })
        .await
    }

    /// Waits for a finding of that code which is about that subject.
    pub async fn names(&self, code: &str, subject: &str) -> Value {
        let is_it = |finding: &Value| {
            finding["code"] == code && subjects(finding).iter().any(|id| id == subject)
        };
        until(&format!("a finding of {code} for {subject}"), async || {
            self.findings().await.into_iter().find(is_it)
        })
        .await
    }

    pub async fn is_untroubled(&self) {
        until("nothing to need attention", async || {
            self.findings().await.is_empty()
        })
        .await;
    }

    /// Pauses or resumes all four of the shard's workflows.
    pub async fn all_workflows(&self, action: &str) {
        for kind in KINDS {
            let order = json!({ "action": action, "workflow": kind.to_string(), });
            assert_eq!(self.post_order(&order).await.0, 200);
        }
    }

    /// A subcommand, aimed at this provider.
    pub fn command(&self, arguments: &str) -> Launch {
        Launch::default()
            .with(arguments)
            .env("BIGFLEET_OVH_ADMIN_ADDR", &self.admin_addr)
            .env("BIGFLEET_OVH_ADDR", &self.addr)
    }

    pub async fn cli(&self, arguments: &str) -> Ran {
        self.command(arguments).run().await
    }

    /// As `cli`, for one that must succeed.
    pub async fn order(&self, arguments: &str) -> String {
        let ran = self.cli(arguments).await;
        assert_eq!(ran.status, 0, "{arguments}: {}{}", ran.out, ran.err);
        ran.out
    }

    pub async fn probe(&self, path: &str) -> (u16, String) {
        let reply = http()
            .get(format!("http://{}/{path}", self.metrics_addr))
            .timeout(Duration::from_secs(30))
            .send()
            .await
            .unwrap();
        (reply.status().as_u16(), reply.text().await.unwrap())
    }

    /// The sum of the series that begin so, after `bigfleet_ovh_`.
    pub async fn metric(&self, series: &str) -> f64 {
        let (_, text) = self.probe("metrics").await;
        let lines = text.lines().filter(|line| {
            line.strip_prefix("bigfleet_ovh_")
                .is_some_and(|rest| rest.starts_with(series))
        });
        lines
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    /// A front end's clock is behind Redis's by the time that a reply takes. After this, what it
    /// sees is stamped later than what Redis has stamped so far.
    pub async fn outwait_clock_lag(&self) {
        self.reconciles(2).await;
    }

    /// Waits for this many more passes of the reconciler, good or bad.
    pub async fn reconciles(&self, passes: u32) {
        let before = self.metric("reconcile_total").await;
        until("the reconciler", async || {
            self.metric("reconcile_total").await > before + f64::from(passes)
        })
        .await;
    }
}

impl Drop for Provider {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log
                .lines()
                .filter(|line| !line.contains("method=Get") && !line.contains("method=List"))
                .collect();
            eprintln!(
                "--- the end of a provider's log\n{}",
                lines[lines.len().saturating_sub(25)..].join("\n")
            );
            last_panic::repeat();
        }
    }
}
