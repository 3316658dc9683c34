//! The six calls.

use std::{collections::HashMap, time::Duration};

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tokio::{sync::watch, time::Instant};
use tonic::{Request, Response, Status};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::{
    identity::Access,
    list_body::ListBody,
    observe::Observer,
    paging::{self, Selection},
    wire::{self, capacity_provider_server::CapacityProvider},
};
use crate::{
    api::{ApiContext, shards::Session},
    domain::{
        call::{Call, check_machine_id},
        ids::{MachineId, OperationId, ShardId},
        lifecycle::CallKind,
        millis,
        operation::StoredInput,
        timing::Timeouts,
    },
    store::{self, operations::accept::CallOutcome, retry::WHILE_REDIS_IS_AWAY},
};

/// A shard's own timeout. It also applies to a caller that names no timeout.
const MAX_CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// A call gives up a tenth of its timeout early, but never earlier than this.
const MAX_REPLY_MARGIN: Duration = Duration::from_millis(500);

pub struct Provider {
    pub api: ApiContext,
    pub timeouts: Timeouts,
    pub access: Access,
    pub observer: Observer,
}

type Reply<T> = Result<Response<T>, Status>;

/// Notes a lost call when it is dropped. That happens if the call fails here, or if the shard gives
/// up on it, which simply drops the call's future.
struct LostCallGuard<'a>(Option<&'a Session>);

impl LostCallGuard<'_> {
    fn disarm(mut self) {
        self.0 = None;
    }
}

impl Drop for LostCallGuard<'_> {
    fn drop(&mut self) {
        if let Some(session) = self.0 {
            session.note_lost_calls();
        }
    }
}

impl Provider {
    async fn mutate(
        &self,
        method: &'static str,
        request: Request<impl Into<Call>>,
    ) -> Reply<wire::TransitionAck> {
        let give_up_at = give_up_at(&request);
        let (metadata, extensions, message) = request.into_parts();
        let call: Call = message.into();
        let handle = async {
            let claimed = call.token.as_ref().map_or("", |token| &token.shard);
            let session = self
                .access
                .admit(&self.api.shards, &extensions, Some(claimed))?;
            call.validate().map_err(Status::invalid_argument)?;
            let operation = OperationId::mint();
            let input = StoredInput {
                timeout_ms: millis(self.timeout_of(&call)),
                trace: traceparent(),
                ..StoredInput::default()
            };
            session.note_call(&call);
            if let Some(shard) = session.misdialled_shard(&call) {
                return Err(wrong_address(shard));
            }
            let guard = LostCallGuard(Some(&session));
            let rival = self
                .with_retries(give_up_at, || session.find_rival(&call))
                .await?;
            if let Some(rival) = rival {
                guard.disarm();
                session.note_refused(&call);
                return Err(belongs_to_rival(&call.machine, &rival));
            }
            let share = session.share();
            let accept = || {
                self.api
                    .store
                    .accept(&call, share.as_ref(), &operation, input.clone())
            };
            let outcome = self.with_retries(give_up_at, accept).await?;
            guard.disarm();
            match outcome {
                CallOutcome::Accepted(..) => session.note_acknowledged(&call),
                _ => session.note_refused(&call),
            }

            self.reply_to(method, &call, outcome)
        };
        self.observer
            .around(method, Some(&call.machine), &metadata, handle)
            .await
    }

    fn timeout_of(&self, call: &Call) -> Duration {
        match call.request.kind() {
            CallKind::Create => self.timeouts.create,
            CallKind::Configure => self.timeouts.configure,
            CallKind::Drain => self.timeouts.drain,
            CallKind::Delete => self.timeouts.delete,
        }
    }

    fn reply_to(
        &self,
        method: &str,
        call: &Call,
        outcome: CallOutcome,
    ) -> Reply<wire::TransitionAck> {
        let id = &call.machine;
        match outcome {
            CallOutcome::Accepted(operation, machine) => {
                Span::current().record("operation", operation.as_str());
                Ok(Response::new(wire::TransitionAck {
                    operation_id: operation.to_string(),
                    machine: Some(wire::machine(&machine, &self.api.provider)),
                }))
            }
            CallOutcome::Fenced { epoch, sequence } => Err(Status::failed_precondition(format!(
                "the token is stale: this shard has already sent epoch {epoch}, \
                 sequence {sequence} for machine {id}. \
                 If the shard has lost its epoch file, run `bigfleet-ovh reset-fence`"
            ))),
            CallOutcome::InAnotherCluster(cluster) => Err(Status::aborted(format!(
                "machine {id} is bound to cluster {:?}; drain it before it joins another",
                cluster.as_str()
            ))),
            CallOutcome::AnotherShards(owner) => {
                let owner = owner.map_or("another shard".into(), |owner| {
                    format!("shard {:?}", owner.as_str())
                });
                Err(Status::permission_denied(format!(
                    "machine {id} belongs to {owner}; `bigfleet-ovh reassign` can move it"
                )))
            }
            CallOutcome::UnknownMachine => Err(not_found(id)),
            CallOutcome::OutOfPosition(state) => Err(Status::aborted(format!(
                "machine {id} is {state}, and {method} needs it {}",
                call.request.kind().transition().from
            ))),
        }
    }

    /// The shard never retries, so the provider retries for as long as the shard will wait.
    async fn with_retries<T, F: Future<Output = store::Result<T>>>(
        &self,
        give_up_at: Instant,
        attempt: impl Fn() -> F,
    ) -> Result<T, Status> {
        let latest_error = watch::Sender::new(None);
        let should_retry = |error: &store::Error| {
            latest_error.send_replace(Some(error.clone()));
            !matches!(error, store::Error::Unreadable(_)) && !self.api.store_needs_a_person()
        };
        let tries = WHILE_REDIS_IS_AWAY.retry(attempt, should_retry);
        if let Ok(answered) = tokio::time::timeout_at(give_up_at, tries).await {
            return answered.map_err(|error| self.status_of(&error));
        }
        Err(match &*latest_error.borrow() {
            Some(error) => self.status_of(error),
            None if self.api.inventory.is_loading() => {
                Status::unavailable("this front end is still reading the fleet from Redis")
            }
            None => Status::unavailable("Redis did not answer in time"),
        })
    }

    fn status_of(&self, error: &store::Error) -> Status {
        match error {
            store::Error::Unreadable(why) => {
                Status::internal(format!("the machine's record is damaged: {why}"))
            }
            store::Error::Closed => Status::unavailable(
                self.api
                    .why_unavailable()
                    .unwrap_or_else(|| error.to_string()),
            ),
            store::Error::Full => Status::unavailable(error.to_string()),
            _ => Status::unavailable(format!("Redis cannot take the call: {error}")),
        }
    }
}

fn wrong_address(address_of: &ShardId) -> Status {
    Status::permission_denied(format!(
        "this address is shard {:?}'s; dial the one that --shard gives your shard_id",
        address_of.as_str()
    ))
}

fn belongs_to_rival(id: &MachineId, rival: &ShardId) -> Status {
    Status::permission_denied(format!(
        "machine {id} belongs to shard {:?}; give each shard its own certificate, or its own \
         address with --shard",
        rival.as_str()
    ))
}

fn not_found(id: &MachineId) -> Status {
    Status::not_found(format!(
        "there is no machine {:?}; take an id from List",
        id.as_str()
    ))
}

/// Just before the caller gives up, so that the caller gets our reason and not its own timeout.
fn give_up_at<T>(request: &Request<T>) -> Instant {
    let timeout = grpc_timeout(request)
        .unwrap_or(MAX_CALL_TIMEOUT)
        .min(MAX_CALL_TIMEOUT);
    let margin = (timeout / 10).min(MAX_REPLY_MARGIN);
    Instant::now() + timeout.saturating_sub(margin)
}

/// Parses the `grpc-timeout` header. A timeout in minutes or hours gives `None`, since it is over
/// `MAX_CALL_TIMEOUT` anyway.
fn grpc_timeout<T>(request: &Request<T>) -> Option<Duration> {
    let value = request.metadata().get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = value.split_at_checked(value.len().checked_sub(1)?)?;
    let nanos_per_unit = match unit {
        "n" => 1,
        "u" => 1000,
        "m" => 1_000_000,
        "S" => 1_000_000_000,
        _ => return None,
    };
    let count: u64 = count.parse().ok()?;
    Some(Duration::from_nanos(count.checked_mul(nanos_per_unit)?))
}

/// The `traceparent` under which workers go on with this call, if tracing is on.
fn traceparent() -> Option<String> {
    let mut carrier = HashMap::new();
    TraceContextPropagator::new().inject_context(&Span::current().context(), &mut carrier);
    carrier.remove("traceparent")
}

#[tonic::async_trait]
impl CapacityProvider for Provider {
    async fn create(&self, request: Request<wire::CreateRequest>) -> Reply<wire::TransitionAck> {
        self.mutate("Create", request).await
    }

    async fn configure(
        &self,
        request: Request<wire::ConfigureRequest>,
    ) -> Reply<wire::TransitionAck> {
        self.mutate("Configure", request).await
    }

    async fn drain(&self, request: Request<wire::DrainRequest>) -> Reply<wire::TransitionAck> {
        self.mutate("Drain", request).await
    }

    async fn delete(&self, request: Request<wire::DeleteRequest>) -> Reply<wire::TransitionAck> {
        self.mutate("Delete", request).await
    }

    async fn get(&self, request: Request<wire::MachineRef>) -> Reply<wire::Machine> {
        let id = MachineId::new(&request.get_ref().id);
        let handle = async {
            self.access
                .admit(&self.api.shards, request.extensions(), None)?;
            check_machine_id(&id).map_err(Status::invalid_argument)?;
            let machine = self
                .with_retries(give_up_at(&request), || self.api.store.machine(&id))
                .await?;
            let machine = machine.ok_or_else(|| not_found(&id))?;
            Ok(Response::new(wire::machine(&machine, &self.api.provider)))
        };
        self.observer
            .around("Get", Some(&id), request.metadata(), handle)
            .await
    }

    async fn list(&self, request: Request<wire::ListFilter>) -> Reply<wire::MachineList> {
        let handle = async {
            let session = self
                .access
                .admit(&self.api.shards, request.extensions(), None)?;
            let filter = request.get_ref();
            let mut cache = self
                .with_retries(give_up_at(&request), || session.inventory_for_list())
                .await?;
            let is_as_a_shard_lists = filter.states.is_empty() && filter.max_results <= 0;
            let view = if is_as_a_shard_lists {
                session.begin_shard_list(&cache, !filter.since_revision.is_empty())
            } else {
                session.plain_view()
            };
            let Selection { runs, cursor } = paging::select(&mut cache, filter, &view);
            drop(cache);
            let mut response = Response::new(wire::MachineList::default());
            response
                .extensions_mut()
                .insert(ListBody::new(runs, &cursor)?);
            Ok(response)
        };
        self.observer
            .around("List", None, request.metadata(), handle)
            .await
    }
}
